"""Failed measurements, grouped so that one broken algorithm reads as one problem."""

from dataclasses import dataclass

from autotune.core.config import Config
from autotune.core.errors import plural
from autotune.core.grouping import grouped
from autotune.core.measurement import Measurement, Status
from autotune.core.units import format_size
from autotune.report.view.summary import Summary

_WORDS = {Status.WRONG: "wrong results", Status.CRASHED: "crashed", Status.HUNG: "hung"}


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
    under = f" under {whose} launch settings {first.env.label()}" if first.env else ""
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
