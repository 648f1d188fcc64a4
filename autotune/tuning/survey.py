"""Survey environments, and rank those that are worth a screening."""

import math
from collections.abc import Mapping, Sequence

from autotune.core.cell import Cell
from autotune.core.config import DEFAULT, Config
from autotune.core.measurement import Measurement, Phase
from autotune.core.space import knobs_in
from autotune.evidence.survey import Survey
from autotune.runs.session import Session
from autotune.search.launch_sampler import LaunchSampler
from autotune.tuning.study import RunStudy

_FIRST_BASELINES = 2
_TRIALS_PER_BASELINE = 4
_TRIALS_PER_KNOB = 6
_SHARE_PER_KNOB = 0.15
# The best of many single launches is often the luckiest, so those in the lead get this many.
_LEADER_ROUNDS = 3
_KEPT_FOR_LEADERS, _MOST_FOR_LEADERS = 4, 10
# An environment within this many standard deviations of the leader is launched again.
_NEAR_LEADER = 2


class Ranking:
    """The surveyed environments that work, by what each gains for the knobs that it sets."""

    def __init__(self, session: Session) -> None:
        self.seen, self._record = Survey(session.measurements), session.record
        self._knobs, why_withheld = session.runner.launch_knobs(), session.runner.why_withheld
        failed = {m.env for m in session.measurements.faults if m.phase is Phase.SURVEY}
        working = [e for e in self.seen.envs if e not in failed and self.seen.log_ratios(e)]
        # Knobs that are tied to a collective are ranked by its cells alone.
        tied = {knob.name for knob in self._knobs if knob.collective}
        working = [env for env in working if tied.isdisjoint(env)]
        # A run that an earlier release began may have surveyed what is now known to be unsafe.
        working = [env for env in working if not session.runner.why_not_env(env)]
        self._withheld = [env for env in working if why_withheld(env)]
        self._values = {env: self._value(env) for env in working if env not in self._withheld}
        self._least = math.log1p(self._record.settings.margin)
        best_gain = -min(self._values.values(), default=0.0)
        self._noise = noise = self.seen.noise(self._record.cell_weights())
        # Every knob may cost something that the survey cannot see, so each must earn its place.
        self._price = max(self._least, _SHARE_PER_KNOB * best_gain, min(noise, best_gain / 2))

    def contenders(self) -> list[Config]:
        """The winner, and then the best part of each to fall back on."""
        left, found = [env for env, value in self._values.items() if value < -self._least], []
        while left:
            found.append(min(left, key=self._score))
            left = [env for env in left if env.items() < found[-1].items()]
        return found

    def trade_offs(self) -> list[Config]:
        """Those that would add to the winner if rules repaired their losses, the best first."""
        return self._hopeful([env for env in self._values if self.seen.losses(env)])

    def withheld(self) -> list[Config]:
        """Those that would add to the winner, but lack their --assume-... option."""
        return self._hopeful(self._withheld)

    def to_repeat(self) -> list[Config]:
        """The environments to launch again: the leaders, then those within noise of them."""
        contenders = self.contenders()
        bar = self._score(contenders[0]) if contenders else 0.0
        hopes = {env: self._score(env) - _NEAR_LEADER * self._noise for env in self._values}
        unlucky = sorted((env for env in hopes if hopes[env] < bar), key=hopes.__getitem__)
        return [*reversed(contenders), *self.trade_offs()[:1], *self.withheld()[:1], *unlucky[:2]]

    def beats(self, env: Config, other: Config, repairs: Mapping[Cell, float]) -> bool:
        """Whether an environment is worth more than another, given rules' log gains."""
        return self._value(env, repairs) < (self._value(other) if other else 0) - self._least

    def _hopeful(self, envs: Sequence[Config]) -> list[Config]:
        contenders = self.contenders()
        has = self.seen.log_ratios(contenders[0]) if contenders else {}
        hopes = {}
        for env in envs:
            # Only what the winner does not gain already counts.
            ratios = self.seen.log_ratios(env)
            repairs = {c: min(max(ratio, has.get(c, 0)), 0) for c, ratio in ratios.items()}
            repairs |= self.seen.losses(env)
            gains = env not in contenders and self.seen.trade_off(env, self._record).gains
            if gains and self.beats(env, DEFAULT, repairs):
                hopes[env] = self._score(env, repairs)
        # One that has a knob of a better one most likely owes its gain to that knob.
        found: list[Config] = []
        for env in sorted(hopes, key=hopes.__getitem__):
            if all(env.keys().isdisjoint(better) for better in found):
                found.append(env)
        return found

    def _value(self, env: Config, repairs: Mapping[Cell, float] | None = None) -> float:
        return self.seen.value(env, self._record, repairs) or 0.0

    def _score(self, env: Config, repairs: Mapping[Cell, float] | None = None) -> float:
        return self._value(env, repairs) + self._price * len(knobs_in(env, self._knobs))


