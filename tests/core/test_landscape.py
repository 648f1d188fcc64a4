import csv

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from autotune.core.cell import COLLECTIVES, Cell
from autotune.core.config import DEFAULT, Config
from autotune.core.errors import InputError
from autotune.core.landscape import Landscape, Timing, landscape_of, load_landscape
from autotune.core.measurement import Measurement

CELL = Cell(collective="allreduce", nodes=1, ranks=4, bytes=1024)
RING = Config({"algorithm": "ring"})
HEADER = "collective,nodes,ranks,bytes,config,time_us\n"
ROW = "allreduce,1,4,1024,default,1234.5\n"
CELLS = st.builds(
    Cell,
    collective=st.sampled_from(COLLECTIVES),
    nodes=st.integers(1, 4),
    ranks=st.integers(4, 99),
    bytes=st.integers(1, 2**50),
)
TIMES = st.integers(1, 10**9).map(lambda n: n / 1000)
TIMINGS = st.builds(
    Timing, time_us=TIMES, n_samples=st.none() | st.integers(0, 9999), p25_us=st.none() | TIMES
)
CONFIGS = st.sampled_from([DEFAULT, RING, Config({"algorithm": "chain", "fanout": 2})])


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("landscape") / "times.csv"

    def load(text):
        path.write_text(text)
        return load_landscape(path)

    return load


@given(
    system=st.text("=+-@#'\",;aé", min_size=1, max_size=5),
    times=st.dictionaries(
        CELLS, st.dictionaries(CONFIGS, TIMINGS, min_size=1), min_size=1, max_size=3
    ),
)
@example(system="#1", times={CELL: {DEFAULT: Timing(time_us=1)}})
@example(system="'=1", times={CELL: {DEFAULT: Timing(time_us=1)}})
def test_round_trip_with_no_formula(load, system, times):
    landscape = Landscape(system=system, library="=1+1", times=times)
    text = landscape.to_csv()
    assert load(text) == landscape
    fields = [field for row in csv.reader(text.splitlines()) for field in row]
    assert not [field for field in fields if field.startswith(("=", "+", "-", "@"))]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffTimes\r\n\r\n" + HEADER.upper() + ",,,,,\n# note\n" + ROW + HEADER,
        HEADER.replace(",", ";") + "MPI_Allreduce;1;4,0;1.024;Default;1.234,5",
        HEADER.replace(",", "\t") + "allreduce\t1\t4\t1 024\tdefault\t1 234.5\n",
        HEADER + 'allreduce, 1, 4.0, "1,024", "default" , "1,234.5"\n',
    ],
)
def test_as_spreadsheets_save_it(load, text):
    assert load(text).times == {CELL: {DEFAULT: Timing(time_us=1234.5)}}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "no column named"),
        (HEADER, "no rows"),
        (HEADER + ROW + ROW, "line 3 repeats"),
        (HEADER + "\n" + ROW.replace("1234.5", "nan"), "line 3: time_us"),
        (HEADER + ROW.replace("1234.5", "12 5"), "line 2: time_us"),
        (HEADER + ROW.replace("1234.5", '"12\n5"'), "line 2: time_us"),
        (HEADER + ROW.replace("1234.5", "12,5"), "line 2 has more fields"),
        (HEADER + ROW.replace("1,4", "8,4"), "line 2: ranks"),
        (HEADER + ROW.replace("1,4", "1,99999999"), "line 2: ranks .* at most"),
        (HEADER + ROW.replace("1024", "1.05E+06"), "written in full"),
        (HEADER[:-1] + ",note\n" + ROW[:-1] + ',"open\n' + ROW, "line 2 opens a quote"),
        (f"system,{HEADER}a,{ROW}b,{ROW}", 'line 3 is of "b, unknown"'),
    ],
)
def test_faults_name_their_line(load, text, words):
    with pytest.raises(InputError, match=words):
        load(text)


def semicolons(*rows):
    lines = (f"allreduce;1;4;{size};default;{time_us}\n" for size, time_us in rows)
    return HEADER.replace(",", ";") + "".join(lines)


@pytest.mark.parametrize(
    ("time_us", "other", "meant"),
    [
        ("1,234", "2,5", 1.234),
        ("1,234", "2.5", 1234),
        ("1.234", "2,5", 1234),
        ("1.234", "0.250", 1.234),
        ("1,2340", "2", 1.234),
    ],
)
def test_a_columns_other_numbers_show_its_decimal_mark(load, time_us, other, meant):
    assert load(semicolons((1024, time_us), (8, other))).times[CELL][DEFAULT].time_us == meant


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (semicolons((8, "1,234")), 'line 2: time_us is "1,234". Make it 1234 or 1.2340,'),
        (semicolons((8, 2), (16, "1.234")), 'line 3: time_us is "1.234". Make it 1234 or 1.2340,'),
        (semicolons((8, "2,5"), (16, "2.5"), (32, "1.234")), "line 4: .* could mean either"),
        (semicolons(("4,000", "2,5")), 'line 2: bytes is "4,000". Make it 4000 or 4,'),
        (HEADER + ROW.replace("1024", "4.000"), 'line 2: bytes is "4.000". Make it 4000 or'),
    ],
)
def test_an_ambiguous_number_is_refused(load, text, words):
    with pytest.raises(InputError, match=words):
        load(text)


def test_another_column_does_not_decide_the_decimal_mark(load):
    text = f'gpus,{HEADER}"0,1",{ROW.replace("1234.5", "12.000")}'
    assert load(text).times[CELL][DEFAULT].time_us == 12


def test_one_system_however_its_accents_are_stored(load):
    text = f"system,{HEADER}Zoé,{ROW}ZOE\u0301,{ROW.replace('1024', '8')}"
    assert len(load(text).times) == 2


def test_a_slow_launch_does_not_make_its_candidates_slow():
    runs = [(1, DEFAULT, 10), (2, DEFAULT, 10), (3, DEFAULT, 40), (3, RING, 20)]
    measurements = [Measurement(cell=CELL, launch=n, config=c, time_us=t) for n, c, t in runs]
    times = landscape_of(measurements, "lab", "openmpi").times[CELL]
    assert (times[DEFAULT].time_us, times[RING].time_us) == (10, 5)


def test_public_landscapes_lose_no_row(public_data):
    path = min((public_data / "landscapes").glob("*.csv"), key=lambda file: file.stat().st_size)
    rows = len(path.read_text().splitlines()) - 1
    assert sum(map(len, load_landscape(path).times.values())) == rows
