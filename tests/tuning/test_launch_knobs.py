import re

import pytest

from autotune.core.measurement import Phase
from autotune.evidence.cell_results import Outcome
from autotune.report.verdict import verdict
from autotune.report.view.summary import summarise
from autotune.runs.folder import RunFolder
from tests.support.formula import Formula, notes, stop_when, tune

RAILS = {"name": "RAILS", "values": ["1", "4"]}
IDLE = {"name": "IDLE", "values": ["a", "b"]}
LARGE = 2**18


def rails(cell, algorithm, env):
    """Four rails halve large messages' time. `fast` does the same for the smallest."""
    by_rails = 2 / int(env.get("RAILS", 2)) if cell.bytes >= LARGE else 1
    return by_rails * (
        0.5 if algorithm == "fast" and cell.bytes <= 1024 else 1.3 if algorithm else 1
    )


def test_the_knob_that_matters_is_found_and_rules_are_confirmed_under_it(tmp_path):
    profile = tune(tmp_path, Formula(rails, algorithms=["fast", "slow"], knobs=[IDLE, RAILS]))
    measurements = RunFolder(tmp_path).read_measurements()
    outcomes = {r.cell.bytes: r.outcome for r in summarise(RunFolder(tmp_path)).cells}

    assert profile.env == {"RAILS": "4"}
    assert profile.env_gain.low < 2 < profile.env_gain.high
    assert [rule.config["algorithm"] for rule in profile.rules] == ["fast"]
    assert all(m.env == profile.env for m in measurements if m.config)
    assert any(m.phase is Phase.PAIRED and not m.env for m in measurements)
    assert (outcomes[256], outcomes[2**14], outcomes[LARGE]) == (
        Outcome.FASTER,
        Outcome.UNAFFECTED,
        Outcome.FASTER,
    )
    assert profile.cost.measured_s <= 300


@pytest.mark.parametrize("algorithms", [[], ["slow"]])
def test_a_run_says_when_it_had_no_algorithm_to_try(tmp_path, algorithms):
    tune(tmp_path, Formula(rails, algorithms=algorithms))
    assert ("No cell had an algorithm to try" in notes(tmp_path)) == (not algorithms)


def test_launch_to_launch_luck_earns_no_knob(tmp_path):
    kept = [
        tune(
            tmp_path / str(seed),
            Formula(lambda *_: 1, knobs=[{"name": "K", "values": ["1"]}], launch_sigma=0.25),
            seed=seed,
        ).env
        for seed in range(80)
    ]
    assert sum(map(bool, kept)) <= 0.04 * len(kept)


def test_a_knob_that_slows_a_cell_needs_permission(tmp_path):
    def lopsided(cell, algorithm, env):
        return 1 if not env else 1.3 if cell.bytes == 256 else 0.4

    def backend():
        return Formula(lopsided, knobs=[{"name": "K", "values": ["1"]}])

    assert tune(tmp_path / "a", backend()).env == {}
    assert "--allow-slower" in notes(tmp_path / "a")
    assert tune(tmp_path / "b", backend(), allow_slower=True).env == {"K": "1"}
    assert summarise(RunFolder(tmp_path / "b")).cells[0].outcome is Outcome.SLOWER


def test_a_knob_that_breaks_launches_is_set_aside(tmp_path):
    knobs = [{"name": "BREAKS", "values": ["1"]}, RAILS]
    assert tune(tmp_path, Formula(rails, knobs=knobs)).env == {"RAILS": "4"}
    assert all(fault.env.get("BREAKS") for fault in summarise(RunFolder(tmp_path)).faults)


@pytest.mark.parametrize(("with_rule", "kept"), [(0.5, {"HAN": "off"}), (1.4, {})])
def test_a_knob_that_unlocks_rules_is_judged_with_them(tmp_path, with_rule, kept):
    def han(cell, algorithm, env):
        return (with_rule if algorithm else 2) if env else None if algorithm else 1

    knob = {"name": "HAN", "values": ["off"], "unlocks_rules": True}
    profile = tune(tmp_path, Formula(han, algorithms=["ring"], knobs=[knob]))

    assert profile.env == kept
    assert [round(rule.gain.speedup, 0) for rule in profile.rules] == [2] * bool(kept)


def test_a_short_budget_goes_to_per_call_knobs_and_says_so(tmp_path):
    profile = tune(tmp_path, Formula(rails, algorithms=["fast"], knobs=[RAILS]), budget="25s")

    assert profile.rules
    assert "no time for launch knobs" in notes(tmp_path)


def headline(out):
    return verdict(summarise(RunFolder(out))).headline


def test_the_budget_that_a_short_run_advises_finds_the_knob(tmp_path):
    def backend():
        return Formula(rails, algorithms=["slow"], knobs=[RAILS])

    assert tune(tmp_path, backend(), budget="25s").env == {}
    assert headline(tmp_path) == "No gain is confirmed yet"
    assert "RAILS" in verdict(summarise(RunFolder(tmp_path))).facts["Not searched"]
    advised = re.search(r"which need (.*) or more", notes(tmp_path))[1]

    assert tune(tmp_path, backend(), budget=advised).env == {"RAILS": "4"}
    assert notes(tmp_path) == ""


