"""Nothing unsafe ships, and no stop or second command costs a run what it had."""

from unittest import mock

from autotune.backends.base import BrokenLaunchError
from autotune.core.measurement import Phase, Status
from autotune.runs.folder import RunFolder
from autotune.runs.session import Control
from autotune.tuning.search import Search
from tests.support.formula import Formula, notes, stop_when, tune

RAILS = {"name": "RAILS", "values": ["4"]}
LARGEST = 4**11


def gains(cell, algorithm, env):
    return (0.5 if env.get("RAILS") else 1) * (0.6 if algorithm == "fast" else 1)


def test_a_rule_that_hung_once_in_confirmation_does_not_ship(tmp_path):
    class HangsOnce(Formula):
        has_hung = False

        def launch(self, batch):
            if batch.deployed and not self.has_hung:
                self.has_hung = True
                raise BrokenLaunchError(Status.HUNG, "no answer", batch.trials[0].cell)
            return super().launch(batch)

    assert tune(tmp_path / "sound", Formula(gains, algorithms=["fast"])).rules
    assert not tune(tmp_path / "flaky", HangsOnce(gains, algorithms=["fast"])).rules


def test_a_rule_that_gave_wrong_data_in_the_last_launches_does_not_ship(tmp_path):
    class WrongOnce(Formula):
        was_wrong = False

        def launch(self, batch):
            for results in super().launch(batch):
                # Only the paired launches deploy an environment and also run it untouched.
                if not batch.env and batch.thorough:
                    self.is_pairing = True
                elif batch.env and not batch.thorough:
                    self.is_pairing = False
                if (
                    batch.thorough
                    and self.is_pairing
                    and results[-1].config
                    and not self.was_wrong
                ):
                    results[-1].status, results[-1].time_us = Status.WRONG, None
                    self.was_wrong = True
                yield results

    profile = tune(tmp_path, WrongOnce(gains, algorithms=["fast"], knobs=[RAILS]))
    faults = [m for m in RunFolder(tmp_path).read_measurements() if m.status.is_fault]

    assert [m.phase for m in faults] == [Phase.PAIRED]
    assert (profile.env, profile.rules) == ({"RAILS": "4"}, ())


def test_a_knob_under_which_a_cell_never_finishes_does_not_ship(tmp_path):
    class Stalls(Formula):
        def launch(self, batch):
            return (
                results
                for results in super().launch(batch)
                if not (batch.env and results[0].cell.bytes == LARGEST)
            )

    assert tune(tmp_path, Stalls(gains, knobs=[RAILS])).env == {}
    assert "no time to confirm it in 1 cell" in notes(tmp_path)


def test_a_knob_that_gave_wrong_data_does_not_ship_beside_another(tmp_path):
    class WrongAlone(Formula):
        def launch(self, batch):
            for results in super().launch(batch):
                if batch.env == {"RAILS": "4"}:
                    results[0].status, results[0].time_us = Status.WRONG, None
                yield results

    knobs = [RAILS, {"name": "IDLE", "values": ["a", "b"]}]
    profile = tune(tmp_path, WrongAlone(gains, knobs=knobs))

    assert any(len(m.env) == 2 for m in RunFolder(tmp_path).read_measurements())
    assert "RAILS" not in profile.env


def test_a_resumed_survey_can_be_stopped_before_it_begins(tmp_path):
    tune(tmp_path, Formula(gains, knobs=[RAILS]), stop_when(lambda p: p.spent_s > 3))
    stopped = tune(tmp_path, Formula(gains, knobs=[RAILS]), Control(stop_reason="SIGINT"))

    assert stopped.env == {}
    assert tune(tmp_path, Formula(gains, knobs=[RAILS])).env == {"RAILS": "4"}


def test_a_finished_run_that_is_stopped_in_extra_time_keeps_its_rules(tmp_path):
    def backend(reach):
        def factor(cell, algorithm, env):
            return gains(cell, algorithm if cell.bytes <= reach else None, env)

        return Formula(factor, algorithms=["fast"], knobs=[RAILS])

    first = tune(tmp_path, backend(1024))
    # The rule grows by sizes that have not yet run against the untouched default.
    in_pairs = stop_when(lambda progress: progress.phase == "paired")
    stopped = tune(tmp_path, backend(LARGEST), in_pairs, budget="20m")

    assert first.rules
    assert not RunFolder(tmp_path).read_record().finished
    assert (stopped.env, stopped.rules) == (first.env, first.rules)


def test_a_run_that_kept_no_measurements_is_not_reopened(tmp_path):
    first = tune(tmp_path, Formula(gains, algorithms=["fast"]), keep="none", budget="20s")
    RunFolder(tmp_path).discard_measurements()
    again = tune(tmp_path, Formula(gains, algorithms=["fast"]), keep="none", budget="21s")

    assert first.rules
    assert again.rules == first.rules


def test_twelve_launches_include_the_one_for_cells_without_candidates(tmp_path):
    class PartlyTunable(Formula):
        def candidates(self, cell):
            return [] if cell.bytes == 256 else super().candidates(cell)

    with mock.patch.object(Search, "run", autospec=True, side_effect=Search.run) as run:
        tune(tmp_path, PartlyTunable(gains, algorithms=["fast"]))
    schedule = run.call_args.args[1]
    extra = {m.launch for m in RunFolder(tmp_path).read_measurements() if m.cell.bytes == 256}

    assert len(extra) == 1
    assert schedule.search_rounds + schedule.confirm_rounds + len(extra) == 12
