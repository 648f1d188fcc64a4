"""Nodes, pairs or runs that are slower than others at the same work."""

import statistics
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from autotune.core.bandwidth import bus_gbs, format_gbs
from autotune.core.grouping import grouped
from autotune.core.measurement import Measurement
from autotune.core.screen import slow_nodes
from autotune.core.units import format_size, format_time_us
from autotune.health.diagnosis.causes import Causes
from autotune.health.findings import Finding, first_lines, first_names
from autotune.runs.agreement import SlowRun, by_work, slow_among
from autotune.runs.record import Record

_Hosts = tuple[str, ...]
_RATE_FROM_BYTES = 2**20
_MOST_FINDINGS = 5
_FOR_A_NODE = (
    "Leave it out of jobs, since the slowest rank sets every collective's time. Check its link "
    "rate, port error counters, PCIe width and cable."
)
_FOR_A_GROUP = (
    "Run each of these nodes with a healthy one. If one stays slow, check its link rate and port "
    "error counters; if none does, check the path between them."
)


def run_findings(
    record: Record, measurements: Sequence[Measurement], causes: Causes
) -> list[Finding]:
    """Compare runs on the same hosts, then hosts with each other, in logs or a live screen."""
    hosts_of = {source.name: tuple(sorted(set(source.hosts))) for source in record.sources}
    unsteady: list[SlowRun] = []
    slow: list[SlowRun] = []
    compared: set[_Hosts] = set()
    for runs in by_work(measurements):
        # A run under a fault is slower than one without, and the fault is named already.
        for alike in grouped(runs, lambda run: causes.behind(run[0])).values():
            by_hosts = grouped(alike, lambda run: hosts_of.get(run[0].source, ()))
            odd = [run for repeats in by_hosts.values() for run in slow_among(repeats)]
            names = {run.own.source for run in odd}
            unsteady += odd
            slow += slow_among([run for run in alike if run[0].source not in names])
            compared.update(by_hosts if len(by_hosts) > 1 else ())
    unsteady += [run for run in slow if not hosts_of.get(run.own.source)]
    slow.sort(key=lambda run: -run.slowdown)
    slow_by_hosts = grouped(slow, lambda run: hosts_of.get(run.own.source, ()))
    slow_by_hosts.pop((), None)
    findings = [
        _finding(hosts, f"{' with '.join(hosts)} is slow.", [f"{evidence}."])
        for hosts, evidence in slow_nodes(record.system.metadata.get("screen", {}))
        if not causes.explains(hosts)
    ]
    findings += _slow_hosts(slow_by_hosts, compared - set(slow_by_hosts))
    if len(rest := findings[_MOST_FINDINGS:]) > 1:
        others = dict.fromkeys(host for finding in rest for host in finding.details["hosts"])
        message = f"{len(rest):,} more nodes or groups are slow."
        findings[_MOST_FINDINGS:] = [_finding(list(others), message, [f.message for f in rest])]
    return [_disagreement(unsteady, hosts_of), *findings] if unsteady else findings


def _disagreement(runs: Sequence[SlowRun], hosts_of: Mapping[str, _Hosts]) -> Finding:
    runs = sorted(runs, key=lambda run: -run.slowdown)
    worst = runs[0]
    where = " on the same hosts" if hosts_of.get(worst.own.source) else ""
    return Finding(
        kind="runs_disagree",
        message=f"Runs of one test{where} disagree: {worst.own.cell.collective} gave "
        f"{_figure(worst.own)} in {worst.own.source}, and {_figure(worst.good)} in "
        f"{worst.good.source}.",
        evidence=first_lines([_line(run) for run in runs]),
        advice="Find what differed: variables, modules, the image, or other jobs on the network. "
        "NCCL_DEBUG=INFO shows the transport. If they were meant to differ, import them with "
        "labels, as in FILE=NCCL_NET=ofi.",
        details={
            "cases": [
                {"source": run.own.source, "against": run.good.source, "slowdown": run.slowdown}
                for run in runs
            ]
        },
    )


def _figure(m: Measurement) -> str:
    time_us = m.time_us or 0.0
    is_large = m.cell.bytes >= _RATE_FROM_BYTES
    return format_gbs(bus_gbs(m.cell, time_us)) if is_large else format_time_us(time_us)


def _line(run: SlowRun) -> str:
    cell = run.own.cell
    own, good = (f"{format_time_us(m.time_us or 0)} in {m.source}" for m in (run.own, run.good))
    return f"{cell.collective} of {format_size(cell.bytes)}: {own}, against {good}."


def _finding(
    hosts: Sequence[str], message: str, lines: Sequence[str], slowdown: float | None = None
) -> Finding:
    return Finding(
        kind="slow_nodes",
        message=message,
        evidence=first_lines(lines),
        advice=_FOR_A_NODE if len(hosts) == 1 else _FOR_A_GROUP,
        details={"hosts": list(hosts), "slowdown": slowdown},
    )


def _slow_hosts(
    slow: dict[_Hosts, list[SlowRun]], healthy_groups: set[_Hosts]
) -> Iterator[Finding]:
    """Name a node that is slow with most of its partners, and otherwise the whole group."""
    healthy = Counter(host for hosts in healthy_groups for host in hosts)
    while slow:
        counts = Counter(host for hosts in slow for host in hosts)
        host = max(counts, key=lambda host: counts[host] - healthy[host])
        if counts[host] < 2 or counts[host] <= healthy[host]:
            break
        groups = [hosts for hosts in slow if host in hosts]
        # Nodes that were never apart from it are just as suspect.
        alike = tuple(
            h for h in groups[0] if healthy[h] <= healthy[host] and all(h in g for g in groups)
        )
        yield _suspect(alike, [run for hosts in groups for run in slow.pop(hosts)])
    for hosts, own in slow.items():
        uncleared = tuple(host for host in hosts if not healthy[host])
        hint = f" Only {first_names(uncleared)} had no healthy run with other nodes."
        yield _suspect(hosts, own, hint if 0 < len(uncleared) < len(hosts) else "")


def _suspect(hosts: tuple[str, ...], runs: Sequence[SlowRun], hint: str = "") -> Finding:
    kind = {1: "Node", 2: "The pair"}.get(len(hosts), "The group of")
    names = first_names(hosts)
    slowdown = statistics.median(run.slowdown for run in runs)
    message = f"{kind} {names} is slow: it takes {slowdown:.1f} times as long as others do.{hint}"
    return _finding(hosts, message, [_line(run) for run in runs], slowdown)
