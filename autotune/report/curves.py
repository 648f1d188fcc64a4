"""A run's line plots: over message size, over scale, and over the time spent tuning."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from autotune.core.bandwidth import bus_gbs
from autotune.core.cell import Cell
from autotune.evidence.cell_results import Basis, CellResult
from autotune.report.grid import Grid, GridRow
from autotune.report.plot import (
    Axis,
    Drawing,
    Line,
    Pen,
    Point,
    flow,
    linear_axis,
    pen_key,
    plot,
    size_axis,
    stack,
    time_axis,
)
from autotune.report.swatch import MUTED, UNCONFIRMED_INK
from autotune.report.verdict import overall_speedup
from autotune.report.view.summary import Summary

_BANDWIDTH_TITLE = "bus bandwidth, GB/s"
DEFAULT = Pen(name="default", colour=MUTED)
TUNED = Pen(name="tuned", colour="#1469c0")
UNCONFIRMED = Pen(
    name="best labelled configuration, unconfirmed", colour=UNCONFIRMED_INK, is_dashed=True
)
_MOST_SCALE_TICKS = 6
_MINUTES_FROM_S = 600
_TIMELINE_SIZE = (720, 240)
_LOG_BAND = "The default's line is the median of the logs, and its band holds them all."
_LAUNCH_BAND = "The default's band holds the middle half of the calls of every launch."


def curves(summary: Summary, row: GridRow, first_tile: int = 0) -> tuple[Drawing, Drawing] | None:
    """One scale's latency plot and bandwidth plot, if it has any time."""
    shown = {index: r for index, r in enumerate(row.results, first_tile) if r.tuned_us}
    if not shown:
        return None
    placed = [(result.cell.bytes, result) for result in shown.values()]
    tiles = [(result.cell.bytes, index) for index, result in shown.items()]
    sizes = size_axis([size for size, _ in placed])
    times, rates = lines(placed, lambda _, time_us: time_us), lines(placed, bus_gbs)
    latency = time_axis(_extent(times), "latency")
    bandwidth = linear_axis(max(_extent(rates)), _BANDWIDTH_TITLE)
    return (
        plot(sizes, latency, times, stamp=_stamp(summary), tiles=tiles),
        plot(sizes, bandwidth, rates, stamp=_stamp(summary), tiles=tiles),
    )


def _stamp(summary: Summary) -> str:
    return "" if summary.basis is Basis.MEASURED else summary.basis.value


def lines(
    placed: Sequence[tuple[float, CellResult]], value: Callable[[Cell, float], float]
) -> list[Line]:
    """Give the tuned line of cells placed along x, then the default's, which may cover it."""

    def point(x: float, cell: Cell, time_us: float, band_us: Sequence[float] | None) -> Point:
        ends = sorted(value(cell, end_us) for end_us in band_us or ())
        return Point(x, value(cell, time_us), (ends[0], ends[1]) if ends else None)

    default, tuned = [], []
    for x, result in placed:
        if result.default_us:
            default.append(point(x, result.cell, result.default_us, result.default_band_us))
        if result.is_changed and result.tuned_us:
            tuned.append(point(x, result.cell, result.tuned_us, _tuned_band_us(result)))
        elif result.default_us:
            tuned.append(default[-1]._replace(band=None, has_dot=False))
    pen = UNCONFIRMED if any(result.rival for _, result in placed) else TUNED
    both = ((pen, tuned), (DEFAULT, default))
    return [(pen, points) for pen, points in both if any(point.has_dot for point in points)]


def _extent(drawn: Sequence[Line]) -> list[float]:
    """What an axis must hold. The widest bands are cut off rather than flatten the curves."""
    return [
        min(max(value, point.y / 1.5), point.y * 1.5)
        for _, points in drawn
        for point in points
        for value in (point.y, *(point.band or ()))
    ]


