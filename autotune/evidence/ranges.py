"""From choices at measured sizes to rules over ranges of sizes."""

import math
from bisect import bisect_left
from collections.abc import Container, Iterable, Mapping, Sequence

from autotune.core.cell import Cell
from autotune.core.config import Config
from autotune.core.gain import Gain
from autotune.core.grouping import grouped
from autotune.profile.model import Rule

# A rule reaches no further than this factor past a measured size,
_REACH = 2
# and joins two measured sizes only if they are within this factor.
_WIDEST_GAP = 16


class SizeGrid:
    """The sizes of a run, by collective and scale, and those at which a rule must stop."""

    def __init__(
        self,
        cells: Iterable[Cell],
        cut_below: Container[Cell] = (),
        cut_above: Container[Cell] = (),
    ) -> None:
        self._cut_below, self._cut_above = cut_below, cut_above
        self.series = grouped(sorted(set(cells)), lambda cell: cell.series)

    def runs(self, choices: Mapping[Cell, Config]) -> list[list[Cell]]:
        """Stretches of neighbouring sizes that have the same choice."""
        runs: list[list[Cell]] = []
        for cells in self.series.values():
            for before, cell in zip([None, *cells], cells, strict=False):
                if cell not in choices:
                    continue
                if (
                    before
                    and choices.get(before) == choices[cell]
                    and are_neighbours(before, cell)
                    and not (before in self._cut_above or cell in self._cut_below)
                ):
                    runs[-1].append(cell)
                else:
                    runs.append([cell])
        return runs

    def rule(self, run: Sequence[Cell], config: Config, gain: Gain | None = None) -> Rule:
        """Make the rule for some sizes. Each end lies halfway, on a log scale, to the next."""
        first, last = run[0], run[-1]
        cells = self.series[first.series]
        below, above = bisect_left(cells, first) - 1, bisect_left(cells, last) + 1
        start, end = -(-first.bytes // _REACH), last.bytes * _REACH
        if below >= 0:
            start = max(start, _halfway(cells[below], first))
        if above < len(cells):
            end = min(end, _halfway(last, cells[above]))
        return Rule(
            collective=first.collective,
            nodes=first.nodes,
            ranks=first.ranks,
            min_bytes=first.bytes if first in self._cut_below else start,
            max_bytes=last.bytes if last in self._cut_above else end - 1,
            config=config,
            gain=gain,
            measured_bytes=tuple(cell.bytes for cell in run),
        )

    def rules(self, choices: Mapping[Cell, Config]) -> tuple[Rule, ...]:
        return tuple(self.rule(run, choices[run[0]]) for run in self.runs(choices))


def are_neighbours(smaller: Cell, larger: Cell) -> bool:
    return larger.bytes <= smaller.bytes * _WIDEST_GAP


def _halfway(smaller: Cell, larger: Cell) -> int:
    """The first size that belongs to the larger cell."""
    return max(math.isqrt(smaller.bytes * larger.bytes), smaller.bytes + 1)
