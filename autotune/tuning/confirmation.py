"""Confirmation: fresh launches through the exported files, which alone give rules and figures."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import NamedTuple

from autotune.backends.base import Trial
from autotune.core.cell import Cell, Scale
from autotune.core.measurement import CallVariant, Pair, Phase
from autotune.evidence.decision import RuleEvidence
from autotune.evidence.ranges import SizeGrid
from autotune.evidence.reach import CheckResult, with_checks
from autotune.profile.model import Profile
from autotune.runs.allocation import RoundTime
from autotune.runs.budget import LEAST_CONFIRM_ROUNDS
from autotune.runs.session import Session
from autotune.runs.state import Choice, ReachCheck
from autotune.search.state import SearchState
from autotune.tuning import proposal

# A choice lives while its estimate plus this many standard errors is worth having, so that a bad
# launch or two do not end it.
_OPTIMISM = 0.7
# A gain that this many launches cannot tell from noise is given up.
MOST_LAUNCHES = 30
# When time is short, one cell in this many gets a second default.
_SPARSE_CONTROLS = 16
# Launches are cheap while the time left pays for this many.
_CHEAP_ROUNDS = 8
# Then the first two rounds take only these shares, until the noise shows what is needed.
_FIRST_SHARES = (0.5, 0.4)
# Checks wait until their choice is within this many launches of being confirmed, or until the
# time left pays for only so many launches.
_NEARLY_CONFIRMED, _CHECK_ROUNDS = 2, 4
# Scales are chosen so that this many rounds can be measured, in at most this share of the time.
_MEASURED_ROUNDS, _MEASURING_SHARE = 2.5, 0.3
# A rule is a close call until its selection changes its gain by less than this.
_LEAST_CORRECTION = 0.005


class _Hope(NamedTuple):
    """A choice's log gain, for planning only."""

    likely: float
    best: float


class _Need(NamedTuple):
    choice: Choice
    done: int
    launches: int
    """How many more it is expected to take to confirm it. 0 if it is confirmed."""
    worth: float
    """The log gain that those launches can be expected to bring."""
    checks: list[ReachCheck]
    """Those that are still open."""
    is_close: bool = True


