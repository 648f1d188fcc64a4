"""How a comparison varies from launch to launch: a Student t, fitted to all of a run's cells.

In launch i a choice shows the log gain x_i = g + s * t_i, where g is its true gain and t_i follows
a t of `tail_dof` degrees of freedom. A few launches cannot show s and the tails, so those are
fitted to the differences between launches of all choices, in which each g cancels.

To test g = 0, each x_i / s becomes the normal score z_i of the same tail probability. For n
launches of m adjacent sizes whose noise has the correlation r, the statistic is

    Z = sum(z) / sqrt(n * m * (1 + (m - 1) * r))

Launches are taken to be independent. estimate.py corrects the gain of a choice that passes, and
confirmation.py shares out the error rate. docs/method.md works through an example.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise

import numpy as np
import scipy  # Its parts are slow to load, and load at their first use.
from numpy.typing import NDArray

from autotune.core.cell import Scale
from autotune.core.config import Config
from autotune.core.measurement import Pair
from autotune.core.measurement_set import PairedRatio
from autotune.evidence.estimate import Estimate

Array = NDArray[np.float64]
Ratios = Mapping[int, float]
"""One pair's log time over the default's, by launch."""

_LEAST_SPREAD, _GUESSED_SPREAD = 0.005, 0.1
_SPREADS = np.geomspace(_LEAST_SPREAD, 5, 140)
_TAIL_DOFS = np.array([1, 1.5, 2, 3, 4, 6, 10, 20, 50])
# Until the data say otherwise, tails are taken to be about as heavy as those of real launches.
_USUAL_TAIL_DOF = 4
# The run's spread counts as this many of a rule's own differences.
_PRIOR_WEIGHT = 6
_ENOUGH_CONTROLS = 6
# Points and weights for averaging over a standard normal variable.
_NODES = np.linspace(-5, 5, 21)
_NODE_WEIGHTS = np.exp(-(_NODES**2) / 2) / np.exp(-(_NODES**2) / 2).sum()
# A scale gets a fit of its own if that gains this much log likelihood: p < 0.05 for 2 parameters.
_DIFFERS = 3.0


@dataclass(frozen=True, kw_only=True)
class Noise:
    spread: float
    """The scale parameter of one log ratio."""
    tail_dof: float
    """The t's degrees of freedom. 1 is a Cauchy distribution, and 50 is nearly normal."""
    correlation: float
    """Between adjacent sizes in one launch."""
    dof: float
    """How many independent repeats the fit rests on."""
    is_fitted: bool = True
    """False while no pair has two launches, and the spread is a guess."""

    def log_gain(self, ratios: Ratios) -> float:
        """Estimate one pair's gain by maximum likelihood, which sets outliers aside."""
        gains = -np.array(list(ratios.values()))
        # Of two launches that disagree, the one nearer to no gain is believed.
        centre = min(statistics.median_low(gains), statistics.median_high(gains), key=abs)
        for _ in range(20):
            weights = 1 / (self.tail_dof + ((gains - centre) / self.spread) ** 2)
            centre = weights @ gains / weights.sum()
        return float(centre)

    def estimate(self, cells: Sequence[Ratios]) -> Estimate:
        """Estimate the mean gain of some pairs."""
        tails = (self.tail_dof + 3) / (self.tail_dof + 1)  # The inverse of a t's information.
        weights = [1 / len(cell) / len(cells) for cell in cells]
        variance = tails * self._local_spread(cells) ** 2 * self._sum_variance(cells, weights)
        return Estimate(
            log_gain=statistics.fmean(map(self.log_gain, cells)),
            error=math.sqrt(variance),
            dof=self.dof,
            launches=len(set().union(*cells)),
        )

    def p_value(self, cells: Sequence[Ratios], log_gain: float = 0.0) -> float:
        """The chance of data this good if the pairs gain no more than `log_gain`.

        Normal scores bound what one outlier can add, and by more where outliers are common. The
        result is averaged over what the spread may be, which for normal noise is a t test.
        """
        gains = -np.array([ratio for cell in cells for ratio in cell.values()])
        spreads = self._local_spread(cells) * _spread_factors(self.dof)
        totals = self.scores((gains - log_gain) / spreads[:, None]).sum(axis=1)
        deviation = math.sqrt(self._sum_variance(cells, [1] * len(cells)))
        return float(_NODE_WEIGHTS @ scipy.special.ndtr(-totals / deviation))

    def launches_needed(self, ratios: Ratios, log_gain: float, level: float, sizes: int) -> float:
        """Estimate how many more launches a pair takes, in a rule of `sizes` that all gain so."""
        quantiles = scipy.special.stdtrit(self.tail_dof, np.linspace(0.05, 0.95, 10))
        drift = max(float(self.scores(log_gain / self.spread + quantiles).mean()), 1e-3)
        so_far = float(self.scores(-np.array(list(ratios.values())) / self.spread).sum())
        pooling = math.sqrt((1 + (sizes - 1) * self.correlation) / sizes)
        critical = -float(scipy.special.stdtrit(max(self.dof, 10), level * sizes)) * pooling
        # The root of: so_far + drift * (n - done) = critical * sqrt(n).
        lag = drift * len(ratios) - so_far
        root = (critical + math.sqrt(max(critical**2 + 4 * drift * lag, 0))) / (2 * drift)
        return root**2 - len(ratios)

    def scores(self, standardised: Array) -> Array:
        """Map values of the t to those of a standard normal with the same tail probability."""
        tail = np.maximum(scipy.special.stdtr(self.tail_dof, -np.abs(standardised)), 1e-300)
        scores: Array = -np.sign(standardised) * scipy.special.ndtri(tail)
        return scores

    def _sum_variance(self, cells: Sequence[Ratios], weights: Sequence[float]) -> float:
        """The variance of a weighted sum of unit values, which are correlated within a launch."""
        by_launch: dict[int, float] = defaultdict(float)
        for cell, weight in zip(cells, weights, strict=True):
            for launch in cell:
                by_launch[launch] += weight
        alone = sum(len(cell) * weight**2 for cell, weight in zip(cells, weights, strict=True))
        together = sum(total**2 for total in by_launch.values())
        return (1 - self.correlation) * alone + self.correlation * together

    def _local_spread(self, cells: Sequence[Ratios]) -> float:
        """Widen the run's spread for pairs whose own launches disagree more than that."""
        squares = (_differences(cells) / _widening(self.tail_dof)) ** 2
        variance = prior = self.spread**2
        for _ in range(5):
            own = ((self.tail_dof + 1) * squares / (self.tail_dof + squares / variance)).sum()
            variance = (_PRIOR_WEIGHT * prior + own) / (_PRIOR_WEIGHT + len(squares))
        return math.sqrt(max(variance, prior))