def test_knobs_that_a_survey_did_not_reach_are_named_and_tried_with_more_budget(tmp_path):
    def backend():
        idle = [{"name": f"IDLE{number}", "values": ["a"]} for number in range(12)]
        return Formula(rails, algorithms=["slow"], knobs=[*idle, RAILS], launch_sigma=0.002)

    assert tune(tmp_path, backend(), budget="70s").env == {}
    assert re.search(r"no time to try [\w, ]*RAILS\.", notes(tmp_path))
    assert not re.search(r"tried [\w, ]*RAILS", notes(tmp_path))
    assert headline(tmp_path) == "No gain is confirmed yet"

    assert tune(tmp_path, backend(), budget="20m").env == {"RAILS": "4"}


def test_a_knob_that_there_was_no_time_to_confirm_is_confirmed_with_more_budget(tmp_path):
    class Slowing(Formula):
        def launch(self, batch):
            self.elapsed_s += 60 if batch.thorough else 0
            return super().launch(batch)

    assert tune(tmp_path, Slowing(rails, knobs=[RAILS]), budget="2m").env == {}
    assert "no time to confirm" in notes(tmp_path)
    assert tune(tmp_path, Formula(rails, knobs=[RAILS]), budget="20m").env == {"RAILS": "4"}
    assert "no time" not in notes(tmp_path)


def test_knobs_that_were_decided_are_not_searched_again(tmp_path):
    def surveyed(budget):
        tune(
            tmp_path,
            Formula(lambda *_: 1, algorithms=["a"], knobs=[IDLE], launch_sigma=0),
            budget=budget,
        )
        return sum(m.phase is Phase.SURVEY for m in RunFolder(tmp_path).read_measurements())

    assert 0 < surveyed("5m") == surveyed("20m")
    assert headline(tmp_path) == "The default is already best of what was searched"


def test_a_stop_while_skipped_knobs_are_searched_keeps_the_earlier_rules(tmp_path):
    def backend():
        return Formula(rails, algorithms=["fast"], knobs=[RAILS])

    first = tune(tmp_path, backend(), budget="25s")
    in_search = stop_when(lambda progress: progress.phase == "search")
    stopped = tune(tmp_path, backend(), in_search, budget="20m")

    assert first.rules
    assert (stopped.env, stopped.rules) == ({}, first.rules)


@pytest.mark.parametrize("stop_at_s", [5, 40, 110, 135, 160, 185])
def test_a_run_stopped_in_any_stage_resumes_to_the_same_result(tmp_path, stop_at_s):
    def backend():
        return Formula(rails, algorithms=["fast", "slow"], knobs=[IDLE, RAILS])

    partial = tune(tmp_path, backend(), stop_when(lambda now: now.spent_s >= stop_at_s))
    assert partial.env in ({}, {"RAILS": "4"})
    profile = tune(tmp_path, backend())

    assert profile.env == {"RAILS": "4"}
    assert [rule.config["algorithm"] for rule in profile.rules] == ["fast"]
    assert profile.cost.measured_s <= 300


def test_a_real_gain_is_seldom_lost_on_a_noisy_machine(tmp_path):
    kept = [
        tune(tmp_path / str(seed), Formula(rails, knobs=[RAILS], launch_sigma=0.25), seed=seed).env
        for seed in range(10)
    ]
    assert kept.count({"RAILS": "4"}) >= 8


def test_a_part_of_a_refused_winner_is_kept(tmp_path):
    def eager(cell, algorithm, env):
        """EAGER is quick at middle sizes and costs the smallest a little."""
        is_eager = "EAGER" in env and (
            0.2 if 1024 <= cell.bytes < LARGE else 1.09 if cell.bytes < 1024 else 1
        )
        return rails(cell, None, env) * (is_eager or 1) if env.get("RAILS") == "4" else 1

    knobs = [RAILS, {"name": "EAGER", "values": ["4"]}]
    profile = tune(tmp_path, Formula(eager, knobs=knobs, launch_sigma=0.005))

    assert "EAGER=4, RAILS=4 was not kept" in notes(tmp_path)
    assert profile.env == {"RAILS": "4"}
    assert profile.env_gain.low > 1.5


def test_launches_that_are_compared_get_the_same_nodes_and_the_next_pair_gets_others(tmp_path):
    class Roomy(Formula):
        def allocated_nodes(self):
            return 32

        def launch(self, batch):
            first_nodes.append(batch.first_node)
            return super().launch(batch)

    first_nodes = []
    assert tune(tmp_path, Roomy(rails, knobs=[RAILS])).env
    phases = {m.launch: m.phase for m in RunFolder(tmp_path).read_measurements()}
    surveyed, paired = (
        [first_nodes[launch - 1] for launch in phases if phases[launch] is phase]
        for phase in (Phase.SURVEY, Phase.PAIRED)
    )

    assert len(set(surveyed)) == 1
    assert paired[::2] == paired[1::2]
    assert len(set(paired)) >= 3
