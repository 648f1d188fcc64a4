"""Candidates that the runner lets the search measure, but not deploy."""

import re

import pytest

from autotune.core.measurement import Phase
from autotune.report.verdict import verdict
from autotune.report.view.summary import summarise
from autotune.runs.folder import RunFolder
from tests.support.formula import Formula, notes, tune


class Guarded(Formula):
    """Algorithms have fixed times, and those named risky get no rule."""

    def __init__(self, factors, **options):
        super().__init__(lambda _, name, env: factors.get(name, 1), algorithms=factors, **options)

    def why_no_rule(self, cell, config):
        return "They need --assume-luck." if config["algorithm"].startswith("risky") else None

    def advice(self, env, judged):
        return [f"Judged: {sorted(judged)}."]


@pytest.mark.parametrize("strategy", ["model", "exhaustive"])
def test_the_best_safe_candidate_ships_and_the_further_gain_is_told(tmp_path, strategy):
    backend = Guarded({"risky": 0.3, "fair": 0.8, "good": 0.6, "poor": 1.5})
    profile = tune(tmp_path, backend, strategy=strategy)
    assert [(r.config["algorithm"], len(r.measured_bytes)) for r in profile.rules] == [("good", 8)]
    [gain] = re.findall(
        r"add about (\S+)x .* unconfirmed estimate. They need --as", notes(tmp_path)
    )
    assert float(gain) == pytest.approx(2, rel=0.1)
    risky = [m for m in RunFolder(tmp_path).read_measurements() if "risky" in m.config.values()]
    assert {m.phase for m in risky} == {Phase.SEARCH}


def test_a_further_gain_below_the_margin_is_not_told(tmp_path):
    assert tune(tmp_path, Guarded({"risky": 0.595, "good": 0.6})).rules
    assert "--assume-luck" not in notes(tmp_path)


def test_the_default_is_not_called_best_and_a_larger_budget_repeats_no_note(tmp_path):
    for budget in ("2m", "5m"):
        assert not tune(tmp_path, Guarded({"risky": 0.5, "poor": 1.5}), budget=budget).rules
        assert notes(tmp_path).count("--assume-luck") == 1
    assert "already best" not in verdict(summarise(RunFolder(tmp_path))).headline


@pytest.mark.parametrize(("budget", "judged"), [("20s", []), ("10m", ["KNOB"])])
def test_advice_rests_only_on_launch_knobs_that_were_tried(tmp_path, budget, judged):
    tune(tmp_path, Guarded({"good": 0.6}, knobs=[{"name": "KNOB", "values": [1]}]), budget=budget)
    assert f"Judged: {judged}." in notes(tmp_path)


def test_a_run_keeps_its_sizes_when_the_default_ones_change(tmp_path):
    tune(tmp_path, Guarded({"good": 0.6}, sizes=[64, 256]), budget="1m")
    assert tune(tmp_path, Guarded({"good": 0.6}, sizes=[8, 64, 256]), budget="2m").rules
    assert [cell.bytes for cell in RunFolder(tmp_path).read_record().cells] == [64, 256]
