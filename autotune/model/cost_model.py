"""A Gaussian process for a configuration's time relative to the default's."""

import statistics
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from scipy import linalg
from sklearn.gaussian_process import GaussianProcessRegressor

from autotune.core.cell import Cell
from autotune.core.config import Config
from autotune.core.grouping import grouped
from autotune.core.measurement import Pair
from autotune.core.measurement_set import Comparisons, PairedRatio
from autotune.model.kernel import Array, config_terms, distinct_cells, features, learn_kernel
from autotune.model.outliers import RepeatNoise
from autotune.model.prior_mean import PriorMean
from autotune.model.theory import Theory

T = TypeVar("T")
# Exact inference is cubic, so a large run is fitted in parts, each on the nearest measurements.
_MOST_TRAINING = 1200
_MOST_PREDICTED = 1500
# Further, in doublings, than any two cells of one collective.
_OTHER_COLLECTIVE = 1000
_LEARNING_BLOCK, _LEARNING_BLOCKS = 220, 3
_FIRST_NOISE = 0.03**2
_ENOUGH_CONTROLS = 6
# How far another run's ratio may be from this one's.
_EARLIER_VARIANCE = 0.1**2
# Nobody needs to know whether a loser is 10 or 100 times slower, and such values would swamp
# the rest. Log ratios beyond these are compressed.
_SLOW_SCALE, _FAST_SCALE = 0.3, 1.0


def compress(log_ratio: Array) -> Array:
    scale = np.where(log_ratio > 0, _SLOW_SCALE, _FAST_SCALE)
    result: Array = scale * np.arcsinh(log_ratio / scale)
    return result


def expand(value: Array) -> Array:
    scale = np.where(value > 0, _SLOW_SCALE, _FAST_SCALE)
    result: Array = np.clip(scale * np.sinh(value / scale), -10, 10)
    return result


class Posterior:
    """The posterior distribution of some pairs, on the compressed scale."""

    def __init__(self, process: GaussianProcessRegressor, rows: Array, prior_mean: Array) -> None:
        self._kernel, self._rows = process.kernel, rows
        self.mean: Array = prior_mean
        self._explained: Array = np.zeros((0, len(rows)))
        if hasattr(process, "X_train_"):
            across = self._kernel(process.X_train_, rows)
            self.mean = prior_mean + process.alpha_ @ across
            self._explained = linalg.solve_triangular(
                process.L_, across, lower=True, check_finite=False
            )
        prior = self._kernel.diag(rows)
        self.variance: Array = np.maximum(prior - (self._explained**2).sum(axis=0), 1e-8)

    def covariance(self, chosen: Sequence[int]) -> Array:
        rows, explained = self._rows[chosen], self._explained[:, chosen]
        result: Array = self._kernel(rows, rows) - explained.T @ explained
        return result


class Prediction(NamedTuple):
    """Log time over the default's, with a 95% interval."""

    log_ratio: float
    low: float
    high: float


