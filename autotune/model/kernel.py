"""The covariance between two (cell, configuration) pairs.

It is a weighted sum of products: one kernel over cells, times one kernel over configurations.
Only the weights are learned, from the run's own data.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.gaussian_process.kernels import Kernel

from autotune.core.cell import COLLECTIVES, Cell
from autotune.core.config import Config

Array = NDArray[np.float64]
# A row of features is a cell (four columns), a configuration's number, and a launch.
_CONFIG, _LAUNCH = 4, 5
# Length scales, in doublings, over which behaviour is expected to change.
_SIZE_LENGTH, _LONG_SIZE_LENGTH, _SCALE_LENGTH, _KNOB_LENGTH = 4.0, 8.0, 4.0, 2.0

CELL_TERMS = ("collective", "trend", "size", "block", "series", "across", "cell")
CONFIG_TERMS = ("any", "algorithm", "knobs", "related", "same")


def features(cell: Cell, config_number: int, launch: int = -1) -> tuple[float, ...]:
    logs = (math.log2(value) for value in (cell.bytes, cell.nodes, cell.ranks))
    return (COLLECTIVES.index(cell.collective), *logs, config_number, launch)


def _matern(distance: Array) -> Array:
    scaled = math.sqrt(3) * distance
    result: Array = (1 + scaled) * np.exp(-scaled)
    return result


def cell_terms(a: Array, b: Array) -> Array:
    """A matrix for each of `CELL_TERMS`."""
    collective, size, nodes, ranks = (a[:, None, i] - b[None, :, i] for i in range(4))
    same = collective == 0
    near_scale = np.exp(-(np.abs(nodes) + np.abs(ranks)) / (2 * _SCALE_LENGTH))
    near_size = _matern(np.abs(size) / _SIZE_LENGTH)
    series = same & (nodes == 0) & (ranks == 0)
    return np.stack(
        [
            same,
            same * np.exp(-0.5 * (size / _LONG_SIZE_LENGTH) ** 2),
            same * near_size * near_scale,
            # Latency gives way to bandwidth at a size of each message, not of the whole buffer.
            same * _matern(np.abs(size - ranks) / _SIZE_LENGTH) * near_scale,
            series * np.exp(-np.abs(size) / _SIZE_LENGTH),
            near_size * near_scale,
            series & (size == 0),
        ]
    )


def config_terms(configs: Sequence[Config]) -> Array:
    """A matrix for each of `CONFIG_TERMS`."""
    ones = np.ones((len(configs), len(configs)))
    algorithm = _similarity([config.get("algorithm") for config in configs])
    knobs = sorted({knob for config in configs for knob in config} - {"algorithm"})
    by_knob = [_similarity([config.get(knob) for config in configs]) for knob in knobs]
    same = np.eye(len(configs))
    # Configurations that set no other knob have nothing in common on that account.
    has_knobs = np.array([len(set(config) - {"algorithm"}) > 0 for config in configs])
    shared = np.mean(by_knob, axis=0) * np.outer(has_knobs, has_knobs) if knobs else 0 * ones
    return np.stack([ones, algorithm, shared, algorithm * shared, same])


def _similarity(values: Sequence[int | str | None]) -> Array:
    """Compare names for equality and numbers by ratio. 0 or none is the library's choice."""
    keys = [value or None for value in values]
    codes = np.array([keys.index(key) for key in keys])
    logs = np.array([math.log2(key) if isinstance(key, int) else math.nan for key in keys])
    by_ratio = np.nan_to_num(np.exp(-np.abs(logs[:, None] - logs) / _KNOB_LENGTH))
    return np.where(codes[:, None] == codes, 1.0, by_ratio)


def distinct_cells(rows: Array) -> tuple[Array, NDArray[np.intp]]:
    cells, index = np.unique(rows[:, :_CONFIG], axis=0, return_inverse=True)
    return cells, index.ravel()


def config_numbers(rows: Array) -> NDArray[np.intp]:
    return rows[:, _CONFIG].astype(np.intp)


def same_trial(rows: Array) -> Array:
    """Mark the ratios of one cell and launch, which share their default and its noise."""
    _, trial = np.unique(rows[:, [0, 1, 2, 3, _LAUNCH]], axis=0, return_inverse=True)
    result: Array = (trial.ravel()[:, None] == trial.ravel()).astype(np.float64)
    return result


class PairKernel(Kernel):  # type: ignore[misc]
    """`weights` has a row for each of `CONFIG_TERMS` and a column for each of `CELL_TERMS`."""

    def __init__(self, weights: Array, configs: Array, noise: float) -> None:
        self.weights, self.configs, self.noise = weights, configs, noise

    def __call__(self, X: Array, Y: Array | None = None, eval_gradient: bool = False) -> Any:
        if Y is None:
            return self(X, X) + self.noise * (np.eye(len(X)) + same_trial(X))
        (x_cells, x_index), (y_cells, y_index) = distinct_cells(X), distinct_cells(Y)
        by_cells = np.tensordot(self.weights, cell_terms(x_cells, y_cells), 1)
        x_configs, y_configs = config_numbers(X), config_numbers(Y)
        total = np.zeros((len(X), len(Y)))
        for cells, configs in zip(by_cells, self.configs, strict=True):
            if configs.any():
                total += cells[:, y_index][x_index] * configs[:, y_configs][x_configs]
        return total

    def diag(self, X: Array) -> Array:
        own = np.diagonal(self.configs, axis1=1, axis2=2)[:, config_numbers(X)]
        result: Array = self.weights.sum(axis=1) @ own
        return result

    def is_stationary(self) -> bool:
        return False
