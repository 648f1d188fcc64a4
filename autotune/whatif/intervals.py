"""Unions and intersections of time intervals, so that overlapping operations count once."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray


class Intervals:
    def __init__(self, spans: Iterable[tuple[float, float]] | NDArray[np.float64]) -> None:
        given = spans if isinstance(spans, np.ndarray) else list(spans)
        pairs = np.asarray(given, dtype=float).reshape(-1, 2)
        pairs = pairs[pairs[:, 1] > pairs[:, 0]]
        pairs = pairs[np.argsort(pairs[:, 0])]
        starts, latest_end = pairs[:, 0], np.maximum.accumulate(pairs[:, 1])
        opens = np.ones(len(pairs), bool)
        opens[1:] = starts[1:] > latest_end[:-1]
        self.spans = np.column_stack([starts[opens], latest_end[np.roll(opens, -1)]])

    @property
    def length(self) -> float:
        return float(np.diff(self.spans).sum())

    def __or__(self, other: "Intervals") -> "Intervals":
        return Intervals(np.concatenate([self.spans, other.spans]))

    def __and__(self, other: "Intervals") -> "Intervals":
        edges = np.concatenate([self.spans, other.spans]).ravel()
        order = np.argsort(edges)
        depth = np.cumsum(np.where(order % 2, -1, 1))
        both = np.flatnonzero(depth == 2)
        return Intervals(np.column_stack([edges[order[both]], edges[order[both + 1]]]))
