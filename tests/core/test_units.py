import pytest
from hypothesis import given
from hypothesis import strategies as st

from autotune.core import units
from autotune.core.errors import InputError
from autotune.core.units import MAX_BYTES, Sizes, parse_duration_s, parse_size


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("0", 0),
        ("512B", 512),
        (" 64 kib ", 65536),
        ("64KB", 65536),
        ("1.5M", 1572864),
        ("8 bytes", 8),
    ],
)
def test_sizes(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "-1", "1.5", "KiB", "1e3", "4XB", "9999999TiB", "9" * 5000])
def test_bad_sizes(text):
    with pytest.raises(InputError):
        parse_size(text)


@given(st.integers(1, 1023), st.integers(0, 4))
def test_a_round_size_reads_back_as_printed(count, power):
    assert parse_size(units.format_size(count * 1024**power)) == count * 1024**power


@pytest.mark.parametrize(
    ("text", "points"),
    [("32B:1KiB", [32, 128, 512, 1024]), ("4:16:2", [4, 8, 16]), ("2K, 1K,1024,", [1024, 2048])],
)
def test_size_lists(text, points):
    assert Sizes(text).points == points


@given(st.integers(1, 2**30), st.integers(0, 2**30))
def test_a_range_holds_its_ends_and_nothing_outside(low, width):
    sizes = Sizes(f"{low}:{low + width}")
    assert (sizes.points[0], sizes.points[-1]) == (low, low + width)
    assert all(point in sizes for point in sizes.points)
    assert low - 1 not in sizes and low + width + 1 not in sizes


@pytest.mark.parametrize(
    "text",
    [
        "",
        "0:4",
        "8:4",
        "4:8:1",
        "1:2:3:4",
        "4:",
        "1,024",
        "4:8:" + "9" * 5000,
        ",".join(map(str, range(1, 300))),
    ],
    ids=lambda text: text[:10],
)
def test_bad_size_lists(text):
    with pytest.raises(InputError):
        Sizes(text)


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("90", 90),
        ("10m", 600),
        ("1h30m", 5400),
        ("1.5H", 5400),
        ("500ms", 0.5),
        ("10 minutes", 600),
        ("2 hrs", 7200),
    ],
)
def test_durations(text, seconds):
    assert parse_duration_s(text) == seconds


@pytest.mark.parametrize(
    "text", ["", "0s", "-5s", "1h30", "1:30", "1h 0x", "1h 5x", "nan", "1\u017f"]
)
def test_bad_durations(text):
    with pytest.raises(InputError):
        parse_duration_s(text)


@given(st.integers(1, 3599))
def test_a_duration_reads_back_as_printed(seconds):
    assert parse_duration_s(units.format_duration(seconds)) == seconds


def test_formats():
    assert units.format_size_range(0, 65535) == "0 B to <64 KiB"
    assert units.format_size_range(1024, MAX_BYTES) == "1 KiB and up"
    assert units.format_size_range(8, 8) == "8 B"
    assert units.format_duration(3599.6) == "1 h 00 min"
    assert [units.format_time_us(t) for t in (1.234, 999.6, 2e6)] == ["1.23 µs", "1 ms", "2.00 s"]
