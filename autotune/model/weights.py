"""Fit the kernel's weights by maximum a posteriori estimation under a broad prior."""

import numpy as np
from scipy import linalg, optimize

from autotune.model.kernel import (
    CELL_TERMS,
    CONFIG_TERMS,
    Array,
    PairKernel,
    cell_terms,
    config_numbers,
    distinct_cells,
    same_trial,
)

# Before any data, alternatives are taken to lie within about 40% of the default, with that
# spread shared evenly among the terms. Each weight may well be 4 times larger or smaller.
_PRIOR_VARIANCE = 0.4**2
_LOG_SPREAD = 1.5
_NOISE_LOG_SPREAD = 0.5
_STEPS = 20


def learn_kernel(blocks: list[tuple[Array, Array]], configs: Array, noise: float) -> PairKernel:
    """`blocks` are independent sets of features and targets. `noise` is a first guess."""
    shape = len(CONFIG_TERMS), len(CELL_TERMS)
    in_use = sum(bool(term.any()) for term in configs) * len(CELL_TERMS)
    centre = np.log(np.append(np.full(shape, _PRIOR_VARIANCE / in_use), noise))
    spread = np.append(np.full(shape, _LOG_SPREAD), _NOISE_LOG_SPREAD)
    prepared = [_Block(rows, targets, configs) for rows, targets in blocks]

    def loss(standardised: Array) -> tuple[float, Array]:
        values = np.exp(centre + spread * standardised)
        total, gradient = 0.5 * float(standardised @ standardised), standardised.copy()
        for block in prepared:
            block_loss, block_gradient = block.loss(values[:-1].reshape(shape), values[-1])
            total, gradient = total + block_loss, gradient + block_gradient * values * spread
        return total, gradient

    start = np.zeros_like(centre)
    options = {"maxfun": _STEPS, "ftol": 1e-3}
    found = optimize.minimize(
        loss, start, jac=True, bounds=[(-4, 4)] * len(start), options=options
    )
    values = np.exp(centre + spread * found.x)
    return PairKernel(values[:-1].reshape(shape), configs, float(values[-1]))


class _Block:
    def __init__(self, rows: Array, targets: Array, configs: Array) -> None:
        cells, self._index = distinct_cells(rows)
        numbers = config_numbers(rows)
        self._targets = targets
        self._cells = cell_terms(cells, cells)
        self._configs = configs[:, numbers][:, :, numbers]
        self._noise = np.eye(len(rows)) + same_trial(rows)
        self._to_cells = np.eye(len(cells))[self._index]

    def loss(self, weights: Array, noise: float) -> tuple[float, Array]:
        """The negative log likelihood, and its gradient in each weight and in the noise."""
        by_cells = np.tensordot(weights, self._cells, 1)[:, self._index][:, :, self._index]
        factor = linalg.cho_factor(
            np.einsum("gij,gij->ij", by_cells, self._configs) + noise * self._noise
        )
        inverse = linalg.cho_solve(factor, np.eye(len(self._targets)))
        solved = inverse @ self._targets
        pull = 0.5 * (inverse - np.outer(solved, solved))
        per_cells = self._to_cells.T @ (pull * self._configs) @ self._to_cells
        gradients = np.tensordot(per_cells, self._cells, axes=([1, 2], [1, 2]))
        value = 0.5 * self._targets @ solved + np.log(np.diag(factor[0])).sum()
        return float(value), np.append(gradients, (pull * self._noise).sum())
