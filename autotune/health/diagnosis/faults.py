"""Wrong results, and runs that crashed or hung."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from autotune.core.errors import plural
from autotune.core.measurement import Measurement, Status
from autotune.core.units import format_size_range
from autotune.health.diagnosis.wording import first_lines, first_names
from autotune.health.findings import Finding
from autotune.runs.record import Record, Source


def fault_findings(record: Record, measurements: Sequence[Measurement]) -> Iterator[Finding]:
    faults = [m for m in measurements if m.status.is_fault]
    wrong = [m for m in faults if m.status is Status.WRONG]
    broken = [m for m in faults if m.status is not Status.WRONG and not m.source]
    if in_use := [m for m in wrong if not _was_only_tried(m)]:
        yield _finding(
            "wrong_results",
            f"{_collectives(in_use)} gave wrong results. Jobs that run like this get bad data.",
            "Run it again on the same nodes and on others. If it follows the nodes, take them out "
            "of service and check their memory and links; if not, try another library version.",
            in_use,
        )
    if tried := [m for m in wrong if _was_only_tried(m)]:
        yield _finding(
            "wrong_results",
            f"{_collectives(tried)} gave wrong results under settings that the search tried.",
            "No rule uses those settings. Do not set them by hand, and tell the library's makers.",
            tried,
        )
    if failed := [source for source in record.sources if source.failure]:
        yield _failed_logs(failed)
    if in_use := [m for m in broken if not _was_only_tried(m)]:
        yield _finding(
            "failed_run",
            f"{_collectives(in_use)} crashed or hung under the default settings.",
            "Read the launch's output in the run's work folder, then run `autotune doctor`.",
            in_use,
        )
    if tried := [m for m in broken if _was_only_tried(m)]:
        yield _finding(
            "failed_candidates",
            f"{_collectives(tried)} crashed or hung under settings that the search tried.",
            "No rule uses those settings. Do not set them by hand.",
            tried,
        )


def _was_only_tried(m: Measurement) -> bool:
    return bool(m.config or m.env) and not m.source


def _collectives(faults: Sequence[Measurement]) -> str:
    return first_names(m.cell.collective for m in faults)


def _finding(kind: str, message: str, advice: str, faults: Sequence[Measurement]) -> Finding:
    groups: dict[tuple[Any, ...], list[Measurement]] = defaultdict(list)
    for m in faults:
        groups[m.cell.series, m.config, m.env, m.source, m.status].append(m)
    cases = [
        asdict(m.cell)
        | {"config": str(m.config), "status": m.status, "source": m.source, "detail": m.detail}
        for m in faults
    ]
    return Finding(
        kind=kind,
        message=message,
        evidence=first_lines([_line(group) for group in groups.values()]),
        advice=advice,
        is_alarm=kind != "failed_candidates",
        details={"cases": cases},
    )


def _line(group: Sequence[Measurement]) -> str:
    first, sizes = group[0], [m.cell.bytes for m in group]
    under = "".join(f", with {config}" for config in (first.config, first.env) if config)
    return (
        f"{first.cell.collective} of {format_size_range(min(sizes), max(sizes))}, "
        f"{first.cell.scale}{under}{f', in {first.source}' * bool(first.source)}: "
        f"{_one_line(first.detail) or first.status}."
    )


def _failed_logs(failed: Sequence[Source]) -> Finding:
    common = set.intersection(*(set(source.hosts) for source in failed))
    varied = len({frozenset(source.hosts) for source in failed}) > 1
    lead = f"Every failed run includes {first_names(sorted(common))}, so start there. "
    lines = [
        f"{s.name}{f', on {first_names(s.hosts)}' * bool(s.hosts)}: {_one_line(s.failure)}."
        for s in failed
    ]
    return Finding(
        kind="failed_run",
        message=f"{plural(len(failed), 'run')} did not finish: "
        f"{first_names(source.name for source in failed)}.",
        evidence=first_lines(lines),
        advice=lead
        * bool(common and varied)
        + "Run it again with the library's warnings on (NCCL_DEBUG=WARN for NCCL), and read the "
        "hosts' kernel logs and port error counters.",
        details={"cases": [asdict(source) for source in failed]},
    )


def _one_line(text: str) -> str:
    return " ".join(text.split())[:300].rstrip(".")
