"""Gain against time spent."""

from dataclasses import replace
from itertools import pairwise

from autotune.evidence.cell_results import Basis
from autotune.report.curves import TUNED, stamp
from autotune.report.drawing import Drawing, flow, stack
from autotune.report.plot import Line, Pen, Point, linear_axis, pen_key, plot
from autotune.report.swatch import MUTED
from autotune.report.verdict import overall_speedup
from autotune.report.view.summary import Summary

_MINUTES_FROM_S = 600
_SIZE = (720, 240)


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
    chart = plot(x, y, lines, size=_SIZE, stamp=stamp(summary))
    key = flow([pen_key(pen, has_band=False) for pen, _ in lines], _SIZE[0], (24, 4))
    return stack([key, chart], 12)
