"""Budgets that do not suffice, that a scheduler cuts short, and that grow."""

import pytest

import autotune
from autotune.core.cell import Scale
from autotune.runs.budget import Budget
from autotune.runs.folder import RunFolder
from autotune.runs.state import StageStatus
from tests.support.cli import assert_refused, invoke
from tests.support.formula import Formula, notes, tune
from tests.support.landscapes import write_landscape


def halving(cell, algorithm, env):
    return 0.5 if algorithm else 1


def test_a_time_limit_still_leaves_a_confirmed_profile_and_the_rest_can_follow(tmp_path):
    limited = Formula(halving, algorithms=["fast"])
    limited.seconds_allowed = lambda: 15
    first = tune(tmp_path, limited)

    assert first.rules and first.cost.measured_s <= 15
    assert "time limit" in notes(tmp_path)
    second = tune(tmp_path, Formula(halving, algorithms=["fast"]))
    assert second.rules[0].gain.launches > first.rules[0].gain.launches
    assert not RunFolder(tmp_path).read_record().notes


def test_a_larger_budget_adds_to_a_finished_run_and_keeps_its_rules(tmp_path):
    path = write_landscape(tmp_path / "l.csv", {"a": 0.5, "b": 2}, ranks=(2, 4, 8))
    sizes, journal = [], b""
    for budget in ("1s", "1m"):
        profile = autotune.tune(tmp_path / "run", replay=path, report=False, budget=budget)
        sizes.append({cell for rule in profile.rules for cell in rule.measured_cells()})
        assert (tmp_path / "run/measurements.jsonl").read_bytes().startswith(journal)
        journal = (tmp_path / "run/measurements.jsonl").read_bytes()

    assert set() < sizes[0] < sizes[1]


def test_a_budget_for_one_launch_measures_but_claims_nothing(tmp_path):
    assert not tune(tmp_path, Formula(halving, algorithms=["fast"]), budget="3s").rules
    assert RunFolder(tmp_path).read_record().tune.confirmation.status is StageStatus.OUT_OF_TIME


@pytest.mark.parametrize(("seconds", "kept"), [(400, {1, 2, 4}), (210, {1, 4}), (5, {1})])
def test_the_scales_that_promise_least_are_dropped_first(seconds, kept):
    promises = {Scale(nodes=n, ranks=8 * n): gain for n, gain in ((1, 3), (2, 1), (4, 2))}
    budget = Budget(total_s=seconds, costs=None, launch_s=lambda scale: 30)
    assert {1, 2, 4} - {scale.nodes for scale in budget.dropped_scales(promises)} == kept


def test_keep_none_leaves_the_profile_and_says_why_there_is_no_more(tmp_path):
    path, out = write_landscape(tmp_path / "l.csv", {"rabenseifner": 0.5}), tmp_path / "run"
    assert invoke("tune", "--replay", path, "--keep", "none", "--out", out).returncode == 0

    assert autotune.load_profile(out).rules
    assert not (out / "measurements.jsonl").exists()
    assert_refused(invoke("report", out), "--keep none")


def test_a_cell_with_nothing_to_tune_is_measured_in_the_first_launch(tmp_path):
    backend = Formula(halving, algorithms=["fast"])
    plain, offered = backend.cells()[0], backend.candidates
    backend.candidates = lambda cell: [] if cell == plain else offered(cell)
    tune(tmp_path, backend, budget="15s")

    assert [m.launch for m in RunFolder(tmp_path).read_measurements() if m.cell == plain] == [1]


@pytest.mark.parametrize(("budget", "is_claimed"), [("0.5s", False), ("1m", True)])
def test_the_default_is_called_best_only_after_a_real_search(tmp_path, budget, is_claimed):
    path = write_landscape(tmp_path / "l.csv", {f"slow{n}": 2 for n in range(12)})
    result = invoke(
        "tune", "--replay", path, "--budget", budget, "--no-report", "--out", tmp_path / "r"
    )
    assert ("The default is already best" in result.stdout) == is_claimed