class CostModel:
    def __init__(
        self,
        comparisons: Comparisons,
        configs: Iterable[Config],
        earlier: Sequence[PairedRatio] = (),
    ) -> None:
        """`configs` are all that will be asked about. `earlier` come from another run."""
        seen = [*comparisons.candidates, *earlier]
        known = sorted({*configs, *(comparison.config for comparison in seen)}, key=str)
        self._numbers = {config: number for number, config in enumerate(known)}
        self._cells = [comparison.cell for comparison in seen]
        is_earlier = np.arange(len(seen)) >= len(comparisons.candidates)
        self._repeats = RepeatNoise(comparisons)
        noise = _noise_of(comparisons)
        self._extra_noise = np.array(
            [*self._repeats.outlier_variances, *[_EARLIER_VARIANCE] * len(earlier)]
        ) + [self._scale_variance(cell, noise) for cell in self._cells]
        self._rows = np.array(
            [
                features(cell, self._numbers[config], -launch - 1 if old else launch)
                for (cell, config, launch, _), old in zip(seen, is_earlier, strict=True)
            ]
        )
        self._prior = PriorMean(Theory(comparisons, known), seen)
        log_ratios = np.array([comparison.log_ratio for comparison in seen])
        self._targets = compress(log_ratios) - compress(self._prior.fitted)
        blocks = [
            (self._rows[block], self._targets[block], self._extra_noise[block])
            for block in self._learning_blocks()
        ]
        self.kernel = learn_kernel(blocks, config_terms(known), noise)

    def _scale_variance(self, cell: Cell, usual: float) -> float:
        """What a ratio at a noisy scale has beyond the usual variance of its two times."""
        return 2 * max(self._repeats.variances.get(cell.scale, 0.0) - usual, 1e-8)

    def noise_variance(self, cell: Cell) -> float:
        """The variance of a ratio that is yet to be measured."""
        return 2 * self.kernel.noise + self._scale_variance(cell, self.kernel.noise)

    def _learning_blocks(self) -> list[list[int]]:
        """Choose a few blocks of adjacent measurements to fit the kernel's weights on."""
        cells = self._cells
        order = sorted(range(len(cells)), key=lambda i: (cells[i].collective, cells[i].bytes))
        if len(order) <= 1.5 * _LEARNING_BLOCK:
            return [order] if order else []
        blocks = _in_parts(order, _LEARNING_BLOCK)
        return blocks[:: -(-len(blocks) // _LEARNING_BLOCKS)]

    def posteriors(self, pairs: Sequence[Pair]) -> Iterator[tuple[list[Pair], Posterior]]:
        """Split the pairs into parts that keep each cell whole, and give each its posterior."""
        by_cell = grouped(pairs, lambda pair: pair[0])
        for cells in self._parts(sorted(by_cell), len(pairs)):
            part = [pair for cell in cells for pair in by_cell[cell]]
            rows = np.array([features(cell, self._numbers[config]) for cell, config in part])
            yield part, Posterior(self._process_near(rows), rows, compress(self._prior.at(part)))

    def _parts(self, cells: list[Cell], pairs: int) -> list[list[Cell]]:
        if not cells or (pairs <= _MOST_PREDICTED and len(self._rows) <= _MOST_TRAINING):
            return [cells] if cells else []
        per_part = max(
            int(
                len(cells)
                * min(_MOST_PREDICTED / pairs, 0.7 * _MOST_TRAINING / max(len(self._rows), 1))
            ),
            1,
        )
        by_collective = grouped(cells, lambda cell: cell.collective)
        return [part for group in by_collective.values() for part in _in_parts(group, per_part)]

    @cached_property
    def _distinct(self) -> tuple[Array, NDArray[np.intp]]:
        return distinct_cells(self._rows)

    def _process_near(self, rows: Array) -> GaussianProcessRegressor:
        if not len(self._rows):
            return GaussianProcessRegressor(self.kernel)
        seen, index = self._distinct
        apart = np.abs(seen[:, None] - distinct_cells(rows)[0])
        collective, size, nodes, ranks = np.moveaxis(apart, -1, 0)
        by_cell = np.where(collective > 0, _OTHER_COLLECTIVE, size) + nodes + ranks
        distance = by_cell.min(axis=1)[index]
        # Other collectives say little, so they only fill up what is small anyway.
        own = int((distance < _OTHER_COLLECTIVE).sum())
        count = min(max(own, len(rows)), _MOST_TRAINING)
        nearest = np.argsort(distance, kind="stable")[:count]
        process = GaussianProcessRegressor(
            self.kernel, alpha=self._extra_noise[nearest], optimizer=None
        )
        return process.fit(self._rows[nearest], self._targets[nearest])

    def predict(self, pairs: Sequence[Pair]) -> dict[Pair, Prediction]:
        predictions: dict[Pair, Prediction] = {}
        for part, posterior in self.posteriors(pairs):
            half_width = 1.96 * np.sqrt(posterior.variance)
            bounds = (expand(posterior.mean + side * half_width).tolist() for side in (0, -1, 1))
            predictions |= dict(zip(part, map(Prediction, *bounds), strict=True))
        return predictions


def _noise_of(comparisons: Comparisons) -> float:
    """The variance of one measurement's log time, by the controls if there are enough."""
    if len(comparisons.controls) < _ENOUGH_CONTROLS:
        return _FIRST_NOISE
    spread = 1.4826 * statistics.median(abs(control.log_ratio) for control in comparisons.controls)
    # Controls miss what differs between launches, so they can only raise the guess.
    return max(spread**2 / 2, _FIRST_NOISE)


def _in_parts(items: list[T], most: int) -> list[list[T]]:
    count = -(-len(items) // most)
    return [items[len(items) * n // count : len(items) * (n + 1) // count] for n in range(count)]
