"""What the measured scales on both sides say of a scale that was not measured."""

import math
import statistics
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from functools import cache

from autotune.core.cell import Cell, Scale
from autotune.core.config import Config
from autotune.core.grouping import grouped
from autotune.core.ladder import Line
from autotune.core.measurement import Pair
from autotune.core.measurement_set import Comparisons
from autotune.runs.state import Gap

# A scale says nothing of one that is over this factor away, nor a size of one over that.
_FURTHEST_SCALE, _FURTHEST_SIZE = 4, 2
# Sizes within this factor are one size, rounded to the blocks of different scales.
SAME_SIZE = 1.15


def gaps_of(line: Line, measured: Sequence[Cell]) -> list[Gap]:
    """Group a line's other scales by their kind of count and their witnesses.

    The witnesses on each side are the nearest measured scale, and then the nearest of that kind.
    """
    cells = grouped(measured, lambda cell: cell.scale)
    known = [scale for scale in line.scales if scale in cells]

    def side(scale: Scale, nearest_first: Iterable[Scale]) -> tuple[Scale, ...]:
        near = [s for s in nearest_first if scale.distance(s) <= math.log(_FURTHEST_SCALE)]
        alike = [s for s in near if line.kind(s) is line.kind(scale)]
        return tuple(dict.fromkeys(near[:1] + alike[:1]))

    def sides(scale: Scale) -> tuple[tuple[Scale, ...], tuple[Scale, ...]]:
        place = bisect_left(known, scale)
        return side(scale, reversed(known[:place])), side(scale, known[place:])

    others = (scale for scale in line.scales if scale not in cells)
    return [
        Gap(
            scales=scales,
            below=below,
            above=above,
            sizes=_sizes(cells[below[0]] + cells[above[0]]),
        )
        for (_, below, above), scales in grouped(
            others, lambda s: (line.kind(s), *sides(s))
        ).items()
        if below and above
    ]


def _sizes(cells: Iterable[Cell]) -> dict[str, list[int]]:
    sizes: dict[str, list[int]] = defaultdict(list)
    for cell in sorted(cells, key=lambda cell: -cell.bytes):
        own = sizes[cell.collective]
        if not own or cell.bytes * SAME_SIZE < own[-1]:
            own.append(cell.bytes)
    return {collective: own[::-1] for collective, own in sorted(sizes.items())}


class Witnesses:
    """Gains at measured scales. A bridge needs one of the `winners`, and none of the `refuted`."""

    def __init__(
        self,
        cells: Iterable[Cell],
        comparisons: Comparisons,
        winners: Container[Pair],
        refuted: Container[Pair] = (),
    ) -> None:
        self._cells = grouped(cells, lambda cell: cell.series)
        self._log_gains: dict[Cell, dict[Config, float]] = defaultdict(dict)
        for (cell, config), own in grouped(comparisons.candidates, lambda c: c[:2]).items():
            self._log_gains[cell][config] = -statistics.median_high(c.log_ratio for c in own)
        self._winners, self._refuted = winners, refuted
        self._nearest = cache(self._nearest_cell)

    def supported(self, gap: Gap, cell: Cell, margin: float) -> dict[Config, float]:
        """The configurations that gain on both sides and win on one, with their gains.

        The sides are read at the same size, and at the same size for each rank. So a threshold
        that follows the size for each rank moves with the scale.
        """
        found: dict[Config, float] = {}
        for is_per_rank in (False, True):
            sides = [
                [
                    near
                    for scale in side
                    if (size := cell.bytes * (scale.ranks / cell.ranks if is_per_rank else 1))
                    if (near := self._nearest(cell.collective, scale, size))
                ]
                for side in (gap.below, gap.above)
            ]
            for config in dict.fromkeys(c for near in sides[0] for c in self._log_gains[near]):
                if gain := self._interpolated(cell.scale, config, sides, math.log1p(margin)):
                    found[config] = max(gain, found.get(config, gain))
        return found

    def _interpolated(
        self, scale: Scale, config: Config, sides: Sequence[Sequence[Cell]], least: float
    ) -> float | None:
        """The gain between the sides, where the nearer witnesses count for more."""
        seen = [
            {c: self._log_gains[c][config] for c in side if config in self._log_gains[c]}
            for side in sides
        ]
        if not all(max(side.values(), default=0) >= least for side in seen):
            return None
        gains = seen[0] | seen[1]
        pairs = [(cell, config) for cell in gains]
        if any(p in self._refuted for p in pairs) or not any(p in self._winners for p in pairs):
            return None
        # The last of each side is the one of this scale's kind, if there is one.
        alike = [[*side][-1] for side in seen]
        weights = [1 / scale.distance(cell.scale) for cell in alike]
        return max(statistics.fmean((gains[cell] for cell in alike), weights), 1e-3)

    def _nearest_cell(self, collective: str, scale: Scale, size: float) -> Cell | None:
        cells = self._cells.get((collective, scale.nodes, scale.ranks), ())
        near = (c for c in cells if 1 / _FURTHEST_SIZE <= c.bytes / size <= _FURTHEST_SIZE)
        return min(near, key=lambda cell: abs(math.log(cell.bytes / size)), default=None)
