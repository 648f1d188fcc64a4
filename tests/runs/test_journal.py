import pytest

from autotune.core.cell import Cell
from autotune.core.config import Config
from autotune.core.errors import InputError
from autotune.core.measurement import Measurement, Phase, Status
from autotune.runs import journal

CELL = Cell(collective="broadcast", nodes=2, ranks=8, bytes=4096)
FULL = Measurement(
    cell=CELL,
    config=Config({"algorithm": "chain", "fanout": 2}),
    time_us=12.5,
    p25_us=12.0,
    p75_us=13.0,
    n_samples=3,
    cost_s=0.25,
    ran=Config({"algorithm": "chain"}),
    estimates_us={Config({"algorithm": "ring", "protocol": "ll"}): 8.25},
    raw={"max_us": [12.0, 12.5, 13.0]},
    launch=7,
    phase=Phase.CONFIRM,
    env=Config({"UCX_TLS": "a;b=c"}),
    at_s=3.5,
)
FAULT = Measurement(cell=CELL, config=Config(), control=True, status=Status.HUNG, detail='"\n')


@pytest.fixture
def path(tmp_path):
    journal.append(tmp_path / "m.jsonl", [FULL, FAULT])
    return tmp_path / "m.jsonl"


def test_every_field_comes_back(path):
    assert list(journal.read(path, with_raw=True)) == [FULL, FAULT]


def test_a_line_cut_anywhere_loses_only_itself(path):
    whole = path.read_bytes()
    for length in range(whole.index(b"\n") + 1, len(whole) - 1):
        path.write_bytes(whole[:length])
        assert list(journal.read(path, with_raw=True)) == [FULL]
        journal.drop_torn_line(path)
        journal.append(path, [FAULT])
        assert path.read_bytes() == whole


def test_damage_in_the_middle_is_named(path):
    path.write_bytes(b"{broken\n" + path.read_bytes())
    with pytest.raises(InputError, match="line 1 is damaged"):
        list(journal.read(path))


def test_resuming_skips_only_older_repeats_and_keeps_each_with_its_default(path):
    ring, tree = Config({"algorithm": "ring"}), Config({"algorithm": "tree"})
    for launch, config in enumerate([tree, ring, ring, ring, ring], start=10):
        trial = [
            Measurement(cell=CELL, config=c, time_us=1, launch=launch) for c in (Config(), config)
        ]
        journal.append(path, trial)
    recent, count = journal.read_recent(path)

    assert count == 12
    assert [m.launch for m in recent] == [7, 0, 10, 10, 13, 13, 14, 14]
