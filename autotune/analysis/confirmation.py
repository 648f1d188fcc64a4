"""Which rules the confirmation launches bear out."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from autotune.analysis.noise import QUANTILE, Noise, fit_noise, launch_means
from autotune.analysis.ranges import SizeGrid
from autotune.core.cell import Cell, Scale
from autotune.core.comparison import Comparisons
from autotune.core.config import Config
from autotune.core.measurement import Gain, Measurement, Pair
from autotune.profile.model import Rule

_ALIKE_WEIGHT = 16
_ENOUGH_FREEDOM = 10


class Evidence:
    """Log ratios to the default by pair and launch, with the noise that they show."""

    def __init__(self, comparisons: Comparisons) -> None:
        self.ratios: dict[Pair, dict[int, float]] = defaultdict(dict)
        for comparison in comparisons.candidates:
            self.ratios[comparison.cell, comparison.config][comparison.launch] = (
                comparison.log_ratio
            )
        self._controls = comparisons.controls
        self._noise: dict[Scale | None, Noise] = {None: self._fit(None)}

    @classmethod
    def of(cls, measurements: Iterable[Measurement]) -> "Evidence":
        return cls(Comparisons().add(measurements))

    def launches(self, pair: Pair) -> int:
        return len(self.ratios.get(pair, ()))

    def log_gain(self, pair: Pair) -> float:
        return -statistics.fmean(self.ratios[pair].values())

    def gain(self, pairs: Sequence[Pair], quantile: float = QUANTILE) -> Gain:
        scales = {cell.scale for cell, _ in pairs}
        noise = self.noise(scales.pop() if len(scales) == 1 else None)
        return noise.gain([self.ratios[pair] for pair in pairs], quantile)

    def is_confirmed(self, pairs: Sequence[Pair], margin: float) -> bool:
        wins = sum(mean < 0 for mean in launch_means([self.ratios[pair] for pair in pairs]))
        return wins >= 2 and self.gain(pairs).is_worth_shipping(margin)

    def noise(self, scale: Scale | None) -> Noise:
        """A scale's own noise where scales differ and it has enough repeats, else the run's."""
        overall = self._noise[None]
        if overall.weight >= _ALIKE_WEIGHT:
            return overall
        if scale not in self._noise:
            own = self._fit(scale)
            self._noise[scale] = own if own.total_freedom >= _ENOUGH_FREEDOM else overall
        return self._noise[scale]

    def _fit(self, scale: Scale | None) -> Noise:
        return fit_noise(
            [list(r.values()) for (c, _), r in self.ratios.items() if scale in (None, c.scale)],
            [c.log_ratio for c in self._controls if scale in (None, c.cell.scale)],
        )


def confirmed_rules(
    evidence: Evidence, choices: Mapping[Cell, Config], grid: SizeGrid, margin: float
) -> list[Rule]:
    """Rules whose pooled gain is beyond doubt, and in which every size pulls its weight."""
    contributing = {
        cell: config
        for cell, config in choices.items()
        if evidence.launches((cell, config)) >= 2
        and evidence.log_gain((cell, config)) >= math.log1p(margin) / 2
    }
    rules = []
    for run in grid.runs(contributing):
        pairs = [(cell, choices[cell]) for cell in run]
        while pairs and not evidence.is_confirmed(pairs, margin):
            del pairs[0 if evidence.log_gain(pairs[0]) < evidence.log_gain(pairs[-1]) else -1]
        if pairs:
            rules.append(grid.rule([cell for cell, _ in pairs], pairs[0][1], evidence.gain(pairs)))
    return rules
