"""The default's latency, peak bandwidth and tails, for runs that compare nothing."""

from typing import NamedTuple

from autotune.core.bandwidth import bus_gbs
from autotune.core.cell import Cell
from autotune.core.grouping import grouped
from autotune.evidence.cell_results import CellResult
from autotune.health.diagnosis.tails import Tail
from autotune.report.grid import collective_order
from autotune.report.view.summary import Summary


class CurveEnds(NamedTuple):
    """The two ends of one collective's curve at one scale."""

    smallest: Cell
    latency_us: float
    peak: Cell
    peak_gbs: float


def curve_ends(summary: Summary) -> list[CurveEnds]:
    series = grouped((r for r in summary.cells if r.default_us), lambda r: r.cell.series)
    order = sorted(series, key=lambda key: (collective_order(key[0]), key))
    return [_ends(series[key]) for key in order]


def longest_tails(summary: Summary) -> list[tuple[Cell, Tail, float]]:
    """For each collective, the cell with the highest P95 over P50, and that ratio."""
    ratios = [
        (c, t, t.p95_us / t.p50_us) for c, t in summary.tails.items() if t.p95_us and t.p50_us
    ]
    longest = {entry[0].collective: entry for entry in sorted(ratios, key=lambda entry: entry[2])}
    return [longest[name] for name in sorted(longest, key=collective_order)]


def _ends(results: list[CellResult]) -> CurveEnds:
    times_us = {result.cell: result.default_us for result in results if result.default_us}
    # An empty call often returns without sending anything.
    smallest = min(times_us, key=lambda cell: (not cell.bytes, cell.bytes))
    peak_gbs, peak = max((bus_gbs(cell, time_us), cell) for cell, time_us in times_us.items())
    return CurveEnds(smallest, times_us[smallest], peak, peak_gbs)