def survey_round(session: Session, env: Config, until_s: float = math.inf) -> list[Measurement]:
    """Time the default in every cell under an environment, on the same nodes each time."""
    budget, cells = session.budget, session.cells()
    if env:  # One bad setting must not use up the time of all the others.
        until_s = min(until_s, budget.spent_s() + 3 * budget.round_s(cells))
    return session.measure_defaults(Phase.SURVEY, cells, until_s=until_s, env=env, placement=0)


def survey(session: Session, study: RunStudy, until_s: float) -> Ranking:
    _try_envs(session, study, until_s)
    _repeat_leaders(session, until_s)
    study.tell()
    return Ranking(session)


def _try_envs(session: Session, study: RunStudy, until_s: float) -> None:
    record, budget, runner, cells = session.record, session.budget, session.runner, session.cells()
    stage, knobs = record.tune.launch_knobs, [k for k in runner.launch_knobs() if not k.collective]
    if not knobs:
        return
    sampler = LaunchSampler(knobs, record.settings.seed, runner.why_not_env, runner.why_withheld)
    if stage.planned_trials is None:
        done = len(study.tried_envs(sampler)) - 1
        trials = done + budget.survey_trials(cells, until_s)
        trials = max(trials - _KEPT_FOR_LEADERS, min(trials, 2 * len(knobs)))
        stage.planned_trials = min(trials, _TRIALS_PER_KNOB * len(knobs))
    while budget.left_s(until_s) >= budget.round_s(cells):
        tried = len(study.tried_envs(sampler)) - 1
        if stage.baselines < _FIRST_BASELINES + tried // _TRIALS_PER_BASELINE:
            survey_round(session, DEFAULT, until_s)
            stage.baselines += 1
            continue
        planned = stage.planned_trials
        if tried >= planned or (env := study.ask_env(sampler, planned)) is None:
            break
        survey_round(session, env, until_s)
        study.tell()


def _repeat_leaders(session: Session, until_s: float) -> None:
    budget, stage = session.budget, session.record.tune.launch_knobs
    round_s = budget.round_s(session.cells())
    for number in range(_MOST_FOR_LEADERS):
        ranking = Ranking(session)
        contenders = ranking.contenders()
        env = min(ranking.to_repeat(), key=ranking.seen.rounds, default=None)
        # Even with no time, one slow launch of the smallest contender must not let knobs in.
        is_due = budget.left_s(until_s) >= round_s or (contenders[1:] and not number)
        if env is None or not is_due or ranking.seen.rounds(env) >= _LEADER_ROUNDS:
            break
        # Every ratio shares the default's times, so it needs more rounds than any other.
        lacks_baseline = stage.baselines <= _LEADER_ROUNDS and budget.left_s(until_s) > 2 * round_s
        survey_round(session, env)
        if lacks_baseline:
            survey_round(session, DEFAULT, until_s)
            stage.baselines += 1
