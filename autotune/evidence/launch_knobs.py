"""Launch knobs against the untouched default. They cannot share a launch, so launches pair up."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from autotune.core.cell import Cell, Scale
from autotune.core.config import DEFAULT, Config
from autotune.core.errors import plural
from autotune.core.measurement import Gain, Measurement, Pair, Phase, Status
from autotune.core.measurement_set import Comparisons, Measurements, PairedRatio
from autotune.evidence.confirmation import Evidence
from autotune.profile.model import Rule
from autotune.runs.budget import LEAST_PAIRS
from autotune.runs.record import Record

CLEARLY_SLOWER = 1.05
# The chance that noise alone makes any cell of a run look clearly slower.
_FALSE_ALARM = 0.1
# A survey counts a cell half when its default varies by this much between launches.
_TOLERABLE_SPREAD = 0.1


def is_baseline_turn(number: int) -> bool:
    """Order paired launches A B B A, so that a drift favours neither side."""
    return number % 4 in (0, 3)


def paired(measurements: Iterable[Measurement], env: Config) -> Comparisons:
    """Compare each launch under `env` with the nearest unused launch without it."""
    untouched: dict[Cell, dict[int, float]] = defaultdict(dict)
    tuned: dict[Cell, dict[int, dict[Config, float]]] = defaultdict(lambda: defaultdict(dict))
    launches: dict[Scale, set[int]] = defaultdict(set)
    for m in measurements:
        if m.phase is Phase.PAIRED and m.time_us and m.is_untouched:
            untouched[m.cell][m.launch] = m.time_us
        elif m.phase is Phase.PAIRED and m.time_us and m.env == env:
            tuned[m.cell][m.launch][m.config] = m.time_us
            launches[m.cell.scale].add(m.launch)
    comparisons = Comparisons(across_launches=True)
    for cell, by_launch in tuned.items():
        for launch, times_us in by_launch.items():
            if untouched[cell]:
                _, nearest = min((abs(other - launch), other) for other in untouched[cell])
                default_us = untouched[cell].pop(nearest)
                turn = sorted(launches[cell.scale]).index(launch)
                comparisons.defaults_us[cell].append(default_us)
                comparisons.candidates += [
                    PairedRatio(cell, config, turn, math.log(time_us / default_us))
                    for config, time_us in times_us.items()
                ]
    return comparisons


def clearly_slower(evidence: Evidence, pairs: Sequence[Pair]) -> list[Pair]:
    """Find the cells that lose. Pooled noise finds more of them, which favours the default."""
    tail = min(0.01, _FALSE_ALARM / max(len(pairs), 1))
    gains = {
        pair: evidence.pooled([pair]).gain(tail) for pair in pairs if evidence.launches(pair) > 1
    }
    return [pair for pair, gain in gains.items() if is_clearly_slower(gain)]


def is_clearly_slower(gain: Gain) -> bool:
    return gain.high < 1 and gain.speedup < 1 / CLEARLY_SLOWER


class Survey:
    """One launch for each environment, against a few of the default. It confirms nothing."""

    def __init__(self, measurements: Iterable[Measurement]) -> None:
        self._logs: dict[Config, dict[Cell, list[float]]] = defaultdict(lambda: defaultdict(list))
        for m in measurements:
            if m.phase is Phase.SURVEY and m.time_us:
                self._logs[m.env][m.cell].append(math.log(m.time_us))
        self._defaults = self._logs.pop(Config(), {})
        self._variances = {
            cell: statistics.variance(logs) for cell, logs in self._defaults.items() if logs[1:]
        }

    @property
    def envs(self) -> list[Config]:
        return list(self._logs)

    def log_ratios(self, env: Config) -> dict[Cell, float]:
        return {
            cell: statistics.median(logs) - statistics.median(self._defaults[cell])
            for cell, logs in self._logs.get(env, {}).items()
            if cell in self._defaults
        }

    def spread(self, cell: Cell) -> float:
        """How much the default's log time varies between launches, at about this size."""
        variances = [
            variance
            for other, variance in self._variances.items()
            if other.scale == cell.scale and 1 / 4 <= other.bytes / cell.bytes <= 4
        ]
        return math.sqrt(statistics.fmean(variances)) if variances else _TOLERABLE_SPREAD

    def value(self, env: Config, weights: Mapping[Cell, float]) -> float | None:
        """The weighted mean log ratio, in which noisy cells count for less."""
        ratios = self.log_ratios(env)
        if not ratios:
            return None
        return self._mean(ratios, weights)

    def noise(self, weights: Mapping[Cell, float]) -> float:
        """How much `value` varies between launches, if all cells move together."""
        return (
            self._mean({cell: self.spread(cell) for cell in self._defaults}, weights)
            if self._defaults
            else 0.0
        )

    def _mean(self, values: Mapping[Cell, float], weights: Mapping[Cell, float]) -> float:
        precision = [
            weights.get(c, 1) / (1 + (self.spread(c) / _TOLERABLE_SPREAD) ** 2) for c in values
        ]
        return statistics.fmean(values.values(), precision)


