"""The default's own figures: what a run has to say when nothing was compared."""

from collections import defaultdict
from dataclasses import dataclass

from autotune.core.bandwidth import bus_gbs
from autotune.core.cell import Cell
from autotune.health.diagnosis.tails import Tail
from autotune.report.grid import collective_order
from autotune.report.view.summary import Summary


@dataclass(frozen=True, kw_only=True)
class Reach:
    """The two ends of one collective's curve at one scale."""

    smallest: Cell
    latency_us: float
    peak: Cell
    peak_gbs: float


def reaches(summary: Summary) -> list[Reach]:
    series: dict[tuple[str, int, int], dict[Cell, float]] = defaultdict(dict)
    for result in summary.cells:
        if result.default_us:
            series[result.cell.series][result.cell] = result.default_us
    order = sorted(series, key=lambda key: (collective_order(key[0]), key))
    return [_reach(series[key]) for key in order]


def longest_tails(summary: Summary) -> list[tuple[Cell, Tail, float]]:
    """For each collective, the cell with the highest P95 over P50, and that ratio."""
    longest: dict[str, tuple[Cell, Tail, float]] = {}
    for cell, tail in summary.tails.items():
        if tail.p95_us and tail.p50_us:
            entry = (cell, tail, tail.p95_us / tail.p50_us)
            longest[cell.collective] = max(
                entry, longest.get(cell.collective, entry), key=lambda found: found[2]
            )
    return [longest[name] for name in sorted(longest, key=collective_order)]


def _reach(times_us: dict[Cell, float]) -> Reach:
    # An empty call often returns without sending anything.
    smallest = min(times_us, key=lambda cell: (not cell.bytes, cell.bytes))
    peak_gbs, peak = max((bus_gbs(cell, time_us), cell) for cell, time_us in times_us.items())
    return Reach(smallest=smallest, latency_us=times_us[smallest], peak=peak, peak_gbs=peak_gbs)
