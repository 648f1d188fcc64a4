"""The launch-knob stage: survey environments, then screen the best against the default."""

from collections.abc import Sequence

from autotune.core.config import DEFAULT, Config
from autotune.core.measurement import Phase
from autotune.core.units import format_duration
from autotune.profile.model import Rule
from autotune.runs.budget import LEAST_KNOB_ROUNDS
from autotune.runs.record import NoteKind
from autotune.runs.session import Session
from autotune.runs.state import StageStatus
from autotune.tuning.joint_choice import JointChoice, QuickSearch
from autotune.tuning.screening import Screening
from autotune.tuning.side_effects import SideEffectScreen
from autotune.tuning.study import RunStudy
from autotune.tuning.survey import Ranking, survey, survey_round
from autotune.tuning.tied_knobs import TiedKnobs

# Cells with a rule are timed twice, so a pair with rules takes this much longer.
_WITH_RULES = 1.15
_MOST_TRADE_OFFS = 3


class LaunchKnobs:
    def __init__(
        self, session: Session, study: RunStudy, quick_search: QuickSearch, has_per_call: bool
    ) -> None:
        self._session, self._study, self._has_per_call = session, study, has_per_call
        self._record, self._budget = session.record, session.budget
        self._stage, self._cells = session.record.tune.launch_knobs, session.cells()
        self._side_effects, self._screening = SideEffectScreen(session), Screening(session)
        self._joint = JointChoice(session, self._screening, quick_search)
        self._tied = TiedKnobs(session, study, self._screening)

    def choose(self) -> None:
        """Decide on an environment that beat the default in fresh launches, or the empty one."""
        stage, knobs = self._stage, self._session.runner.launch_knobs()
        if stage.status is not StageStatus.PENDING:
            return
        if not knobs:
            stage.status = StageStatus.NOTHING_TO_TRY
        elif stage.pairs is None and not self._is_affordable():
            stage.status, stage.untried = StageStatus.OUT_OF_TIME, [knob.name for knob in knobs]
        else:
            stage.env = self._search()
            self._study.tell()
            withheld = self._report_withheld()
            tried = {name for m in self._session.measurements for name in m.env}
            stage.untried = [knob.name for knob in knobs if knob.name not in tried]
            if stage.untried:
                self._lacked_time(f"The budget left no time to try {', '.join(stage.untried)}.")
            if tried and not (stage.env or stage.contenders or stage.trade_offs or withheld):
                names = ", ".join(knob.name for knob in knobs if knob.name in tried)
                text = f"No launch knob beat the default: tried {names}."
                self._record.note(NoteKind.LAUNCH_KNOBS, text)
            stage.status = StageStatus.OUT_OF_TIME if stage.lacked_time else StageStatus.DECIDED
        self._session.save()

    def reserve_s(self) -> float:
        """Time to keep for `prove`."""
        if not self._stage.env:
            return 0.0
        cells = [c for c in self._record.asked_cells() if c.scale not in self._session.left_out]
        pairs_s = _WITH_RULES * (self._stage.pairs or 0) * self._budget.pair_s(cells)
        return pairs_s + self._side_effects.reserve_s(self._budget.left_s() - pairs_s)

    def prove(self, rules: Sequence[Rule]) -> None:
        """Run the environment with its rules against the untouched default, then elsewhere."""
        stage, progress = self._stage, self._record.tune.confirmation
        if not stage.env:
            return
        # The knobs were screened before a range's added scales, or in an earlier run.
        is_due = rules or self._record.added_cells or self._record.inherited.scales
        while is_due and progress.paired_launches < 2 * (stage.pairs or 0):
            self._screening.launch(progress.paired_launches, stage.env, rules)
            progress.paired_launches += 1
        proven = self._screening.evidence(stage.env).proven(rules)
        if not (
            self._screening.holds(stage.env, proven) and self._works_elsewhere(stage.env, proven)
        ):
            # The rules go with it, but a part of it may still hold.
            for part in stage.parts_of_env():
                if self._screening.passes(part, ()) and self._works_elsewhere(part, ()):
                    break
        if stage.lacked_time:
            stage.status = StageStatus.OUT_OF_TIME

    def _works_elsewhere(self, env: Config, rules: Sequence[Rule]) -> bool:
        """Check the knobs in cells that were not asked for. Only a fault there drops them."""
        # The knobs may have been chosen at other scales, or by a release that had no data check.
        if (objection := self._screening.data_check.run(env)) and objection.is_lack_of_time:
            text = "The budget left no time to check the launch knobs' data at the largest scale."
            self._record.note(NoteKind.BUDGET, text)
        elif objection:
            self._stage.unchecked[str(env)] = objection.reason
        self._side_effects.run(env, rules)
        return self._screening.holds(env, rules)

    def _is_affordable(self) -> bool:
        budget = self._budget
        round_s = budget.overhead_s(self._cells)
        if budget.affords_knobs(round_s, self._has_per_call):
            if not self._session.measurements.under(DEFAULT, Phase.SURVEY):
                allowed_s = 2 * budget.knobs_until_s(self._has_per_call) / LEAST_KNOB_ROUNDS
                survey_round(self._session, DEFAULT, budget.spent_s() + allowed_s)
            round_s = budget.round_s(self._cells)
        if budget.affords_knobs(round_s, self._has_per_call):
            return True
        need = format_duration(budget.least_for_knobs_s(budget.round_s(self._cells)))
        self._lacked_time(f"The budget left no time for launch knobs, which need {need} or more.")
        return False

    def _lacked_time(self, text: str) -> None:
        self._stage.lacked_time = True
        self._record.note(NoteKind.BUDGET, text)

    def _search(self) -> Config:
        stage, knobs = self._stage, self._session.runner.launch_knobs()
        needed = (k.setting(k.values[-1]) for k in knobs if k.unlocks_rules and self._has_per_call)
        unlocking = {name: value for setting in needed for name, value in setting.items()}
        if stage.contenders is None:
            comparisons = 1 + self._has_per_call + bool(unlocking) + self._tied.are_several
            until_s = self._plan_survey(comparisons)
            ranking = survey(self._session, self._study, self._tied.start_s(until_s))
            lossy = [env for env in ranking.trade_offs() if env.keys().isdisjoint(unlocking)]
            stage.trade_offs = lossy[:_MOST_TRADE_OFFS]
            stage.contenders = self._tied.added_to(ranking.contenders(), until_s)
        winner = next(iter(stage.contenders), DEFAULT)
        # Alone, a knob that unlocks rules may lose. What counts is where the rules take it.
        if unlocking and self._joint.passes_with_all_rules(env := Config({**winner, **unlocking})):
            return env
        repaired = (self._joint.with_repairs(env, winner) for env in stage.trade_offs)
        passing = filter(self._joint.passes_or_is_repaired, self._tied.proven_parts())
        return next(filter(None, repaired), None) or next(passing, DEFAULT)

    def _plan_survey(self, comparisons: int) -> float:
        """The point of the budget by which the survey must end."""
        stage, budget = self._stage, self._budget
        until_s = budget.knobs_until_s(self._has_per_call)
        stage.pairs = budget.pairs_for_each(comparisons, self._cells, until_s)
        until_s -= comparisons * stage.pairs * budget.pair_s(self._cells)
        until_s -= self._screening.data_check.reserve_s()
        return until_s - self._side_effects.reserve_s(budget.left_s(until_s))

    def _report_withheld(self) -> list[Config]:
        ranking = Ranking(self._session)
        for env in (withheld := ranking.withheld()):
            seen = ranking.seen.trade_off(env, self._record)
            parts = [f"{env.label()} was held back.", self._session.runner.why_withheld(env), seen]
            parts += [seen.remedy(self._record.has_workload)] if seen.losses else []
            self._record.note(NoteKind.REFUSED, " ".join(map(str, parts)))
            self._stage.was_refused = True
        return withheld