class Objection(NamedTuple):
    reason: str
    is_lack_of_time: bool = False


class EnvEvidence:
    """The paired launches of one environment."""

    def __init__(self, record: Record, measurements: Measurements, env: Config) -> None:
        self._record, self._measurements, self._env = record, measurements, env
        self._settings = record.settings
        self._evidence = Evidence(paired(measurements, env))

    def proven(self, rules: Sequence[Rule]) -> list[Rule]:
        """The rules that hold under the environment, with their gains in the paired launches."""
        # Where the environment is there to let rules work, a rule that only draws level stays.
        keeps_all = self._record.tune.launch_knobs.unlocks_rules
        evidence, margin, proven = self._evidence, self._settings.margin, []
        for rule in rules:
            pairs = [(cell, rule.config) for cell in rule.measured_cells()]
            if any(evidence.launches(pair) < LEAST_PAIRS for pair in pairs):
                continue
            if keeps_all:
                proven.append(replace(rule, gain=evidence.gain(pairs)))
            elif evidence.is_confirmed(pairs, margin):
                proven.append(replace(rule, gain=evidence.gain_if_confirmed(pairs, margin)))
        return proven

    def gain(self, rules: Sequence[Rule]) -> Gain | None:
        """The gain in the cells where one was expected, if any has enough launches."""
        expected = self._expected_to_gain(self._measured(rules))
        if not expected:
            return None
        return self._evidence.gain_if_confirmed(expected, self._settings.margin)

    def is_in_doubt(self, rules: Sequence[Rule]) -> bool:
        """Whether it looks well worth having, and only noise keeps it from being confirmed."""
        expected, margin = self._expected_to_gain(self._measured(rules)), self._settings.margin
        return bool(
            expected
            and self._evidence.gain(expected).speedup >= 1 + 2 * margin
            and not self._evidence.is_confirmed(expected, margin)
        )

    def objection(self, rules: Sequence[Rule]) -> Objection | None:
        """Why the environment must not be kept, if anything speaks against it."""
        evidence, pairs = self._evidence, self._measured(rules)
        if fault := self._measurements.fault_under(self._env):
            return Objection(f"{fault.cell} failed under it ({fault.status})")
        if not pairs:
            return Objection("there was no time to confirm it", is_lack_of_time=True)
        # It applies to every cell, and the one that ran out of time may be the one it slows.
        too_large = {
            m.cell for m in self._measurements if m.is_untouched and m.status is Status.UNAVAILABLE
        }
        started = {m.cell.scale for m in self._measurements if m.time_us}
        asked = {cell for cell in self._record.cells if cell.scale in started}
        if unseen := asked - too_large - {cell for cell, _ in pairs}:
            where = f"{plural(len(unseen), 'cell')}, such as {min(unseen)}"
            return Objection(f"there was no time to confirm it in {where}", is_lack_of_time=True)
        expected = self._expected_to_gain(pairs)
        if not self._settings.allow_slower and (slower := self._slower(pairs, expected)):
            return Objection(
                f"it made {plural(len(slower), 'cell')} clearly slower, such as "
                f"{slower[0][0]}. --allow-slower accepts that"
            )
        weights = self._record.cell_weights()
        overall = statistics.fmean(
            map(evidence.log_gain, pairs), [weights.get(c, 1) for c, _ in pairs]
        )
        if overall <= 0 or not evidence.is_confirmed(expected, self._settings.margin):
            return Objection("its gain did not hold in fresh launches")
        return None

    def _measured(self, rules: Sequence[Rule]) -> list[Pair]:
        """Each cell as it would be deployed, if it has enough launches."""
        choices = {cell: rule.config for rule in rules for cell in rule.measured_cells()}
        deployed = ((cell, choices.get(cell, DEFAULT)) for cell in self._record.asked_cells())
        return [pair for pair in deployed if self._evidence.launches(pair) >= LEAST_PAIRS]

    def _expected_to_gain(self, pairs: Sequence[Pair]) -> list[Pair]:
        """Select the cells expected to gain, from survey data only to avoid selection bias."""
        survey, contenders = Survey(self._measurements), self._record.tune.launch_knobs.contenders
        ratios = survey.log_ratios(
            self._env if self._env in survey.envs else next(iter(contenders or ()), DEFAULT)
        )
        least = math.log1p(self._settings.margin)
        scores = {c: (-ratios.get(c, 0) - least) / max(survey.spread(c), 1e-3) for c, _ in pairs}
        # In a noisy survey no gain reaches three standard deviations, so the clearest must do.
        bar = min(3, 0.7 * max(scores.values(), default=0))
        return [(c, config) for c, config in pairs if config or scores[c] >= bar] or list(pairs)

    def _slower(self, pairs: Sequence[Pair], expected: Sequence[Pair]) -> list[Pair]:
        """The cells that lose by themselves, or else all the others if they lose together."""
        others = [pair for pair in pairs if pair not in expected]
        lose_together = others and is_clearly_slower(self._evidence.gain(others))
        return clearly_slower(self._evidence, pairs) or (others if lose_together else [])
