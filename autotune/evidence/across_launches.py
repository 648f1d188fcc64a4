"""Launch knobs against the untouched default. They cannot share a launch, so launches pair up."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from autotune.core.cell import Cell, Scale
from autotune.core.comparison import Comparisons, PairedRatio
from autotune.core.config import Config
from autotune.core.measurement import Gain, Measurement, Pair, Phase
from autotune.evidence.confirmation import Evidence
from autotune.evidence.noise import QUANTILE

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
    quantile = max(QUANTILE, 1 - _FALSE_ALARM / max(len(pairs), 1))
    gains = {
        pair: evidence.noise(pair[0].scale).gain([evidence.ratios[pair]], quantile)
        for pair in pairs
        if evidence.launches(pair) > 1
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
            statistics.variance(logs)
            for other, logs in self._defaults.items()
            if len(logs) > 1
            and other.scale == cell.scale
            and 1 / 4 <= other.bytes / cell.bytes <= 4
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
