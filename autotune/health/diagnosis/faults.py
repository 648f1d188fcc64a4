"""Wrong results, and runs that crashed or hung."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from autotune.core.errors import plural
from autotune.core.grouping import grouped
from autotune.core.measurement import Measurement, Status
from autotune.core.network import NetworkFault
from autotune.core.units import format_size_range
from autotune.health.diagnosis.curves import uses_gpus
from autotune.health.findings import Finding, first_lines, first_names
from autotune.runs.record import Record, Source

# By kind, and whether only the search ran it: what happened, and the advice.
_WORDING = {
    ("wrong_results", False): (
        "gave wrong results. Jobs that run like this get bad data.",
        "Run it again on the same nodes and on others. If it follows the nodes, take them out "
        "of service and check their memory and links; if not, try another library version.",
    ),
    ("wrong_results", True): (
        "gave wrong results under settings that the search tried.",
        "No rule uses those settings. Do not set them by hand, and tell the library's developers.",
    ),
    ("failed_run", False): (
        "crashed or hung under the default settings.",
        "Read the launch's output in the run's work folder, then run `autotune doctor`.",
    ),
    ("failed_candidates", True): (
        "crashed or hung under settings that the search tried.",
        "No rule uses those settings. Do not set them by hand.",
    ),
}
# See NVIDIA/nccl#831 and #1261.
_LL128_FIRST = (
    "First try NCCL_PROTO=^LL128: that protocol corrupts data on a path that splits 128-byte "
    "stores, often at a few sizes only. If the data is still wrong,"
)


def fault_findings(record: Record, measurements: Sequence[Measurement]) -> Iterator[Finding]:
    groups: dict[tuple[str, bool], list[Measurement]] = defaultdict(list)
    for m in measurements:
        only_tried = bool(m.config or m.env) and not m.source
        if m.status is Status.WRONG:
            groups["wrong_results", only_tried].append(m)
        elif m.status.is_fault and not m.source:
            groups["failed_candidates" if only_tried else "failed_run", only_tried].append(m)
    failed = [s for s in record.sources if s.failure and not _has_no_network(s)]
    for key, wording in _WORDING.items():
        if key[0] == "failed_run" and failed:
            yield _failed_logs(failed)
        if groups[key]:
            what, advice = wording
            if key == ("wrong_results", False) and _may_be_ll128(record, groups[key]):
                advice = f"{_LL128_FIRST} {advice[0].lower()}{advice[1:]}"
            yield _finding(key[0], what, advice, groups[key])


def _has_no_network(source: Source) -> bool:
    """Whether its failure is a symptom, of a cause that has an alarm of its own."""
    return bool(source.network and source.network.fault is NetworkFault.NO_NETWORK)


def _may_be_ll128(record: Record, faults: Sequence[Measurement]) -> bool:
    protocols = {m.config.get("protocol", "ll128") for m in faults}
    excluded = all("^ll128" in f"{m.config} {m.env}".lower() for m in faults)
    return uses_gpus(record) and "ll128" in protocols and not excluded


def _finding(kind: str, what: str, advice: str, faults: Sequence[Measurement]) -> Finding:
    groups = grouped(faults, lambda m: (m.cell.series, m.config, m.env, m.source, m.status))
    cases = [
        asdict(m.cell)
        | {"config": str(m.config), "status": m.status, "source": m.source, "detail": m.detail}
        for m in faults
    ]
    return Finding(
        kind=kind,
        message=f"{first_names(m.cell.collective for m in faults)} {what}",
        evidence=first_lines([_line(group) for group in groups.values()]),
        advice=advice,
        is_alarm=kind != "failed_candidates",
        details={"cases": cases},
    )


def _line(group: Sequence[Measurement]) -> str:
    first, sizes = group[0], [m.cell.bytes for m in group]
    under = "".join(f", with {config}" for config in (first.config, first.env) if config)
    log = f", in {first.source}" if first.source else ""
    return (
        f"{first.cell.collective} of {format_size_range(min(sizes), max(sizes))}, "
        f"{first.cell.scale}{under}{log}: {_one_line(first.detail) or first.status}."
    )


def _failed_logs(failed: Sequence[Source]) -> Finding:
    common = set.intersection(*(set(source.hosts) for source in failed))
    varied = len({frozenset(source.hosts) for source in failed}) > 1
    lead = f"Every failed run includes {first_names(sorted(common))}, so start there. "
    lines = [
        f"{s.name}{f', on {first_names(s.hosts)}' if s.hosts else ''}: {_one_line(s.failure)}."
        for s in failed
    ]
    return Finding(
        kind="failed_run",
        message=f"{plural(len(failed), 'run')} did not finish: "
        f"{first_names(source.name for source in failed)}.",
        evidence=first_lines(lines),
        advice=f"{lead if common and varied else ''}Run it again with the library's warnings on "
        "(NCCL_DEBUG=WARN for NCCL), and read the hosts' kernel logs and port error counters.",
        details={"cases": [asdict(source) for source in failed]},
    )


def _one_line(text: str) -> str:
    return " ".join(text.split())[:300].rstrip(".")
