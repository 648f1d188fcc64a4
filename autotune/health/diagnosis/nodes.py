"""Nodes or pairs that are slower than others at the same work."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from autotune.core.grouping import grouped
from autotune.core.screen import slow_nodes
from autotune.core.units import format_size, format_time_us
from autotune.health.diagnosis.curves import Curve
from autotune.health.findings import Finding, first_lines, first_names

# Healthy nodes differ more in latency, by the switches between them, than in bandwidth.
_SLOW_WHEN_LARGE, _SLOW_WHEN_SMALL = 1.5, 4.0
_LARGE_BYTES = 2**20
_MOST_FINDINGS = 5
_FOR_A_NODE = (
    "Leave it out of jobs, since the slowest rank sets every collective's time. Check its link "
    "rate, port error counters, PCIe width and cable."
)
_FOR_A_GROUP = (
    "Run each of these nodes with a healthy one. If one stays slow, check its link rate and port "
    "error counters; if none does, check the path between them."
)


class _SlowRun(NamedTuple):
    curve: Curve
    slowdown: float
    line: str


def node_findings(curves: Sequence[Curve], screen: Mapping[str, Any]) -> list[Finding]:
    """Name slow nodes, from curves by hosts and from a live run's test of its node pairs."""
    findings = [
        _finding(hosts, f"{' with '.join(hosts)} is slow.", [f"{evidence}."])
        for hosts, evidence in slow_nodes(screen)
    ]
    findings += _slow_hosts(curves, _slow_runs(curves))
    if len(rest := findings[_MOST_FINDINGS:]) > 1:
        others = dict.fromkeys(host for finding in rest for host in finding.details["hosts"])
        message = f"{len(rest):,} more nodes or groups are slow."
        findings[_MOST_FINDINGS:] = [_finding(list(others), message, [f.message for f in rest])]
    return findings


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


def _slow_runs(curves: Sequence[Curve]) -> list[_SlowRun]:
    found: list[_SlowRun] = []
    for group in grouped(curves, lambda curve: curve.series).values():
        times_us: dict[int, list[float]] = defaultdict(list)
        for curve in group:
            for size, time_us in curve.median_us.items():
                times_us[size].append(time_us)
        # The best quarter stands for healthy, since one bad node of three spoils most pairs.
        good_us = {
            size: sorted(each)[math.ceil(len(each) / 4) - 1]
            for size, each in times_us.items()
            if len(each) > 1
        }
        found += filter(None, (_judge(curve, good_us) for curve in group))
    return sorted(found, key=lambda run: -run.slowdown)


def _judge(curve: Curve, good_us: Mapping[int, float]) -> _SlowRun | None:
    sizes = [size for size in curve.median_us if size in good_us]
    large = [size for size in sizes if size >= _LARGE_BYTES]
    small = [size for size in sizes if size < _LARGE_BYTES]
    for part, limit in ((large, _SLOW_WHEN_LARGE), (small, _SLOW_WHEN_SMALL)):
        ratios = {size: curve.fastest_us[size] / good_us[size] for size in part}
        if ratios and (slowdown := statistics.median_low(ratios.values())) >= limit:
            size = next(size for size in ratios if ratios[size] == slowdown)
            line = (
                f"{curve.collective} of {format_size(size)}: "
                f"{format_time_us(curve.fastest_us[size])}, against "
                f"{format_time_us(good_us[size])} elsewhere ({first_names(curve.sources, 1)})."
            )
            return _SlowRun(curve=curve, slowdown=slowdown, line=line)
    return None


def _slow_hosts(curves: Sequence[Curve], runs: Sequence[_SlowRun]) -> Iterator[Finding]:
    """Name a node that is slow with most of its partners, and otherwise the whole group."""
    slow = grouped(runs, lambda run: run.curve.hosts)
    yield from (_suspect((), [run]) for run in slow.pop((), ()))  # Logs that name no hosts.
    peers = Counter(curve.series for curve in curves)
    healthy_groups = {c.hosts for c in curves if peers[c.series] > 1} - set(slow)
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


def _suspect(hosts: tuple[str, ...], runs: Sequence[_SlowRun], hint: str = "") -> Finding:
    kind = {0: "The run in", 1: "Node", 2: "The pair"}.get(len(hosts), "The group of")
    names = first_names(hosts) or first_names(runs[0].curve.sources, 1)
    slowdown = statistics.median(run.slowdown for run in runs)
    message = f"{kind} {names} is slow: it takes {slowdown:.1f} times as long as others do.{hint}"
    return _finding(hosts, message, [run.line for run in runs], slowdown)
