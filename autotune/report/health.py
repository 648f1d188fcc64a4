"""The default's latency, peak bandwidth and tails, for runs that compare nothing."""

from collections import defaultdict
from dataclasses import dataclass

from autotune.core.bandwidth import bus_gbs
from autotune.core.cell import Cell
from autotune.health.diagnosis.tails import Tail
from autotune.report.grid import collective_order
from autotune.report.view.summary import Summary


@dataclass(frozen=True, kw_only=True)
class CurveEnds:
    """The two ends of one collective's curve at one scale."""

    smallest: Cell
    latency_us: float
    peak: Cell
    peak_gbs: float


def curve_ends(summary: Summary) -> list[CurveEnds]:
    series: dict[tuple[str, int, int], dict[Cell, float]] = defaultdict(dict)
    for result in summary.cells:
        if result.default_us:
            series[result.cell.series][result.cell] = result.default_us
    order = sorted(series, key=lambda key: (collective_order(key[0]), key))
    return [_ends(series[key]) for key in order]


def longest_tails(summary: Summary) -> list[tuple[Cell, Tail, float]]:
    """For each collective, the cell with the highest P95 over P50, and that ratio."""
    ratios = [
        (c, t, t.p95_us / t.p50_us) for c, t in summary.tails.items() if t.p95_us and t.p50_us
    ]
    longest = {entry[0].collective: entry for entry in sorted(ratios, key=lambda entry: entry[2])}
    return [longest[name] for name in sorted(longest, key=collective_order)]


def _ends(times_us: dict[Cell, float]) -> CurveEnds:
    # An empty call often returns without sending anything.
    smallest = min(times_us, key=lambda cell: (not cell.bytes, cell.bytes))
    peak_gbs, peak = max((bus_gbs(cell, time_us), cell) for cell, time_us in times_us.items())
    return CurveEnds(
        smallest=smallest, latency_us=times_us[smallest], peak=peak, peak_gbs=peak_gbs
    )
