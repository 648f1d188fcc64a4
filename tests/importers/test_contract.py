"""What every reader does."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autotune.core.errors import InputError
from autotune.core.measurement import Phase
from autotune.importers.registry import READERS
from tests.support.logs import (
    TIMES,
    imb_log,
    landscape_csv,
    nccl_json,
    nccl_log,
    osu_log,
    rccl_json,
    times_of,
)

WRITERS = {"nccl-tests": nccl_log, "nccl-json": nccl_json, "osu": osu_log}
WRITERS |= {"landscape": landscape_csv, "imb": imb_log, "rccl-json": rccl_json}
SCALE = {"ranks": 4, "nodes": 2}
each_reader = pytest.mark.parametrize("name", READERS)
some_times = st.dictionaries(
    st.integers(1, 2**34), st.integers(100, 10**7).map(lambda n: n / 100), min_size=1, max_size=5
)


@each_reader
def test_recognises_only_its_own_kind(name):
    assert [kind for kind in WRITERS if READERS[name].recognises(WRITERS[kind]())] == [name]


@each_reader
@given(times=some_times)
def test_gives_exactly_the_rows(read, name, times):
    (run,) = read(WRITERS[name](times=times), **SCALE)
    assert times_of(run) == times
    assert {(m.cell.series, m.phase) for m in run.measurements} == {
        (("allreduce", 2, 4), Phase.IMPORTED)
    }
    assert not run.failure


@each_reader
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_reads_a_file_saved_on_windows(read, name, encoding):
    (run,) = read(WRITERS[name]().replace("\n", "\r\n").encode(encoding), **SCALE)
    assert times_of(run) == TIMES


@pytest.mark.parametrize("name", [name for name in READERS if name != "landscape"])
def test_a_log_cut_anywhere_gives_no_false_row(read, name):
    text = WRITERS[name]()
    for end in range(0, len(text), 7 if name == "rccl-json" else 2):
        for run in read(text[:end], **SCALE):
            if not isinstance(run, InputError):
                assert times_of(run).items() <= TIMES.items()
                # These write no summary, so a cut between their rows cannot be seen.
                assert run.failure or times_of(run) == TIMES or name in ("osu", "rccl-json")


@each_reader
@given(
    place=st.floats(0, 1),
    length=st.integers(0, 30),
    junk=st.text(max_size=5) | st.sampled_from(["nan", "inf", "-1", "0", "9" * 5000, "\n", " "]),
)
def test_damage_gives_sound_rows_or_a_message(read, name, place, length, junk):
    text = WRITERS[name]()
    start = int(place * len(text))
    for run in read(text[:start] + junk + text[start + length :], **SCALE):
        if isinstance(run, InputError):
            assert "job.out" in str(run)
        else:
            assert all(0 < m.time_us < float("inf") and m.cell.bytes for m in run.measurements)
