"""The scales of a range: which of them can stand in for each other, and which to measure."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import Enum, auto

from autotune.core.cell import Cell, Scale

# The smallest scale of a kind is a rung of its own if it is this far below the one before.
_LAST_STEP = 1.4


class CountKind(Enum):
    """Many algorithms take extra steps unless the count is even, or a power of two."""

    POWER_OF_TWO = auto()
    ODD = auto()
    EVEN = auto()


@dataclass(frozen=True)
class Line:
    """Ascending scales with the same nodes, or with the same ranks on each node."""

    scales: tuple[Scale, ...]

    def count(self, scale: Scale) -> int:
        """The number that varies along the line."""
        return scale.ranks if self.scales[0].nodes == self.scales[-1].nodes else scale.nodes

    def kind(self, scale: Scale) -> CountKind:
        count = self.count(scale)
        if count.bit_count() == 1:
            return CountKind.POWER_OF_TWO
        return CountKind.ODD if count % 2 else CountKind.EVEN

    def rungs(self, kind: CountKind) -> list[Scale]:
        """Scales of one kind, from the largest down to the smallest, about a factor of 2 apart."""
        alike = [scale for scale in reversed(self.scales) if self.kind(scale) is kind]
        rungs = alike[:1]
        for scale in alike[1:]:
            if rungs[-1].ranks >= scale.ranks * (_LAST_STEP if scale == alike[-1] else 2):
                rungs.append(scale)
        return rungs


def lines_of(scales: Iterable[Scale]) -> list[Line]:
    """Split scales into lines, the longest first. One node says nothing of a network."""

    def keys(scale: Scale) -> list[tuple[str, float]]:
        by_nodes, by_share = ("nodes", scale.nodes), ("per node", scale.ranks / scale.nodes)
        return [by_nodes] if scale.nodes == 1 else [by_nodes, by_share]

    left, lines = sorted(set(scales)), []
    while left:
        ((key, _),) = Counter(key for scale in left for key in keys(scale)).most_common(1)
        lines.append(Line(tuple(scale for scale in left if key in keys(scale))))
        left = [scale for scale in left if key not in keys(scale)]
    return lines


def first_scales(scales: Iterable[Scale]) -> set[Scale]:
    """The scales that a range is measured at first: each line's ends and its powers of two."""
    return {
        scale
        for line in lines_of(scales)
        for scale in (line.scales[0], line.scales[-1], *line.rungs(CountKind.POWER_OF_TWO))
    }


def first_cells(cells: Collection[Cell], is_range: bool) -> list[Cell]:
    """The cells that a run begins with: of a range those at its first scales, or else all."""
    scales = {cell.scale for cell in cells}
    first = first_scales(scales) if is_range else scales
    return [cell for cell in cells if cell.scale in first]