def launch_means(cells: Sequence[Ratios], centres: Sequence[float]) -> dict[int, float]:
    """Each launch's mean over the cells, allowing for cells that some launches lack."""
    residuals = defaultdict(list)
    for cell, centre in zip(cells, centres, strict=True):
        for launch, value in cell.items():
            residuals[launch].append(value - centre)
    overall = statistics.fmean(centres)
    return {launch: overall + statistics.fmean(each) for launch, each in residuals.items()}


def fit_noise(
    ratios: Mapping[Pair, Ratios], controls: Sequence[PairedRatio] = ()
) -> dict[Scale, Noise]:
    """Fit each scale. Scales that do not prove to differ share one fit."""
    by_scale: dict[Scale, dict[Pair, Ratios]] = defaultdict(dict)
    for pair, by_launch in ratios.items():
        by_scale[pair[0].scale][pair] = by_launch
    likelihoods = {scale: _log_likelihoods(pairs) for scale, pairs in by_scale.items()}
    alike, groups = list(by_scale), []
    while len(alike) > 1:
        total = np.sum([likelihoods[scale] for scale in alike], axis=0)
        gains = {s: likelihoods[s].max() + (total - likelihoods[s]).max() for s in alike}
        odd = max(gains, key=gains.__getitem__)
        if gains[odd] - total.max() < _DIFFERS:
            break
        alike.remove(odd)
        groups.append([odd])
    fits: dict[Scale, Noise] = {}
    for scales in filter(None, (alike, *groups)):
        noise = _fit(
            {pair: each for scale in scales for pair, each in by_scale[scale].items()},
            np.sum([likelihoods[scale] for scale in scales], axis=0),
            [control.log_ratio for control in controls if control.cell.scale in scales],
        )
        fits |= dict.fromkeys(scales, noise)
    return fits


