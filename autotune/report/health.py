"""What failed, and the default's latency, peak bandwidth and tails."""

from dataclasses import dataclass
from typing import NamedTuple

from autotune.core.bandwidth import bus_gbs
from autotune.core.cell import Cell
from autotune.core.config import Config
from autotune.core.errors import plural
from autotune.core.grouping import grouped
from autotune.core.measurement import Measurement, Status
from autotune.core.units import format_size
from autotune.evidence.cell_results import CellResult
from autotune.health.diagnosis.tails import Tail
from autotune.report.grid import collective_order
from autotune.report.view.summary import Summary

_WORDS = {Status.WRONG: "wrong results", Status.CRASHED: "crashed", Status.HUNG: "hung"}


class CurveEnds(NamedTuple):
    """The two ends of one collective's curve at one scale."""

    smallest: Cell
    latency_us: float
    peak: Cell
    peak_gbs: float


def curve_ends(summary: Summary) -> list[CurveEnds]:
    timed = (r for r in summary.cells if r.default_us and r.cell.ranks > 1)
    series = grouped(timed, lambda r: r.cell.series)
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


@dataclass(frozen=True)
class Fault:
    what: str
    collective: str
    config: str
    where: str
    details: tuple[str, ...]


def faults(summary: Summary) -> list[Fault]:
    """Group the faults, with wrong results first since a real job would not notice them."""
    ordered = sorted(summary.faults, key=lambda m: (m.status is not Status.WRONG, m.cell))
    groups = grouped(ordered, lambda m: (m.status, m.cell.collective, m.config, m.env))
    kept = Config(summary.profile.env)
    failed = (source for source in summary.sources if source.failure)
    died = [Fault("failed run", s.collective or "", "", s.name, (s.failure,)) for s in failed]
    return [*(_fault(group, kept) for group in groups.values()), *died]


def _fault(group: list[Measurement], kept: Config) -> Fault:
    first = group[0]
    whose = "the profile's" if first.env == kept else "trial"
    under = f" under {whose} launch knobs {first.env.label()}" if first.env else ""
    sizes = sorted({fault.cell.bytes for fault in group})
    scales = {fault.cell.scale for fault in group}
    span = format_size(sizes[0])
    if len(sizes) > 1:
        span = f"{len(sizes)} sizes from {span} to {format_size(sizes[-1])}"
    where = f"{span}, {first.cell.scale if len(scales) == 1 else plural(len(scales), 'scale')}"
    if logs := sorted({fault.source for fault in group if fault.source}):
        where += f", in {logs[0] if len(logs) == 1 else plural(len(logs), 'log')}"
    return Fault(
        what=_WORDS.get(first.status, first.status.value),
        collective=first.cell.collective,
        config=first.config.label() + under,
        where=where,
        details=tuple(dict.fromkeys(fault.detail for fault in group if fault.detail)),
    )
