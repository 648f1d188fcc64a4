"""Which rules the confirmation launches support."""

import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

from autotune.core.cell import Cell, Scale
from autotune.core.config import Config
from autotune.core.measurement import Gain, Pair
from autotune.core.measurement_set import Comparisons
from autotune.evidence.noise import (
    Noise,
    adjacent_correlation,
    fit_noise,
    launch_means,
    unpooled_gain,
)
from autotune.evidence.ranges import SizeGrid
from autotune.profile.model import Rule

_ALIKE_WEIGHT = 16
_ENOUGH_DOF = 10


class Evidence:
    """Log ratios to the default by pair and launch, with the noise that they show."""

    def __init__(self, comparisons: Comparisons) -> None:
        self.ratios: dict[Pair, dict[int, float]] = defaultdict(dict)
        for comparison in comparisons.candidates:
            self.ratios[comparison.cell, comparison.config][comparison.launch] = (
                comparison.log_ratio
            )
        self._across_launches = comparisons.across_launches
        self._controls = comparisons.controls
        self._noise: dict[Scale | None, Noise] = {None: self._fit(None)}

    def launches(self, pair: Pair) -> int:
        return len(self.ratios.get(pair, ()))

    def log_gain(self, pair: Pair) -> float:
        return -statistics.fmean(self.ratios[pair].values())

    def gain(self, pairs: Sequence[Pair]) -> Gain:
        cells = [self.ratios[pair] for pair in pairs]
        if self._across_launches:
            return unpooled_gain(cells)
        scales = {cell.scale for cell, _ in pairs}
        noise = self.noise(scales.pop() if len(scales) == 1 else None)
        return noise.gain(cells)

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
            self._noise[scale] = own if own.total_dof >= _ENOUGH_DOF else overall
        return self._noise[scale]

    def _fit(self, scale: Scale | None) -> Noise:
        pairs = sorted(
            (p for p in self.ratios if scale in (None, p[0].scale)),
            key=lambda p: (str(p[1]), p[0]),
        )
        noise = fit_noise(
            [list(self.ratios[pair].values()) for pair in pairs],
            [c.log_ratio for c in self._controls if scale in (None, c.cell.scale)],
        )
        neighbours = [
            (self.ratios[a], self.ratios[b])
            for a, b in pairwise(pairs)
            if (a[0].series, a[1]) == (b[0].series, b[1])
        ]
        correlation = adjacent_correlation(neighbours)
        # Sizes that move together are, for learning the noise too, fewer than they seem.
        run_length = len(pairs) / max(len(pairs) - len(neighbours), 1)
        dof = noise.total_dof / (1 + max(run_length - 1, 0) * correlation**2)
        return replace(noise, correlation=correlation, total_dof=dof)


def confirmed_rules(
    evidence: Evidence, choices: Mapping[Cell, Config], grid: SizeGrid, margin: float
) -> list[Rule]:
    """Build the rules whose pooled gain is significant, from sizes that each gain."""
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
