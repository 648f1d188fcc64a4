"""How much a comparison varies from launch to launch, learned from all of a run's cells.

Two or three launches say little about one cell's variance, so each cell borrows from the others,
to the degree that they prove alike (an empirical-Bayes moderated t, as in limma).
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import special

from autotune.core.measurement import Gain

# Evidence is looked at after each of up to five launches. Intervals of 98% at each look keep
# about 95% over all of them (Pocock's boundary).
QUANTILE = 0.99
_LEAST_VARIANCE = 0.005**2
_PRIOR_WEIGHTS = (1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0)
_ENOUGH_CONTROLS = 6
_MAD_TO_SIGMA = 1.4826
_WIDEST_LOG = 5.0


@dataclass(frozen=True, kw_only=True)
class Noise:
    variance: float
    """A typical cell's variance of the log ratio between launches."""
    weight: float
    """How many degrees of freedom that is worth for any one cell."""
    total_dof: float
    correlation: float = 0.0
    """Correlation of launch noise between adjacent sizes."""

    def moderated(self, values: Sequence[float], prior: float) -> float:
        dof = len(values) - 1
        own = dof * float(np.var(values, ddof=1)) if dof else 0.0
        return (self.weight * prior + own) / (self.weight + dof)

    def gain(self, cells: Sequence[dict[int, float]], quantile: float = QUANTILE) -> Gain:
        """The pooled gain of some cells, each given as its log ratio by launch."""
        by_launch = launch_means(cells)
        launches = len(by_launch)
        # A launch can favour a configuration at all its sizes at once, which pooling cannot undo.
        design_effect = 1 + (len(cells) - 1) * self.correlation
        shares = [design_effect / len(cell) / len(cells) ** 2 for cell in cells]
        from_cells = sum(
            share * self.moderated(list(cell.values()), self.variance)
            for share, cell in zip(shares, cells, strict=True)
        )
        from_launches = (
            self.moderated(by_launch, self.variance * sum(shares) * launches) / launches
        )
        dof = min(self.weight + launches - 1, self.total_dof)
        return _interval(cells, max(from_cells, from_launches), max(dof, launches - 1), quantile)


def unpooled_gain(cells: Sequence[dict[int, float]]) -> Gain:
    """A plain t interval over launches, at 97% so that it may be looked at twice."""
    by_launch = launch_means(cells)
    spread = float(np.var(by_launch, ddof=1)) if len(by_launch) > 1 else math.inf
    return _interval(
        cells, max(spread, _LEAST_VARIANCE) / len(by_launch), len(by_launch) - 1, 0.985
    )


def _interval(
    cells: Sequence[dict[int, float]], variance: float, dof: float, quantile: float
) -> Gain:
    centre = -statistics.fmean(statistics.fmean(cell.values()) for cell in cells)
    half_width = min(special.stdtrit(max(dof, 1), quantile) * math.sqrt(variance), _WIDEST_LOG)
    speedup, low, high = (round(math.exp(centre + side * half_width), 4) for side in (0, -1, 1))
    return Gain(speedup=speedup, low=low, high=high, launches=len(set().union(*cells)))


def adjacent_correlation(neighbours: Sequence[tuple[dict[int, float], dict[int, float]]]) -> float:
    """Estimate the correlation of adjacent sizes from how often they move together."""
    agreements = [
        (first[earlier] < first[later]) == (second[earlier] < second[later])
        for first, second in neighbours
        for earlier, later in pairwise(sorted(first.keys() & second.keys()))
    ]
    if not agreements:
        return 0.0
    # One standard error is taken off, so that independent noise is seldom mistaken for it.
    concordance = 2 * statistics.fmean(agreements) - 1 - 1 / math.sqrt(len(agreements))
    return math.sin(math.pi / 2 * max(concordance, 0))


def launch_means(cells: Sequence[dict[int, float]]) -> list[float]:
    """Each launch's mean log ratio, allowing for cells that some launches lack."""
    means = [statistics.fmean(cell.values()) for cell in cells]
    overall = statistics.fmean(means)
    return [
        overall
        + statistics.fmean(c[launch] - m for c, m in zip(cells, means, strict=True) if launch in c)
        for launch in sorted({launch for cell in cells for launch in cell})
    ]


def fit_noise(repeats: Sequence[Sequence[float]], controls: Sequence[float] = ()) -> Noise:
    """Fit to each cell's log ratios. The controls show the least that the noise can be."""
    usable = [values for values in repeats if len(values) > 1]
    floor = _LEAST_VARIANCE
    if len(controls) >= _ENOUGH_CONTROLS:
        # Against the mean of two defaults, a ratio has 3/4 of the variance between those two.
        floor = max(floor, 0.75 * (_MAD_TO_SIGMA * float(np.median(np.abs(controls)))) ** 2)
    if not usable:
        return Noise(variance=max(floor, 0.1**2), weight=1.0, total_dof=1)
    dof = np.array([len(values) - 1 for values in usable], dtype=float)
    variances = np.array([np.var(values, ddof=1) for values in usable]) + 1e-9
    pooled = float(np.average(variances, weights=dof))
    # Sample variances follow a scaled F distribution. Find its likeliest scale and weight.
    scales = pooled * np.geomspace(1e-3, 1.5, 80)[:, None, None]
    weights = np.array(_PRIOR_WEIGHTS)[None, :, None]
    spread = dof / (weights * scales)
    likelihood = (
        dof / 2 * np.log(spread)
        - (dof + weights) / 2 * np.log1p(spread * variances)
        - special.betaln(dof / 2, weights / 2)
    ).sum(axis=2)
    scale, weight = np.unravel_index(np.argmax(likelihood), likelihood.shape)
    return Noise(
        variance=max(float(scales[scale, 0, 0]), floor),
        weight=_PRIOR_WEIGHTS[weight],
        total_dof=int(dof.sum()),
    )