def _fit(ratios: Mapping[Pair, Ratios], likelihoods: Array, controls: Sequence[float]) -> Noise:
    dof = _independent_repeats(ratios)
    prior = -0.5 * np.log(_TAIL_DOFS / _USUAL_TAIL_DOF) ** 2
    row, column = np.unravel_index(np.argmax(likelihoods + prior), likelihoods.shape)
    spread, tail_dof = _SPREADS[row] if dof else _GUESSED_SPREAD, float(_TAIL_DOFS[column])
    if len(controls) >= _ENOUGH_CONTROLS:
        # Controls miss what differs between launches, so they only set a floor. Against the mean
        # of two defaults, a ratio has 3/4 of the variance between those two.
        typical = float(np.median(np.abs(controls)))
        spread = max(spread, math.sqrt(0.75) * typical / scipy.special.stdtrit(tail_dof, 0.75))
    noise = Noise(
        spread=float(spread),
        tail_dof=tail_dof,
        correlation=1.0,
        dof=max(dof, 1),
        is_fitted=dof > 0,
    )
    return replace(noise, correlation=_adjacent_correlation(noise, ratios))


def _independent_repeats(ratios: Mapping[Pair, Ratios]) -> int:
    """Count repeats by configuration and scale, since a launch can favour all its cells alike."""
    launches: dict[tuple[Scale, Config], set[int]] = defaultdict(set)
    for (cell, config), by_launch in ratios.items():
        launches[cell.scale, config].update(by_launch if len(by_launch) > 1 else ())
    return sum(len(each) - 1 for each in launches.values() if each)


@cache
def _spread_factors(dof: float) -> Array:
    """The true spread over its estimate, at the quantiles of `_NODES`."""
    factors: Array = np.sqrt(dof / scipy.special.chdtri(dof, scipy.special.ndtr(_NODES)))
    return factors


def _differences(cells: Sequence[Ratios]) -> Array:
    """Differences between a pair's launches, in which its true gain cancels.

    They span half of its launches, since a slow drift hardly shows between successive ones.
    """
    differences = []
    for cell in cells:
        values, half = list(cell.values()), (len(cell) + 1) // 2
        values[::2], values[1::2] = values[:half], values[half:]
        differences += [b - a for a, b in pairwise(values)]
    return np.array(differences)


def _widening(tail_dof: float | Array) -> float | Array:
    """About how much wider the difference of two t's is than one: 2 for Cauchy, √2 for normal."""
    return math.sqrt(2) * (1 + 0.4 / tail_dof)


def _log_likelihoods(ratios: Mapping[Pair, Ratios]) -> Array:
    """A row for each of `_SPREADS`, and a column for each of `_TAIL_DOFS`."""
    differences = _differences(list(ratios.values()))
    widths = _SPREADS[:, None] * _widening(_TAIL_DOFS)
    constant = -np.log(widths) - np.log(_TAIL_DOFS) / 2 - scipy.special.betaln(0.5, _TAIL_DOFS / 2)
    misfit = np.log1p((differences[:, None, None] / widths) ** 2 / _TAIL_DOFS).sum(axis=0)
    result: Array = len(differences) * constant - (_TAIL_DOFS + 1) / 2 * misfit
    return result * (_independent_repeats(ratios) / max(len(differences), 1))


def _adjacent_correlation(noise: Noise, ratios: Mapping[Pair, Ratios]) -> float:
    """Estimate how adjacent sizes move together. One standard error is added, for safety."""
    moves = [
        (first[later] - first[earlier], second[later] - second[earlier])
        for a, b in pairwise(sorted(ratios, key=lambda pair: (str(pair[1]), pair[0])))
        if (a[0].series, a[1]) == (b[0].series, b[1])
        for first, second in [(ratios[a], ratios[b])]
        for earlier, later in pairwise(sorted(first.keys() & second.keys()))
    ]
    if not moves:
        return 1.0
    scores = noise.scores(np.array(moves) / noise.spread / _widening(noise.tail_dof))
    seen = 2 * scores.prod(axis=1).sum() / ((scores**2).sum() or 1)
    return float(np.clip(seen + 1 / math.sqrt(min(len(moves), noise.dof)), 0, 1))
