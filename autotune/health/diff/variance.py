"""How much a time varies from launch to launch, learned from all of a run's cells.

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

_LEAST_VARIANCE = 0.005**2
_PRIOR_WEIGHTS = (1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0)


@dataclass(frozen=True, kw_only=True)
class VariancePrior:
    variance: float
    """A typical cell's variance of the log time between launches."""
    weight: float
    """How many degrees of freedom that is worth for any one cell."""
    total_dof: float

    def moderated(self, values: Sequence[float]) -> float:
        dof = len(values) - 1
        own = dof * float(np.var(values, ddof=1)) if dof else 0.0
        return (self.weight * self.variance + own) / (self.weight + dof)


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


def fit_variance(repeats: Sequence[Sequence[float]]) -> VariancePrior:
    usable = [values for values in repeats if len(values) > 1]
    if not usable:
        return VariancePrior(variance=0.1**2, weight=1.0, total_dof=1)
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
    return VariancePrior(
        variance=max(float(scales[scale, 0, 0]), _LEAST_VARIANCE),
        weight=_PRIOR_WEIGHTS[weight],
        total_dof=int(dof.sum()),
    )
