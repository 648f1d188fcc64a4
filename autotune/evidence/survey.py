"""The survey of launch knobs: a few launches of each environment. It confirms nothing."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping

from autotune.core.cell import Cell
from autotune.core.config import Config
from autotune.core.measurement import Measurement, Phase
from autotune.evidence.trade_offs import TradeOff
from autotune.runs.record import Record

CLEARLY_SLOWER = 1.05
# A cell counts half when its default varies by this much between launches.
_TOLERABLE_SPREAD = 0.1
# The standard deviations of a launch by which a loss is clear, and the standard errors for a gain.
_CLEAR_LOSS, _CLEAR_GAIN = 4, 2


class Survey:
    def __init__(self, measurements: Iterable[Measurement]) -> None:
        self._logs: dict[Config, dict[Cell, list[float]]] = defaultdict(lambda: defaultdict(list))
        for m in measurements:
            if m.phase is Phase.SURVEY and m.time_us:
                self._logs[m.env][m.cell].append(math.log(m.time_us))
        self._defaults = self._logs.pop(Config(), {})
        self._variances = {
            cell: statistics.variance(logs) for cell, logs in self._defaults.items() if logs[1:]
        }
        self._spreads: dict[Cell, float] = {}

    @property
    def envs(self) -> list[Config]:
        return list(self._logs)

    def rounds(self, env: Config) -> int:
        return max(map(len, self._logs.get(env, {}).values()), default=0)

    def log_ratios(self, env: Config) -> dict[Cell, float]:
        return {
            cell: statistics.median(logs) - statistics.median(self._defaults[cell])
            for cell, logs in self._logs.get(env, {}).items()
            if cell in self._defaults
        }

    def spread(self, cell: Cell) -> float:
        """How much the default's log time varies between launches, at about this size."""
        if cell not in self._spreads:
            near = [
                variance
                for other, variance in self._variances.items()
                if other.scale == cell.scale and 1 / 4 <= other.bytes / cell.bytes <= 4
            ]
            self._spreads[cell] = math.sqrt(statistics.fmean(near)) if near else _TOLERABLE_SPREAD
        return self._spreads[cell]

    def losses(self, env: Config) -> dict[Cell, float]:
        """The log ratios of the cells that are clearly slower."""
        return {c: r for c, r in self.log_ratios(env).items() if self._excess(c, r) > 0}

    def value(
        self, env: Config, record: Record, repairs: Mapping[Cell, float] | None = None
    ) -> float | None:
        """The log of time over the default's in all cells together, after rules' log gains.

        Unless slower cells are acceptable, the worst of them is added as a penalty.
        """
        ratios = {c: r - (repairs or {}).get(c, 0) for c, r in self.log_ratios(env).items()}
        if not ratios:
            return None
        weights = record.cell_weights()
        if record.has_workload:  # Shares of the job's time, so the times add up.
            return math.log(self._mean({c: math.exp(r) for c, r in ratios.items()}, weights))
        worst = max(0.0, *(self._excess(cell, ratio) for cell, ratio in ratios.items()))
        return self._mean(ratios, weights) + (0 if record.settings.allow_slower else worst)

    def noise(self, weights: Mapping[Cell, float]) -> float:
        """How much `value` varies between launches, if all cells move together."""
        spreads = {cell: self.spread(cell) for cell in self._defaults}
        return self._mean(spreads, weights) if spreads else 0.0

    def trade_off(self, env: Config, record: Record) -> TradeOff:
        ratios, least = self.log_ratios(env), math.log1p(record.settings.margin)

        def error(cell: Cell) -> float:
            counts = len(self._logs[env][cell]), len(self._defaults[cell])
            return self.spread(cell) * math.sqrt(sum(1 / count for count in counts))

        return TradeOff(
            gains={c: r for c, r in ratios.items() if r < -least - _CLEAR_GAIN * error(c)},
            losses=self.losses(env),
            gains_overall=not record.has_workload and self._mean(ratios, {}) < -least,
        )

    def _excess(self, cell: Cell, log_ratio: float) -> float:
        return log_ratio - math.log(CLEARLY_SLOWER) - _CLEAR_LOSS * self.spread(cell)

    def _mean(self, values: Mapping[Cell, float], weights: Mapping[Cell, float]) -> float:
        """Take the weighted mean over cells, in which noisy ones count for less."""
        precision = [
            weights.get(c, 1) / (1 + (self.spread(c) / _TOLERABLE_SPREAD) ** 2) for c in values
        ]
        return statistics.fmean(values.values(), precision)
