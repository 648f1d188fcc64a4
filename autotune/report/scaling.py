"""How much of its bus bandwidth a collective keeps as the job grows."""

from collections.abc import Sequence
from dataclasses import dataclass

from autotune.core.bandwidth import bus_gbs
from autotune.evidence.cell_results import CellResult
from autotune.report.curves import BANDWIDTH_TITLE, extent, lines, stamp
from autotune.report.drawing import Drawing
from autotune.report.grid import Grid
from autotune.report.plot import Axis, linear_axis, plot
from autotune.report.view.summary import Summary

_MOST_TICKS = 6


@dataclass(frozen=True, kw_only=True)
class ScalingSeries:
    """One size of one collective, from the smallest scale to the largest."""

    size: str
    results: Sequence[CellResult]
    tiles: Sequence[int]

    def default_gbs(self, index: int) -> float:
        return bus_gbs(self.results[index].cell, self.results[index].default_us or 1)

    def tuned_gbs(self, index: int) -> float:
        return bus_gbs(self.results[index].cell, self.results[index].tuned_us or 1)


def scaling(grid: Grid) -> ScalingSeries | None:
    """Pick the largest of the sizes that the most scales have a time for."""
    results, columns = grid.results, len(grid.columns)

    def has_rate(result: CellResult) -> bool:
        return bool(result.default_us and bus_gbs(result.cell, result.default_us))

    by_column = [
        [index for index in range(column, len(results), columns) if has_rate(results[index])]
        for column in range(columns)
    ]
    column = max(range(columns), key=lambda column: (len(by_column[column]), column))
    tiles = by_column[column]
    if len(tiles) < 2:
        return None
    return ScalingSeries(
        size=grid.columns[column], results=[results[i] for i in tiles], tiles=tiles
    )


def scaling_plot(summary: Summary, found: ScalingSeries) -> Drawing:
    ranks = [result.cell.ranks for result in found.results]
    nodes = [result.cell.nodes for result in found.results]
    names = [f"{r}/{n}" for r, n in zip(ranks, nodes, strict=True)]
    by_ranks = len(set(ranks)) == len(ranks)
    ticks = list(enumerate(map(str, ranks) if by_ranks else names))
    scales = Axis(low=0, high=len(ticks) - 1, ticks=ticks[:: -(-len(ticks) // _MOST_TICKS)])
    rates = lines(list(enumerate(found.results)), bus_gbs)
    title = f"{BANDWIDTH_TITLE}, by ranks{'' if by_ranks else '/nodes'}"
    tiles = list(enumerate(found.tiles))
    return plot(
        scales, linear_axis(max(extent(rates)), title), rates, stamp=stamp(summary), tiles=tiles
    )
