"""What a measurement will cost, before it is made."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np

from autotune.core.cell import Cell
from autotune.core.measurement import Measurement, Phase, Status

CostFunction = Callable[[int, float, bool], float]
# Guesses for use before anything is measured: a hop's latency, and 2 GB/s.
_HOP_US = 10.0
_US_PER_BYTE = 5e-4


class CostEstimator:
    """Predicts the default's time from the sizes around it, and prices calls by the backend."""

    def __init__(
        self,
        cost_s: CostFunction,
        measurements: Iterable[Measurement] = (),
        earlier: Iterable[Measurement] = (),
    ) -> None:
        self._cost_s = cost_s
        self._times_us: dict[tuple[str, int, int], dict[int, float]] = defaultdict(dict)
        self._paid_s: dict[tuple[int, int], float] = defaultdict(float)
        self._quoted_s: dict[tuple[int, int], float] = defaultdict(float)
        self._predicted_us: dict[Cell, float] = {}
        self.add(measurements)
        for m in earlier:  # Another run's defaults stand in until this one has its own.
            if m.time_us and m.is_untouched:
                self._times_us[m.cell.series].setdefault(m.cell.bytes, m.time_us)

    def add(self, measurements: Iterable[Measurement]) -> None:
        for m in measurements:
            if m.time_us:
                self._paid_s[_kind(m.cell)] += m.cost_s
                thorough = m.phase.is_thorough
                self._quoted_s[_kind(m.cell)] += self._cost_s(m.cell.bytes, m.time_us, thorough)
            # A survey's settings may be far off, and the untouched default is the safer guide.
            if m.config or (m.env and m.phase is Phase.SURVEY):
                continue
            times_us = self._times_us[m.cell.series]
            if m.time_us:
                times_us[m.cell.bytes] = m.time_us
            elif m.status is Status.UNFINISHED and m.cell.bytes not in times_us:
                times_us[m.cell.bytes] = max(m.cost_s * 1e6, self.default_us(m.cell))
            self._predicted_us.clear()

    def seconds(self, cell: Cell, ratio: float = 1.0, *, thorough: bool = False) -> float:
        """The cost of one configuration that takes `ratio` times as long as the default."""
        quoted_s = self._quoted_s.get(_kind(cell))
        correction = (self._paid_s[_kind(cell)] / quoted_s if quoted_s else 0.0) or 1.0
        return correction * self._cost_s(cell.bytes, ratio * self.default_us(cell), thorough)

    def confirmation_s(self, cell: Cell, ratio: float = 1.0) -> float:
        """The cost of a candidate and the default in one confirmation launch."""
        return self.seconds(cell, thorough=True) + self.seconds(cell, ratio, thorough=True)

    def default_us(self, cell: Cell) -> float:
        if cell not in self._predicted_us:
            self._predicted_us[cell] = self._predict_us(cell)
        return self._predicted_us[cell]

    def _predict_us(self, cell: Cell) -> float:
        if own := self._times_us.get(cell.series):
            return _along_sizes(own, cell.bytes)
        related = [s for s, times in self._times_us.items() if s[0] == cell.collective and times]
        if not related:
            return _HOP_US * math.log2(cell.ranks + 1) + _US_PER_BYTE * cell.bytes
        nearest = sorted(related, key=lambda series: abs(math.log(series[2] / cell.ranks)))[:2]
        return statistics.fmean(_along_sizes(self._times_us[s], cell.bytes) for s in nearest)


def _kind(cell: Cell) -> tuple[int, int]:
    """Cells whose quotes are likely to be off by the same factor."""
    return cell.ranks, cell.bytes.bit_length() // 4


def _along_sizes(times_us: dict[int, float], size: int) -> float:
    sizes = sorted(times_us)
    largest = sizes[-1]
    if size <= largest:
        logs = [math.log(times_us[known]) for known in sizes]
        return math.exp(np.interp(math.log(size), np.log(sizes), logs))
    # Beyond the largest size, time grows at the slope seen so far, but never more than in
    # proportion. While latency hides that slope, the guessed bandwidth stands in for it.
    seen = (times_us[largest] - times_us[sizes[0]]) / max(largest - sizes[0], 1)
    slope = min(max(seen, _US_PER_BYTE), times_us[largest] / largest)
    return times_us[largest] + slope * (size - largest)
