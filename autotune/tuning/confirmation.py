"""Confirmation: fresh launches through the exported files, which alone give rules and figures."""

import math
from dataclasses import replace

from autotune.backends.base import Trial
from autotune.core.measurement import Phase
from autotune.evidence.confirmation import Evidence
from autotune.evidence.decision import rules_confirmed
from autotune.evidence.ranges import SizeGrid
from autotune.profile.model import Profile
from autotune.runs.budget import LEAST_CONFIRM_ROUNDS
from autotune.runs.session import Session
from autotune.runs.state import Choice
from autotune.search.state import SearchState
from autotune.tuning import proposal

# When time is short, one cell in this many gets a second default.
_SPARSE_CONTROLS = 16
# Share of the time that the first two launches may take. The rest settles the close calls.
_FIRST_PASS = 0.95


class Confirmation:
    def __init__(self, session: Session, state: SearchState) -> None:
        self._session, self._state, self._budget = session, state, session.budget
        self._choices = session.record.tune.search.choices
        self._margin, self._env = session.record.settings.margin, state.env
        self._grid = SizeGrid(session.record.all_cells())

    def run(self, rounds: int) -> None:
        session = self._session
        for number in range(1, rounds + 1):
            evidence = self._evidence()
            alive = [choice for choice in self._choices if self._is_alive(choice, evidence)]
            trials = self._trials(self._due(alive, evidence, number), number, rounds)
            if not trials:
                continue
            rules = self._grid.rules({choice.cell: choice.config for choice in alive})
            deployed = Profile(backend=session.record.system.backend, rules=rules)
            # The first launch must leave time for the second, or neither counts.
            until_s = self._budget.spent_s() + self._budget.left_s() * (0.55 if number == 1 else 1)
            self._state.add(
                session.run_round(
                    Phase.CONFIRM, trials, until_s=until_s, env=self._env, deployed=deployed
                )
            )

    def unsettled(self) -> int:
        """How many choices never got the launches that a rule needs, and were not seen to lose."""
        evidence = self._evidence()
        return sum(
            self._is_alive(c, evidence)
            and evidence.launches((c.cell, c.config)) < LEAST_CONFIRM_ROUNDS
            for c in self._choices
        )

    def _evidence(self) -> Evidence:
        return Evidence(self._session.measurements.comparisons(self._env, Phase.CONFIRM))

    def _is_alive(self, choice: Choice, evidence: Evidence) -> bool:
        """Whether more launches could still show a gain worth having."""
        pair = choice.cell, choice.config
        if not self._state.allows(*pair):
            return False
        if evidence.launches(pair) < LEAST_CONFIRM_ROUNDS:
            # One bad launch counts against a choice only as far as the search was unsure of it.
            return not evidence.launches(pair) or evidence.log_gain(pair) > -choice.log_gain
        return evidence.log_gain(pair) > 0 and evidence.gain([pair]).high > 1 + self._margin

    def _due(self, alive: list[Choice], evidence: Evidence, number: int) -> list[Choice]:
        """The choices that this round should measure: open questions first, then the rest."""
        counts = {c: evidence.launches((c.cell, c.config)) for c in alive}
        due = [c for c in alive if counts[c] < number]
        if number <= LEAST_CONFIRM_ROUNDS:
            return sorted(due, key=lambda choice: -counts[choice])
        rules = rules_confirmed(self._session.record, self._session.measurements)
        settled = {(r.series, size) for r in rules for size in r.measured_bytes}

        def urgency(choice: Choice) -> tuple[bool, float]:
            seen = (
                evidence.log_gain((choice.cell, choice.config))
                if counts[choice] > 1
                else choice.log_gain / 2
            )
            worth = self._state.weight(choice.cell) * seen / proposal.cost_s(self._state, choice)
            return (choice.cell.series, choice.cell.bytes) in settled, -worth

        return sorted(due, key=urgency)

    def _trials(self, due: list[Choice], number: int, rounds: int) -> list[Trial]:
        evidence = self._evidence()
        overhead_s = self._budget.overhead_s(choice.cell for choice in due)
        owed = max(LEAST_CONFIRM_ROUNDS + 1 - number, 1)
        spare_s = (self._budget.left_s() - owed * overhead_s) * (_FIRST_PASS if number == 1 else 1)
        everything_s = sum(proposal.cost_s(self._state, choice) for choice in due)
        is_ample = 1.5 * everything_s * min(rounds + 1 - number, 3) <= spare_s
        trials: list[Trial] = []
        for choice in due:
            needed = max(LEAST_CONFIRM_ROUNDS - evidence.launches((choice.cell, choice.config)), 1)
            cost_s = proposal.cost_s(self._state, choice)
            if needed > rounds + 1 - number or needed * cost_s > spare_s:
                continue
            spare_s -= needed * cost_s
            trials.append(Trial(cell=choice.cell, candidates=(choice.config,), expected_s=cost_s))
        cheapest = sorted(trials, key=lambda trial: trial.expected_s)
        count = len(trials) if is_ample else math.ceil(len(trials) / _SPARSE_CONTROLS)
        controlled = {trial.cell for trial in cheapest[:count]}
        return [
            replace(t, control=True, expected_s=1.5 * t.expected_s) if t.cell in controlled else t
            for t in trials
        ]