class Confirmation:
    """Plans and runs the rounds. `propose` gives the search's choices without the given pairs."""

    def __init__(
        self,
        session: Session,
        state: SearchState,
        propose: Callable[[Collection[Pair]], list[Choice]],
    ) -> None:
        self._session, self._state, self._propose = session, state, propose
        self._record, self._budget = session.record, session.budget
        self._margin, self._grid = self._record.settings.margin, SizeGrid(self._record.all_cells())

    def run(self, planned_rounds: int) -> None:
        """Measure every choice for the planned rounds, and close calls while there is time."""
        for number in range(1, 2 * MOST_LAUNCHES):
            needs = self._needs()
            if self._replace_refuted(needs):
                needs = self._needs()
            if trials := self._trials(needs, number, planned_rounds):
                # The first launch must leave time for the second, or neither counts.
                share = 0.55 if number == 1 else 1
                results = self._session.run_round(
                    Phase.CONFIRM,
                    trials,
                    until_s=self._budget.spent_s() + share * self._budget.left_s(),
                    env=self._state.env,
                    deployed=self._deployed(needs),
                )
                self._state.add(results)
            elif all(need.done < number for need in needs):  # A resumed run skips what is done.
                break

    def unsettled(self) -> int:
        """Count the choices that still look like gains, and were not confirmed."""
        evidence = RuleEvidence(self._record, self._session.measurements)
        rules = evidence.confirmed(CheckResult.FAILS, CheckResult.OPEN).rules
        shipped = {cell for rule in rules for cell in rule.measured_cells()}
        hopes = self._hopes(evidence)
        waiting = (c for c in hopes.keys() - shipped if c.scale not in self._session.left_out)
        return sum(hopes[cell].likely > 2 * self._margin for cell in waiting)

    def _needs(self) -> list[_Need]:
        """What each choice still needs, for those that could yet show a gain worth having."""
        evidence = RuleEvidence(self._record, self._session.measurements)
        usual, (rules, level) = evidence.usual, evidence.confirmed(CheckResult.FAILS)
        hopes = self._hopes(evidence)
        needs = []

        def add(cell: Cell, launches: int, is_close: bool = True) -> None:
            choice = evidence.choices[cell]
            done = usual.launches((cell, choice.config))
            checks = evidence.reach.checks(choice, CheckResult.OPEN)
            likely, best = hopes.pop(cell, (self._margin, self._margin))
            # The estimate of launches is rough, so a choice is given up only far beyond the limit.
            if not launches or done + max(launches / 4, 1) <= MOST_LAUNCHES:
                is_close &= done < MOST_LAUNCHES
                # Launches go with the inverse square of the gain, and were counted for the best.
                worth = likely * (likely / best) ** 2
                needs.append(_Need(choice, done, launches, worth, checks, is_close))

        for rule in rules:
            assert rule.gain
            raw = usual.estimate([(cell, rule.config) for cell in rule.measured_cells()])
            for cell in rule.measured_cells():
                add(cell, 0, raw.log_gain - math.log(rule.gain.speedup) > _LEAST_CORRECTION)
        for run in self._grid.runs({cell: evidence.choices[cell].config for cell in hopes}):
            for cell in run:
                ratios = usual.ratios.get((cell, evidence.choices[cell].config), {})
                more = max(LEAST_CONFIRM_ROUNDS - len(ratios), 1)
                if (noise := usual.noise.get(cell.scale)) and noise.is_fitted:
                    needed = noise.launches_needed(ratios, hopes[cell].best, level, len(run))
                    more = max(more, round(needed))
                add(cell, more)
        return needs

    def _hopes(self, evidence: RuleEvidence) -> dict[Cell, _Hope]:
        """Estimate each choice that is not refuted."""
        hopes = {}
        for cell, choice in evidence.choices.items():
            ratios = evidence.usual.ratios.get((cell, choice.config))
            hope = _Hope(choice.log_gain, choice.log_gain)
            if ratios:
                noise = evidence.usual.noise[cell.scale]
                # The search's estimate counts as one launch. The others may be outliers beside it.
                mean = (choice.log_gain + len(ratios) * noise.log_gain(ratios)) / (1 + len(ratios))
                robust = noise.estimate([{-1: -choice.log_gain, **ratios}])
                likely = max(mean, robust.log_gain)
                hope = _Hope(likely, likely + (_OPTIMISM * robust.error if noise.is_fitted else 0))
            failed = (check.cell for check in evidence.reach.checks(choice, CheckResult.FAILS))
            if hope.best > math.log1p(self._margin) and cell not in failed:
                hopes[cell] = hope
        return hopes

    def _replace_refuted(self, needs: list[_Need]) -> bool:
        """Give the cell of each choice that has failed to the search's next best, if any."""
        stage, alive = self._record.tune.search, {need.choice[:2] for need in needs}
        own = self._session.measurements.under(self._state.env, Phase.CONFIRM)
        refuted = {(m.cell, m.config) for m in own if m.config} - alive
        vacant = {choice.cell for choice in stage.choices if choice[:2] in refuted}
        if not vacant:
            return False
        new = {choice.cell: choice for choice in self._propose(refuted) if choice.cell in vacant}
        if new:
            choices = [new.get(choice.cell, choice) for choice in stage.choices]
            stage.choices = with_checks(choices, self._grid, self._session.runner)
            self._session.save()
        return bool(new)

    def _deployed(self, needs: list[_Need]) -> Profile:
        """Build the profile to launch with. Rules stay whole, since neighbours share a probe."""
        allowed = (c for c in self._record.tune.search.choices if self._state.allows(*c[:2]))
        config_of, alive = {c.cell: c.config for c in allowed}, {n.choice.cell for n in needs}
        runs = (run for run in self._grid.runs(config_of) if alive.intersection(run))
        rules = tuple(self._grid.rule(run, config_of[run[0]]) for run in runs)
        return Profile(backend=self._record.system.backend, rules=rules)

    def _at_affordable_scales(self, due: list[_Need]) -> list[_Need]:
        """With too little time to launch at every scale, finish what is begun or promises most."""
        budget = self._budget
        measuring_s: dict[Scale, float] = defaultdict(float)
        for need in due:
            measuring_s[need.choice.cell.scale] += proposal.cost_s(self._state, need.choice)
        left_s = budget.left_s()
        spare_s = left_s - min(
            _MEASURED_ROUNDS * budget.wall_s(measuring_s), _MEASURING_SHARE * left_s
        )
        if LEAST_CONFIRM_ROUNDS * budget.launches_s(measuring_s) <= spare_s:
            return due
        unconfirmed = [need for need in due if need.launches or need.checks]
        begun = [need for need in unconfirmed if need.done and need.launches <= 1]
        promises: dict[Scale, float] = defaultdict(float)
        for need in begun or unconfirmed or due:
            cell = need.choice.cell
            promises[cell.scale] += self._state.weight(cell) * need.worth / max(need.launches, 1)
        rounds = LEAST_CONFIRM_ROUNDS if unconfirmed and not begun else 1
        scales = budget.most_promising(promises, spare_s / rounds)
        return [need for need in due if need.choice.cell.scale in scales]

    def _trials(self, needs: list[_Need], number: int, planned_rounds: int) -> list[Trial]:
        """Take the choices with the most gain for the time that they still need."""
        timed = {
            n.choice for n in needs if n.done < number and (n.is_close or n.done < planned_rounds)
        }
        due = [need for need in needs if need.checks or need.choice in timed]
        due = [need for need in due if need.choice.cell.scale not in self._session.left_out]
        due = self._at_affordable_scales(due)
        overhead_s = self._budget.overhead_s(need.choice.cell for need in due)
        spare_s = self._budget.left_s()
        if overhead_s:
            planned_rounds = min(planned_rounds, number - 1 + max(int(spare_s / overhead_s), 1))
        are_cheap = _CHEAP_ROUNDS * overhead_s < spare_s
        # The checks may need a second try, so they start before the last affordable round.
        are_checks_due = number > 1 and spare_s < _CHECK_ROUNDS * overhead_s
        if number <= LEAST_CONFIRM_ROUNDS and are_cheap:
            spare_s *= _FIRST_SHARES[number - 1]
            due = [need._replace(checks=[]) for need in due]
        elif number <= LEAST_CONFIRM_ROUNDS:
            # No more are begun than can be seen through all the planned rounds.
            due = [n._replace(launches=max(n.launches, planned_rounds + 1 - number)) for n in due]
        costs_s = {need.choice: proposal.cost_s(self._state, need.choice) for need in due}
        is_ample = number <= planned_rounds and 4.5 * sum(costs_s.values()) <= spare_s - overhead_s

        def needed_s(need: _Need) -> float:
            return max(need.launches + proposal.effort(need.checks), 1) * costs_s[need.choice]

        def urgency(need: _Need) -> tuple[bool, bool, float]:
            worth = self._state.weight(need.choice.cell) * need.worth / needed_s(need)
            return not (need.launches or need.checks), not need.is_close, -worth

        trials: dict[tuple[Cell, CallVariant], Trial] = {}
        time = RoundTime(self._budget.waves(need.choice.cell.scale for need in due))
        for need in sorted(due, key=urgency):
            cell, config = need.choice[:2]
            launches_s = max(min(need.launches, planned_rounds), 1) * overhead_s
            if time.cost_s(cell.scale, needed_s(need)) + launches_s > spare_s:
                continue
            spare_s -= time.add(cell.scale, needed_s(need))
            trial = Trial(cell=cell, candidates=(config,), expected_s=costs_s[need.choice])
            if need.choice in timed:
                trials[trial.key] = trial
            if are_checks_due or (need.done > 1 and need.launches <= _NEARLY_CONFIRMED):
                for check in need.checks:
                    expected_s = proposal.effort([check]) * trial.expected_s
                    trials[check] = replace(
                        trial, cell=check.cell, variant=check.variant, expected_s=expected_s
                    )
        return _with_controls(list(trials.values()), 1 if is_ample else _SPARSE_CONTROLS)


def _with_controls(trials: list[Trial], one_in: int) -> list[Trial]:
    """Give a second default to the cheapest of the usual trials."""
    usual = sorted((t for t in trials if not t.variant), key=lambda trial: trial.expected_s)
    controlled = set(usual[: len(usual) // one_in])
    return [
        replace(t, control=True, expected_s=1.5 * t.expected_s) if t in controlled else t
        for t in trials
    ]
