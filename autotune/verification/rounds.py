"""The launches of a verification: three for every rule, and more for those still in doubt."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

from autotune.backends.base import Trial
from autotune.core.cell import Cell, Scale
from autotune.core.config import DEFAULT, Config
from autotune.core.errors import AutotuneError, InputError
from autotune.core.measurement import Phase
from autotune.profile.model import Profile, Rule
from autotune.runs.session import Session
from autotune.verification.judge import LEAST_LAUNCHES, LEAST_PAIRS, Judge, Standing, Verdict
from autotune.verification.plan import Plan

# Looks after the third to the seventh are the five that the intervals allow for.
_FIRST_LOOK, _MOST_ROUNDS = 3, 7
# Intervals across launches need a number of pairs that does not depend on their results.
_MOST_PAIRS = 6
_FIRST_PASS = 0.9


class Rounds:
    def __init__(self, session: Session, plan: Plan, margin: float) -> None:
        self._session, self._plan, self._margin = session, plan, margin
        self._unstarted: dict[Scale, Verdict] = {}

    def run(self) -> tuple[dict[Rule, Verdict], Verdict | None]:
        if self._plan.env:
            self._run_pairs()
        else:
            self._run_alone()
        return self._verdicts()

    def _run_alone(self) -> None:
        for number in range(_MOST_ROUNDS):
            due = [
                rule
                for rule, verdict in self._verdicts()[0].items()
                if verdict.standing is not Standing.FAILED
                and (number < _FIRST_LOOK or self._is_in_doubt(verdict))
            ]
            self._launch(Phase.CONFIRM, due, DEFAULT, owed=LEAST_LAUNCHES - number)

    def _is_in_doubt(self, verdict: Verdict) -> bool:
        if verdict.gain is None or not verdict.is_whole:
            return True
        can_tip = verdict.gain.high > 1 + self._margin or verdict.gain.low < 1 / (1 + self._margin)
        return verdict.standing is Standing.NOT_SHOWN and can_tip

    def _run_pairs(self) -> None:
        """Both sides run the rules too, so that they can still be judged if the variables fail."""
        for number in range(2 * _MOST_PAIRS):
            rules, variables = self._verdicts()
            due = [rule for rule in rules if rules[rule].standing is not Standing.FAILED]
            # The order is A B B A, so that a drift favours neither side.
            env = DEFAULT if number % 4 in (0, 3) else self._plan.env
            if not (env and variables and variables.standing is Standing.FAILED):
                self._launch(Phase.PAIRED, due, env, owed=2 * LEAST_PAIRS - number)

    def _launch(self, phase: Phase, rules: Sequence[Rule], env: Config, owed: int) -> None:
        """One launch at each scale. It leaves time for the others that any verdict needs."""
        session = self._session
        trials = [t for t in self._trials(rules) if t.cell.scale not in self._unstarted]
        seconds = session.seconds_left() * (_FIRST_PASS / owed if owed > 1 else 1)
        if 3 * sum(trial.expected_s for trial in trials) < seconds:
            trials = [replace(t, control=bool(t.candidates)) for t in trials]
        until_s = session.spent_s() + seconds
        needs_s = {t.cell.scale: session.launch_cost_s([t.cell]) for t in trials}
        for trial in trials:
            needs_s[trial.cell.scale] += trial.expected_s
        for scale in list(needs_s):
            share = needs_s[scale] / (sum(needs_s.values()) or 1)
            del needs_s[scale]
            left_s = session.seconds_left(until_s)
            own_s = session.spent_s() + max(share * left_s, left_s - sum(needs_s.values()))
            here = [trial for trial in trials if trial.cell.scale == scale]
            deployed = Profile(
                backend=session.record.system.backend,
                rules=tuple(rule for rule in rules if rule.scale == scale),
            )
            try:
                session.run_round(phase, here, until_s=own_s, env=env, deployed=deployed)
            except InputError:
                raise
            except AutotuneError as error:
                self._unstarted[scale] = self._blame(here[0].cell, error)

    def _blame(self, cell: Cell, error: AutotuneError) -> Verdict:
        """Ranks that start only without the exported files have been failed by them."""
        try:
            starts = bool(self._session.measure_defaults(Phase.SEARCH, [cell]))
        except AutotuneError:
            starts = False
        return Verdict(Standing.FAILED if starts else Standing.NOT_CHECKED, str(error))

    def _trials(self, rules: Iterable[Rule]) -> list[Trial]:
        """When time is short, cells that were begun come first, then one size of every rule."""
        costs = self._session.costs
        begun = Counter(m.cell for m in self._session.measurements if m.time_us)
        placed = [
            (place, Trial(cell=cell, candidates=(config,), expected_s=costs.confirmation_s(cell)))
            for rule in rules
            for place, (cell, config) in enumerate(self._plan.rules[rule])
        ] + [
            (1, Trial(cell=cell, expected_s=costs.seconds(cell, thorough=True)))
            for cell in self._plan.others
        ]
        placed.sort(key=lambda entry: (not begun[entry[1].cell], entry[0], entry[1].expected_s))
        return [trial for _, trial in placed]

    def _verdicts(self) -> tuple[dict[Rule, Verdict], Verdict | None]:
        session, plan = self._session, self._plan
        system = session.record.system
        rules, variables = Judge(
            session.measurements,
            plan.rules,
            plan.others,
            env=plan.env,
            margin=self._margin,
            # NCCL's plugin falls back to the default, but MPI ends a job whose call is refused.
            refusal_is_fatal=system.backend != "nccl" and "replayed" not in system.labels,
        ).verdicts()
        return {
            rule: verdict if verdict.standing.is_bad else self._unstarted.get(rule.scale, verdict)
            for rule, verdict in rules.items()
        }, variables
