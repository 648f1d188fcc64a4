"""Choosing the job's environment, and proving it against the site's untouched default."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from autotune.backends.base import Trial
from autotune.core.cell import Cell
from autotune.core.config import DEFAULT, Config
from autotune.core.errors import plural
from autotune.core.measurement import Gain, Measurement, Pair, Phase, Status
from autotune.core.spec import Spec
from autotune.core.units import format_duration
from autotune.evidence.across_launches import Survey, clearly_slower, is_clearly_slower, paired
from autotune.evidence.confirmation import Evidence
from autotune.evidence.ranges import SizeGrid
from autotune.profile.model import Profile, Rule
from autotune.runs.session import Session
from autotune.tuning.proposal import Choice
from autotune.tuning.survey import round_s, survey, survey_round

# The share of the budget for launch knobs, where there are per-call knobs too and where not.
_SHARE, _SHARE_ALONE = 0.65, 0.95
# Two defaults and three trials, then three pairs of launches without rules and three with.
_LEAST_ROUNDS = 17
_LEAST_PAIRS, _MOST_PAIRS = 3, 5
_SHARE_FOR_PAIRS = 0.5


@dataclass(frozen=True, kw_only=True)
class Deployed:
    """What goes into the profile."""

    env: Config = DEFAULT
    env_gain: Gain | None = None
    rules: Sequence[Rule] = ()


def least_budget_s(one_round_s: float) -> float:
    """The budget from which launch knobs are searched, with room for a round being misjudged."""
    return 1.3 * _LEAST_ROUNDS * one_round_s / _SHARE


def without_faults(rules: Sequence[Rule], measurements: Sequence[Measurement]) -> list[Rule]:
    failed = {(m.cell.collective, m.config) for m in measurements if m.status.is_fault}
    return [rule for rule in rules if (rule.collective, rule.config) not in failed]


class LaunchKnobs:
    def __init__(
        self, session: Session, spec: Spec, weights: Mapping[Cell, float], has_per_call: bool
    ) -> None:
        self._session, self._spec, self._weights = session, spec, weights
        self._checkpoint = session.record.checkpoint
        self._has_per_call = has_per_call

    def choose(self, quick_search: Callable[[Config, float], list[Choice]]) -> Config:
        """An environment that beat the default in fresh launches, or else the empty one.

        `quick_search` gives per-call choices under an environment, within some seconds.
        """
        if "env" not in self._checkpoint:
            env = self._choose(quick_search)
            if self._session.stop.reason:
                return DEFAULT
            self._checkpoint["env"] = dict(env)
            self._session.save()
        return Config(self._checkpoint["env"])

    def _choose(self, quick_search: Callable[[Config, float], list[Choice]]) -> Config:
        session, knobs = self._session, self._session.runner.launch_knobs()
        until_s = session.budget_s * (_SHARE if self._has_per_call else _SHARE_ALONE)
        if not knobs or not self._is_affordable(until_s):
            return DEFAULT
        unlocking = {k.name: k.values[-1] for k in knobs if k.unlocks_rules and self._has_per_call}
        if "contenders" not in self._checkpoint:
            pair_s = 2 * round_s(session, thorough=True)
            series = 1 + self._has_per_call + bool(unlocking)
            left_s = session.seconds_left(until_s)
            if session.stop.reason:
                return DEFAULT
            pairs = int(_SHARE_FOR_PAIRS * left_s / (series * pair_s))
            pairs = self._checkpoint["pairs"] = min(max(pairs, _LEAST_PAIRS), _MOST_PAIRS)
            found = survey(
                session, self._spec, knobs, self._weights, until_s - series * pairs * pair_s
            )
            if session.stop.reason:
                return DEFAULT
            # Alone, a knob that unlocks rules may lose. What counts is where the rules take it.
            rest = ({k: v for k, v in env.items() if k not in unlocking} for env in found)
            self._checkpoint["contenders"] = [env for env in rest if env]
        contenders = self._contenders()
        if unlocking:
            env = Config({**next(iter(contenders), DEFAULT), **unlocking})
            choices = quick_search(env, 0.2 * session.seconds_left())
            rules = SizeGrid(session.record.all_cells()).rules({c.cell: c.config for c in choices})
            if self._passes(env, rules):
                return env
        if not contenders and not session.stop.reason:
            session.note(
                f"No launch knob beat the default: tried {', '.join(k.name for k in knobs)}."
            )
        return self._first_to_pass(contenders)

    def _contenders(self) -> list[Config]:
        return list(dict.fromkeys(map(Config, self._checkpoint.get("contenders", []))))

    def _first_to_pass(self, contenders: Sequence[Config]) -> Config:
        return next((env for env in contenders if self._passes(env, ())), DEFAULT)

    def _is_affordable(self, until_s: float) -> bool:
        session = self._session
        if "pairs" in self._checkpoint:
            return True
        needed_s = _LEAST_ROUNDS * session.launch_cost_s(session.record.cells)
        if needed_s <= session.seconds_left(until_s):
            if not any(m.phase is Phase.SURVEY for m in session.measurements):
                survey_round(session, DEFAULT, session.spent_s() + 2 * until_s / _LEAST_ROUNDS)
            needed_s = _LEAST_ROUNDS * round_s(session)
        if needed_s > session.seconds_left(until_s) and not session.stop.reason:
            budget = format_duration(least_budget_s(needed_s / _LEAST_ROUNDS))
            session.note(f"The budget left no time for launch knobs, which need {budget} or more.")
        return needed_s <= session.seconds_left(until_s)

    def reserve_s(self, env: Config) -> float:
        """Time to keep for `prove`."""
        # Cells with a rule are timed twice.
        return (
            2.3 * self._checkpoint["pairs"] * round_s(self._session, thorough=True) if env else 0.0
        )

    def prove(self, env: Config, rules: Sequence[Rule]) -> Deployed:
        """Run the environment with its rules, and keep what beats the untouched default."""
        if not env:
            return Deployed(rules=rules)
        if rules:
            self._run_pairs("with rules", env, rules)
        evidence = Evidence(paired(self._session.measurements, env))
        # Where the environment is there to let rules work, a rule that merely draws level stays.
        keeps_all = self.unlocks_rules(env)
        proven = []
        for rule in without_faults(rules, self._session.measurements):
            pairs = [(cell, rule.config) for cell in rule.measured_cells()]
            if all(evidence.launches(pair) >= _LEAST_PAIRS for pair in pairs) and (
                keeps_all or evidence.is_confirmed(pairs, self._spec.margin)
            ):
                proven.append(replace(rule, gain=evidence.gain(pairs)))
        if gain := self._judge(env, proven):
            return Deployed(env=env, env_gain=gain, rules=proven)
        # The rules go with it, but a part of it may still hold.
        part = self._first_to_pass([c for c in self._contenders() if c.items() < env.items()])
        return Deployed(env=part, env_gain=self._judge(part, ())) if part else Deployed()

    def unlocks_rules(self, env: Config) -> bool:
        return any(k.unlocks_rules and k.name in env for k in self._session.runner.launch_knobs())

    def fault_under(self, env: Config) -> Measurement | None:
        """A failure of the default under an environment, or wrong data under a part of it."""
        for m in self._session.measurements:
            if m.status.is_fault and m.env and not m.config:
                is_part = m.env.items() <= env.items()
                if m.env == env or (is_part and m.status is Status.WRONG):
                    return m
        return None

    def _passes(self, env: Config, rules: Sequence[Rule]) -> bool:
        self._run_pairs(f"screen {env}", env, rules)
        if self._deserves_a_second_look(env, rules):
            self._run_pairs(f"screen {env} again", env, rules)
        return self._judge(env, rules) is not None

    def _deserves_a_second_look(self, env: Config, rules: Sequence[Rule]) -> bool:
        """Whether it looks like a gain that only noise keeps in doubt, and there is time."""
        evidence, _, expected = self._evidence(env, rules)
        needed_s = 2 * self._checkpoint["pairs"] * round_s(self._session, thorough=True)
        if not expected or needed_s > _SHARE_FOR_PAIRS * self._session.seconds_left():
            return False
        gain = evidence.gain(expected)
        return gain.low <= 1 and gain.speedup >= 1 + 2 * self._spec.margin

    def _run_pairs(self, name: str, env: Config, rules: Sequence[Rule]) -> None:
        session = self._session
        choices = {cell: rule.config for rule in rules for cell in rule.measured_cells()}
        cells = sorted({*session.record.cells, *choices})
        plain = [Trial(cell=c, expected_s=session.costs.seconds(c, thorough=True)) for c in cells]
        ruled = [
            replace(t, candidates=(choices[t.cell],), expected_s=2 * t.expected_s)
            if t.cell in choices
            else t
            for t in plain
        ]
        deployed = Profile(backend=session.record.system.backend, rules=tuple(rules))
        done = self._checkpoint.setdefault("launches_paired", {})
        for number in range(done.get(name, 0), 2 * self._checkpoint["pairs"]):
            # The order is A B B A, so that a drift favours neither side.
            if number % 4 in (0, 3):
                session.run_round(Phase.PAIRED, plain)
            else:
                session.run_round(Phase.PAIRED, ruled, env=env, deployed=deployed)
            if session.stop.reason:
                return
            done[name] = number + 1

    def _judge(self, env: Config, rules: Sequence[Rule]) -> Gain | None:
        """The gain in the cells where one was expected, unless something speaks against it."""
        session = self._session
        evidence, pairs, expected = self._evidence(env, rules)
        if objection := self._objection(env, evidence, pairs, expected):
            if not session.stop.reason:
                session.note(f"{env.label()} was not kept: {objection}.")
                self._checkpoint["env_refused"] = True
            return None
        return evidence.gain(expected)

    def _evidence(
        self, env: Config, rules: Sequence[Rule]
    ) -> tuple[Evidence, list[Pair], list[Pair]]:
        """The paired launches, what they measured often enough, and which of that should gain."""
        evidence = Evidence(paired(self._session.measurements, env))
        choices = {cell: rule.config for rule in rules for cell in rule.measured_cells()}
        everything = ((cell, choices.get(cell, DEFAULT)) for cell in self._session.record.cells)
        pairs = [pair for pair in everything if evidence.launches(pair) >= _LEAST_PAIRS]
        return evidence, pairs, self._expected_to_gain(env, pairs)

    def _expected_to_gain(self, env: Config, pairs: Sequence[Pair]) -> list[Pair]:
        """Named before the fresh launches, so that luck in those cannot pick them."""
        seen = Survey(self._session.measurements)
        surveyed = env if env in seen.envs else next(iter(self._contenders()), DEFAULT)
        ratios = seen.log_ratios(surveyed)
        least = math.log1p(self._spec.margin)
        clarity = {c: (-ratios.get(c, 0) - least) / max(seen.spread(c), 1e-3) for c, _ in pairs}
        # In a noisy survey no gain stands out by three spreads, and the clearest have to do.
        bar = min(3, 0.7 * max(clarity.values(), default=0))
        return [(c, config) for c, config in pairs if config or clarity[c] >= bar] or list(pairs)

    def _objection(
        self, env: Config, evidence: Evidence, pairs: Sequence[Pair], expected: Sequence[Pair]
    ) -> str | None:
        if fault := self.fault_under(env):
            return f"{fault.cell} failed under it ({fault.status})"
        if not pairs:
            return "there was no time to confirm it"
        # It applies to every cell, and the one that ran out of time may be the one it slows.
        measurements = self._session.measurements
        too_large = {m.cell for m in measurements if _cannot_run_untouched(m)}
        if unseen := set(self._session.record.cells) - too_large - {cell for cell, _ in pairs}:
            count = plural(len(unseen), "cell")
            return f"there was no time to confirm it in {count}, such as {min(unseen)}"
        if not self._spec.allow_slower:
            others = [pair for pair in pairs if pair not in expected]
            slower = clearly_slower(evidence, pairs)
            if not slower and others and is_clearly_slower(evidence.gain(others)):
                slower = others
            if slower:
                return (
                    f"it made {plural(len(slower), 'cell')} clearly slower, such as "
                    f"{slower[0][0]}. --allow-slower accepts that"
                )
        weights = [self._weights.get(cell, 1.0) for cell, _ in pairs]
        overall = statistics.fmean(map(evidence.log_gain, pairs), weights)
        if overall <= 0 or not evidence.is_confirmed(expected, self._spec.margin):
            return "its gain did not hold in fresh launches"
        return None


def _cannot_run_untouched(m: Measurement) -> bool:
    return m.status is Status.UNAVAILABLE and not m.config and not m.env
