"""The model's prior mean: a robust regression of measured log ratios on those of theory.

A run thus learns how far theory holds on its system, in all and for each algorithm.
"""

from collections.abc import Hashable, Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve

from autotune.core.measurement import Pair
from autotune.core.measurement_set import PairedRatio
from autotune.model.algorithms import algorithm_of
from autotune.model.kernel import Array
from autotune.model.theory import Theory

# The coefficients of 1, of the textbook's ratio, and of the library's ratio less that. Before any
# data, most alternatives lose, theory overstates differences, and both sources count alike.
_PRIOR = (0.1, 0.7, 0.35)
_PRIOR_SPREAD, _ALGORITHM_SPREAD = 0.3, 0.2
# A residual costs its size over the usual one, and a very small one its square.
_USUAL_RESIDUAL, _SMALL_RESIDUAL = 0.5, 0.1
_REWEIGHTINGS = 6


class PriorMean:
    def __init__(self, theory: Theory, seen: Sequence[PairedRatio]) -> None:
        self._theory = theory
        pairs = [(ratio.cell, ratio.config) for ratio in seen]
        log_ratios = np.array([ratio.log_ratio for ratio in seen])
        groups = dict.fromkeys(map(_group, pairs))
        self._columns = {group: number for number, group in enumerate(groups)}
        design = self._design(pairs)
        self._coefficients = prior = np.append(_PRIOR, np.zeros(len(groups)))
        spreads = np.repeat([_PRIOR_SPREAD, _ALGORITHM_SPREAD], [len(_PRIOR), len(groups)])
        for _ in range(_REWEIGHTINGS):
            residuals = np.abs(log_ratios - design @ self._coefficients)
            variances = _USUAL_RESIDUAL * np.maximum(residuals, _SMALL_RESIDUAL)
            weighted = design.T.multiply(1 / variances)
            self._coefficients = prior + spsolve(
                (weighted @ design + sparse.diags(spreads**-2)).tocsc(),
                weighted @ (log_ratios - design @ prior),
            )
        self.fitted: Array = design @ self._coefficients
        """Its value at each ratio that it was fitted to."""

    def at(self, pairs: Sequence[Pair]) -> Array:
        result: Array = self._design(pairs) @ self._coefficients
        return result

    def _design(self, pairs: Sequence[Pair]) -> sparse.csr_matrix:
        """The columns of `_PRIOR`, and the textbook's ratio again in one for each algorithm."""
        textbook = self._theory.textbook_ratios(pairs)
        library = np.nan_to_num(self._theory.library_ratios(pairs) - textbook)
        columns = np.array([self._columns.get(_group(pair), -1) for pair in pairs], dtype=np.intp)
        rows = np.flatnonzero(columns >= 0)
        own = sparse.csr_matrix(
            (textbook[rows], (rows, columns[rows])), shape=(len(pairs), len(self._columns))
        )
        shared = np.column_stack([np.ones(len(pairs)), textbook, library])
        return sparse.hstack([sparse.csr_matrix(shared), own], format="csr")


def _group(pair: Pair) -> Hashable:
    cell, config = pair
    return cell.collective, algorithm_of(cell.collective, config)
