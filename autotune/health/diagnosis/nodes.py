"""Nodes or pairs that are slower than others at the same work."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from autotune.core.screen import slow_nodes
from autotune.core.units import format_size, format_time_us
from autotune.health.diagnosis.curves import Curve, Series
from autotune.health.diagnosis.wording import first_lines, first_names
from autotune.health.findings import Finding

# Sound nodes differ more in latency, by the switches between them, than in bandwidth.
_SLOW_WHEN_LARGE, _SLOW_WHEN_SMALL = 1.5, 4.0
_LARGE_BYTES = 2**20
_MOST_FINDINGS = 5
_FOR_A_NODE = (
    "Leave it out of jobs, since the slowest rank sets every collective's time. Check its link "
    "rate, port error counters, PCIe width and cable."
)
_FOR_A_GROUP = (
    "Run each of these nodes with a sound one. If one stays slow, check its link rate and port "
    "error counters; if none does, check the path between them."
)


@dataclass(frozen=True, kw_only=True)
class _Suspect:
    hosts: tuple[str, ...]
    message: str
    lines: Sequence[str]
    slowdown: float | None = None


@dataclass(frozen=True, kw_only=True)
class _SlowRun:
    curve: Curve
    slowdown: float
    line: str


def node_findings(curves: Sequence[Curve], screen: Mapping[str, Any]) -> Iterator[Finding]:
    """`curves` are by hosts, and `screen` is a live run's look at its node pairs."""
    suspects = [
        _Suspect(hosts=hosts, message=f"{' with '.join(hosts)} is slow.", lines=[f"{evidence}."])
        for hosts, evidence in slow_nodes(screen)
    ]
    suspects += _blame(curves, _slow_runs(curves))
    if len(rest := suspects[_MOST_FINDINGS:]) > 1:
        suspects[_MOST_FINDINGS:] = [
            _Suspect(
                hosts=tuple(dict.fromkeys(host for suspect in rest for host in suspect.hosts)),
                message=f"{len(rest):,} more nodes or groups are slow.",
                lines=[suspect.message for suspect in rest],
            )
        ]
    for suspect in suspects:
        yield Finding(
            kind="slow_nodes",
            message=suspect.message,
            evidence=first_lines(suspect.lines),
            advice=_FOR_A_NODE if len(suspect.hosts) == 1 else _FOR_A_GROUP,
            details={"hosts": list(suspect.hosts), "slowdown": suspect.slowdown},
        )


def _slow_runs(curves: Sequence[Curve]) -> list[_SlowRun]:
    rivals: dict[Series, list[Curve]] = defaultdict(list)
    for curve in curves:
        rivals[curve.series].append(curve)
    found: list[_SlowRun] = []
    for group in rivals.values():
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


def _blame(curves: Sequence[Curve], runs: Sequence[_SlowRun]) -> Iterator[_Suspect]:
    """A node is to blame when it is slow with most of its partners. Otherwise the group is."""
    slow: dict[tuple[str, ...], list[_SlowRun]] = defaultdict(list)
    for run in runs:
        if run.curve.hosts:
            slow[run.curve.hosts].append(run)
        else:
            yield _suspect((), f"The run in {first_names(run.curve.sources, 1)}", [run])
    rivals = Counter(curve.series for curve in curves)
    sound_groups = {c.hosts for c in curves if rivals[c.series] > 1} - set(slow)
    sound = Counter(host for hosts in sound_groups for host in hosts)
    while slow:
        counts = Counter(host for hosts in slow for host in hosts)
        host = max(counts, key=lambda host: counts[host] - sound[host])
        if counts[host] < 2 or counts[host] <= sound[host]:
            break
        groups = [hosts for hosts in slow if host in hosts]
        # Nodes that were never apart from it are just as suspect.
        alike = tuple(
            h for h in groups[0] if sound[h] <= sound[host] and all(h in g for g in groups)
        )
        yield _suspect(alike, _named(alike), [run for hosts in groups for run in slow.pop(hosts)])
    for hosts, own in slow.items():
        uncleared = tuple(host for host in hosts if not sound[host])
        hint = f" Only {first_names(uncleared)} had no sound run with other nodes."
        yield _suspect(hosts, _named(hosts), own, hint * (0 < len(uncleared) < len(hosts)))


def _named(hosts: Sequence[str]) -> str:
    kind = {1: "Node", 2: "The pair"}.get(len(hosts), "The group of")
    return f"{kind} {first_names(hosts)}"


def _suspect(
    hosts: tuple[str, ...], name: str, runs: Sequence[_SlowRun], hint: str = ""
) -> _Suspect:
    slowdown = statistics.median(run.slowdown for run in runs)
    return _Suspect(
        hosts=hosts,
        message=f"{name} is slow: it takes {slowdown:.1f} times as long as others do.{hint}",
        lines=[run.line for run in runs],
        slowdown=slowdown,
    )
