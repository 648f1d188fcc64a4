"""Latency and bus bandwidth over message size, default against tuned."""

from collections.abc import Callable, Sequence

from autotune.core.bandwidth import bus_gbs
from autotune.core.cell import Cell
from autotune.evidence.cell_results import Basis, CellResult
from autotune.report.drawing import Drawing
from autotune.report.grid import GridRow
from autotune.report.plot import Line, Pen, Point, linear_axis, pen_key, plot, size_axis, time_axis
from autotune.report.swatch import MUTED
from autotune.report.view.summary import Summary

BANDWIDTH_TITLE = "bus bandwidth, GB/s"
DEFAULT = Pen(name="default", colour=MUTED)
TUNED = Pen(name="tuned", colour="#1469c0")
UNCONFIRMED = Pen(
    name="best labelled configuration, unconfirmed", colour="#a4409a", is_dashed=True
)
_LOG_BAND = "The default's line is the median of the logs, and its band holds them all."
_LAUNCH_BAND = "The default's band holds the middle half of the calls of every launch."

Placed = Sequence[tuple[float, CellResult]]
"""Cells, each with its place on the x axis."""


def curves(summary: Summary, row: GridRow, first_tile: int = 0) -> tuple[Drawing, Drawing] | None:
    """One scale's latency plot and bandwidth plot, if it has any time."""
    shown = {index: r for index, r in enumerate(row.results, first_tile) if r.tuned_us}
    if not shown:
        return None
    placed = [(result.cell.bytes, result) for result in shown.values()]
    tiles = [(result.cell.bytes, index) for index, result in shown.items()]
    sizes = size_axis([size for size, _ in placed])
    times, rates = lines(placed, lambda _, time_us: time_us), lines(placed, bus_gbs)
    latency = time_axis(extent(times), "latency")
    bandwidth = linear_axis(max(extent(rates)), BANDWIDTH_TITLE)
    return (
        plot(sizes, latency, times, stamp=stamp(summary), tiles=tiles),
        plot(sizes, bandwidth, rates, stamp=stamp(summary), tiles=tiles),
    )


def stamp(summary: Summary) -> str:
    return "" if summary.basis is Basis.MEASURED else summary.basis.value


def lines(placed: Placed, value: Callable[[Cell, float], float]) -> list[Line]:
    """The tuned line, then the default's, which covers it where nothing changes."""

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


def extent(drawn: Sequence[Line]) -> list[float]:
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
