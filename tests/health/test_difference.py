import json
import math
import random
import shutil
from dataclasses import replace

import pytest
from hypothesis import given

from autotune.core.cell import Cell
from autotune.core.config import DEFAULT, Config
from autotune.core.landscape import load_landscape
from autotune.core.measurement import Status
from autotune.health.diff.default_times import Trend, time_changes
from autotune.health.diff.difference import rule_changes
from autotune.profile.model import Profile
from autotune.runs import journal
from autotune.runs.folder import RunFolder
from tests.support.cli import assert_refused, invoke
from tests.support.landscapes import SIZES, write_landscape
from tests.support.rules import rule_lists

CELLS = [Cell(collective="allreduce", nodes=1, ranks=4, bytes=2**power) for power in range(3, 27)]


def times(rng, launches=5, shared=0.0, own=0.03, slower=1.0):
    luck = [rng.gauss(0, shared) for _ in range(launches)]
    return {
        cell: {
            launch: math.log(slower if cell == CELLS[0] else 1) + value + rng.gauss(0, own)
            for launch, value in enumerate(luck)
        }
        for cell in CELLS
    }


@pytest.mark.parametrize(
    ("launches", "shared", "own"), [(5, 0.3, 0.03), (2, 0.3, 0.1), (3, 0, 0.3)]
)
def test_the_spread_of_launches_is_seldom_called_a_regression(launches, shared, own):
    rng = random.Random(0)
    runs = [[times(rng, launches, shared, own) for _ in "ab"] for _ in range(200)]
    assert sum(any(c.trend is Trend.SLOWER for c in time_changes(*pair)) for pair in runs) <= 5


def test_a_slower_cell_is_found_unless_there_is_too_little_to_tell():
    rng = random.Random(0)
    before = times(rng)
    found = time_changes(before, times(rng, slower=1.3))
    lone = time_changes(before, times(rng, launches=1, slower=5))

    assert [c.cell for c in found if c.trend is not Trend.WITHIN_NOISE] == [CELLS[0]]
    assert found[0].trend is Trend.SLOWER and found[0].ratio == pytest.approx(1.3, rel=0.05)
    assert {change.trend for change in lone} == {Trend.TOO_LITTLE}


@given(rule_lists(), rule_lists())
def test_rule_changes_cover_exactly_the_sizes_that_run_something_else(before, after):
    changes = rule_changes(before, after)
    for size in range(42):
        rules = [
            Profile(backend="openmpi", rules=side).lookup("allreduce", size, ranks=4)
            for side in (before, after)
        ]
        a, b = (rule.config if rule else DEFAULT for rule in rules)
        here = [(c.before, c.after) for c in changes if c.min_bytes <= size <= c.max_bytes]
        assert here == ([(a, b)] if a != b else [])


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """An upgrade makes the largest size three times as slow, and changes the best algorithm."""
    folder = tmp_path_factory.mktemp("diff")
    write_landscape(folder / "a.csv", {"ring": 0.5})
    write_landscape(folder / "b.csv", {"rabenseifner": 0.5}, library="openmpi-5.1.0")
    landscape = load_landscape(folder / "b.csv")
    largest = landscape.times[max(landscape.times)]
    largest[DEFAULT] = replace(largest[DEFAULT], time_us=3 * largest[DEFAULT].time_us)
    (folder / "b.csv").write_text(replace(landscape, rows=()).to_csv())
    for seed, name in enumerate("ab"):
        options = ("--seed", seed, "--strategy", "exhaustive", "--no-report")
        invoke("tune", "--replay", folder / f"{name}.csv", "--out", folder / name, *options)
    return folder / "a", folder / "b"


def test_an_upgrade_that_slows_the_default_fails_and_its_reverse_passes(runs):
    result = invoke("diff", *runs, "--json")
    found, reverse = json.loads(result.stdout), invoke("diff", *reversed(runs))

    assert result.returncode == 1 and found["regression"]
    assert found["fingerprint"]["library"] == {
        "before": "openmpi-5.0.11",
        "after": "openmpi-5.1.0",
    }
    assert [t["bytes"] for t in found["times"] if t["trend"] == "slower"] == [SIZES[-1]]
    assert [(r["change"], Config(r["after"]).label()) for r in found["rules"]] == [
        ("changed", "rabenseifner")
    ]
    assert reverse.returncode == 0 and "0 slower, 1 faster" in reverse.stdout


def test_bare_profiles_compare_by_rules_alone(runs, tmp_path):
    result = invoke("diff", *(run / "profile.json" for run in runs))
    (tmp_path / "nccl.json").write_text('{"format": 1, "backend": "nccl"}')

    assert result.returncode == 0
    assert "1 changed" in result.stdout and "Times were not compared" in result.stdout
    assert_refused(invoke("diff", runs[0], tmp_path / "nccl.json"), "same library")


def test_a_default_that_now_only_crashes_is_a_regression(runs, tmp_path):
    after = RunFolder(shutil.copytree(runs[0], tmp_path / "after"))
    measurements = [
        replace(m, status=Status.CRASHED, time_us=None) if m.cell.bytes == 64 else m
        for m in after.read_measurements()
    ]
    after.journal_path.unlink()
    journal.append(after.journal_path, measurements)

    result = invoke("diff", runs[0], after.path)
    assert result.returncode == 1 and "now fails for allreduce of 64 B" in result.stdout
