"""Judge launch knobs together with the rules that they unlock, or that repair their losses.

A knob with `unlocks_rules` is screened with one round of search in every cell. One that loses
cells, in the survey or in its screening, is screened with choices for those cells. It must also
gain with no rule's help, and what a rule would gain without the knob is no repair.
"""

from collections.abc import Callable, Mapping, Sequence

from autotune.core.cell import Cell
from autotune.core.config import DEFAULT, Config
from autotune.evidence.launch_knobs import UNCONFIRMED, UNREPAIRED, Objection
from autotune.evidence.ranges import SizeGrid
from autotune.evidence.survey import Survey
from autotune.evidence.trade_offs import TradeOff
from autotune.profile.model import Rule
from autotune.runs.session import Session
from autotune.runs.state import Choice
from autotune.tuning.screening import Screening
from autotune.tuning.survey import Ranking, survey_round

QuickSearch = Callable[[Config, Sequence[Cell]], Sequence[Choice]]
"""Proposes rules for some cells under an environment."""
# A rule that seems to make up for this share of a loss earns a screening.
_REPAIRED_SHARE = 0.6
_NO_TIME = "there was no time to look for rules that repair its losses"


class JointChoice:
    def __init__(self, session: Session, screening: Screening, quick_search: QuickSearch) -> None:
        self._session, self._record = session, session.record
        self._screening, self._quick_search = screening, quick_search

    def passes_with_all_rules(self, env: Config) -> bool:
        choices = self._quick_search(env, self._record.all_cells())
        return self._screening.passes(env, self._rules(choices))

    def passes_or_is_repaired(self, env: Config) -> bool:
        """Screen a contender, and again with rules if that shows losses which they can repair."""
        objection = self._screening.run(env, ())
        seen = objection.trade_off if objection else None
        if seen and self._screening.evidence(env).gains_by_itself():
            if self._lacks_time(env, seen):
                objection = Objection(_NO_TIME, True, seen)
            elif choices := self._repairs(env, seen.losses, DEFAULT):
                objection = self._screening.run(env, self._rules(choices))
        return self._screening.accepts(env, objection)

    def with_repairs(self, lossy: Config, winner: Config) -> Config | None:
        """The winner plus knobs that lost cells in the survey, if that holds with rules."""
        session, env = self._session, Config({**winner, **lossy})
        env = lossy if session.runner.why_not_env(env) else env
        seen = Survey(session.measurements).trade_off(lossy, self._record)
        if self._lacks_time(env, seen):
            objection = Objection(_NO_TIME, True, seen)
        elif not (choices := self._repairs(lossy, seen.losses, winner)):
            objection = Objection(UNREPAIRED, trade_off=seen)
        elif not self._adds_to(winner, env, choices):
            beside = f"beside {winner.label()}" if winner else "even with rules for its losses"
            objection = Objection(f"it gains too little {beside}", trade_off=seen)
        else:
            found = self._screening.run(env, self._rules(choices))
            # The rules' own gains must not carry a knob that does nothing.
            if not (found or self._screening.evidence(env).gains_by_itself(winner)):
                found = Objection(UNCONFIRMED)
            return env if self._screening.accepts(env, found) else None
        self._screening.accepts(lossy, objection)
        return None

    def _adds_to(self, winner: Config, env: Config, choices: Sequence[Choice]) -> bool:
        session = self._session
        if env not in Survey(session.measurements).envs:
            survey_round(session, env)
        gains = {choice.cell: choice.log_gain for choice in choices}
        has_failed = session.measurements.fault_under(env)
        return not has_failed and Ranking(session).beats(env, winner, gains)

    def _lacks_time(self, env: Config, seen: TradeOff) -> bool:
        """Whether one more screening would leave the rules and the last pairs too little."""
        session, pairs = self._session, self._record.tune.launch_knobs.pairs or 0
        return not (
            self._screening.has_begun_with_rules(env)
            or session.budget.affords_repair(pairs, session.cells())
            or not any(map(session.runner.candidates, seen.losses))
        )

    def _repairs(
        self, env: Config, losses: Mapping[Cell, float], rival: Config
    ) -> Sequence[Choice]:
        """Choices for the cells that lose. None, if one that must not lose would still do so.

        Each counts for what it gains beyond the rule that its cell would get under `rival` anyway.
        """
        is_strict = not (self._record.has_workload or self._record.settings.allow_slower)
        cells = [cell for cell in losses if self._session.runner.candidates(cell)]

        def suffice(choices: Sequence[Choice]) -> bool:
            repaired = [c for c in choices if c.log_gain >= _REPAIRED_SHARE * losses[c.cell]]
            return (
                len(repaired) == len(losses) if is_strict else any(c.log_gain > 0 for c in choices)
            )

        if not cells or (is_strict and len(cells) < len(losses)):
            return ()
        if not suffice(choices := self._quick_search(env, cells)):
            return ()
        anyway = {choice.cell: choice.log_gain for choice in self._quick_search(rival, cells)}
        net = [c._replace(log_gain=c.log_gain - anyway.get(c.cell, 0.0)) for c in choices]
        return net if suffice(net) else ()

    def _rules(self, choices: Sequence[Choice]) -> Sequence[Rule]:
        return SizeGrid(self._record.all_cells()).rules({c.cell: c.config for c in choices})
