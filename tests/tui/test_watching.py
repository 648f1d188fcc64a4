import pytest

from autotune.core.cell import Cell
from autotune.core.config import DEFAULT, Config
from autotune.core.measurement import Measurement, Status
from autotune.runs import journal
from autotune.tui.heatmap import tile
from autotune.tui.watching import LiveResults

CELL = Cell(collective="allreduce", nodes=1, ranks=4, bytes=64)
RING, TREE = Config({"algorithm": "ring"}), Config({"algorithm": "tree"})


def trial(launch, default_us, config, time_us):
    return [
        Measurement(cell=CELL, config=c, time_us=t, launch=launch)
        for c, t in ((DEFAULT, default_us), (config, time_us))
    ]


def test_only_new_whole_lines_are_read_and_a_wrong_candidate_is_forgotten(tmp_path):
    path = tmp_path / "measurements.jsonl"
    seen = LiveResults(path)
    seen.read_new()
    assert tile(seen.result(CELL)).plain == ". "

    journal.append(path, trial(1, 10, RING, 8))
    first = path.stat().st_size
    journal.append(path, trial(2, 40, TREE, 20))
    whole = path.read_bytes()
    path.write_bytes(whole[: first + 30])
    seen.read_new()
    assert (seen.lines, tile(seen.result(CELL)).plain) == (2, "0.80?")

    # What was read is spoilt, so reading it again would fail.
    path.write_bytes(b"x" * (first - 1) + whole[first - 1 :])
    seen.read_new()
    assert (seen.lines, tile(seen.result(CELL)).plain) == (4, "0.50?")

    journal.append(path, [Measurement(cell=CELL, config=TREE, status=Status.WRONG, launch=3)])
    seen.read_new()
    assert seen.result(CELL).tried == ((RING, pytest.approx(0.8)),)