def curve_key(summary: Summary) -> list[Drawing]:
    key = [pen_key(DEFAULT, any(result.default_band_us for result in summary.cells))]
    if _has_tuned_line(summary):
        key.append(pen_key(TUNED))
    if any(result.rival for result in summary.cells):
        key.append(pen_key(UNCONFIRMED, has_band=False))
    return key


def band_note(summary: Summary) -> str:
    notes = []
    if any(result.default_band_us for result in summary.cells):
        notes.append(_LOG_BAND if summary.kind == "import" else _LAUNCH_BAND)
    if _has_tuned_line(summary):
        notes.append("The tuned band is the speedup's 95% interval.")
    return " ".join(notes)


def _has_tuned_line(summary: Summary) -> bool:
    return any(result.gain and result.is_changed for result in summary.cells)


def _tuned_band_us(result: CellResult) -> tuple[float, float] | None:
    gain, default_us = result.gain, result.default_us
    if gain is None or default_us is None or gain.low <= 0:
        return None
    return default_us / gain.high, default_us / gain.low


class Scaling(NamedTuple):
    """One size of one collective, from the smallest scale to the largest."""

    size: str
    results: Sequence[CellResult]
    tiles: Sequence[int]


def scaling(grid: Grid) -> Scaling | None:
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
    found = Scaling(grid.columns[column], [results[index] for index in tiles], tiles)
    return found if len(tiles) > 1 else None


def scaling_plot(summary: Summary, found: Scaling) -> Drawing:
    ranks = [result.cell.ranks for result in found.results]
    nodes = [result.cell.nodes for result in found.results]
    names = [f"{r}/{n}" for r, n in zip(ranks, nodes, strict=True)]
    by_ranks = len(set(ranks)) == len(ranks)
    ticks = list(enumerate(map(str, ranks) if by_ranks else names))
    scales = Axis(low=0, high=len(ticks) - 1, ticks=ticks[:: -(-len(ticks) // _MOST_SCALE_TICKS)])
    rates = lines(list(enumerate(found.results)), bus_gbs)
    title = f"{_BANDWIDTH_TITLE}, by ranks{'' if by_ranks else '/nodes'}"
    bandwidth, tiles = linear_axis(max(_extent(rates)), title), list(enumerate(found.tiles))
    return plot(scales, bandwidth, rates, stamp=_stamp(summary), tiles=tiles)


def timeline_chart(summary: Summary) -> Drawing:
    """The search's dashed line, and a point for what fresh launches then confirmed."""
    cost, last = summary.profile.cost, summary.timeline[-1]
    end_s = max(cost.measured_s if cost else 0, last.at_s)
    unit, unit_s = ("minutes", 60) if end_s >= _MINUTES_FROM_S else ("seconds", 1)
    steps = [
        Point(after.at_s / unit_s, speedup, has_dot=False)
        for before, after in pairwise([summary.timeline[0], *summary.timeline])
        for speedup in (before.speedup, after.speedup)
    ]
    search = Pen(name=f"search: {last.speedup:.2f}x, unconfirmed", colour=MUTED, is_dashed=True)
    lines: list[Line] = [(search, steps)]
    if cost:
        confirmed = overall_speedup(summary)
        pen = Pen(name=f"confirmed: {confirmed:.2f}x", colour=TUNED.colour)
        lines.append((pen, [Point(end_s / unit_s, confirmed)]))
    speedups = [point.y for _, points in lines for point in points]
    simulated = "simulated " if summary.basis is Basis.REPLAYED else ""
    title = f"speedup over all cells, by {simulated}{unit} spent"
    y = linear_axis(max(1.05, *speedups), title, low=min(speedups))
    x = linear_axis(end := end_s / unit_s)
    x = replace(x, high=end, ticks=[tick for tick in x.ticks if tick[0] <= end])
    chart = plot(x, y, lines, size=_TIMELINE_SIZE, stamp=_stamp(summary))
    key = flow([pen_key(pen, has_band=False) for pen, _ in lines], _TIMELINE_SIZE[0], (24, 4))
    return stack([key, chart], 12)
