"""Carry a value that is known in some cells over to other sizes and scales."""

from collections.abc import Mapping, Sequence

import numpy as np

from autotune.core.cell import Cell
from autotune.core.grouping import grouped
from autotune.model.kernel import Array


class Curves:
    """Straight between the sizes of a scale, and weighted by nearness between scales."""

    def __init__(self, values: Mapping[Cell, float]) -> None:
        self._curves: dict[str, list[tuple[Array, Array]]] = {}
        for (collective, *_), cells in grouped(sorted(values), lambda cell: cell.series).items():
            curve = _doublings(cells), np.array([values[cell] for cell in cells])
            self._curves.setdefault(collective, []).append(curve)

    def at(self, cells: Sequence[Cell]) -> Array:
        """NaN in a collective of which nothing is known."""
        found = np.full(len(cells), np.nan)
        for collective, own in grouped(range(len(cells)), lambda n: cells[n].collective).items():
            if curves := self._curves.get(collective):
                asked = _doublings([cells[n] for n in own])
                values = [np.interp(asked[:, 0], known[:, 0], value) for known, value in curves]
                apart = np.array([abs(asked - known[0])[:, 1:].sum(axis=1) for known, _ in curves])
                found[own] = np.average(values, axis=0, weights=(apart + 1e-6) ** -2)
        return found


def _doublings(cells: Sequence[Cell]) -> Array:
    return np.log2(np.array([(c.bytes, c.nodes, c.ranks) for c in cells], dtype=np.float64))
