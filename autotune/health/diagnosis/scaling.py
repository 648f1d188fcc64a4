"""Whether a collective keeps its speed as ranks or nodes are added, and where it stops."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from autotune.core.bandwidth import bus_factor, bus_gbs, format_gbs
from autotune.core.units import format_size, format_time_us
from autotune.health.diagnosis.curves import Curve, Machine, repeated
from autotune.health.diagnosis.rates import link_share
from autotune.health.findings import Finding, first_lines

_LARGE_BYTES, _SMALL_BYTES = 2**20, 2**16
# Sizes are rounded to whole blocks, which differ by scale.
_SAME_SIZE = 1.1
# The least share of its bandwidth that a collective should keep: as it doubles, and in all.
_KEPT_IN_A_STEP, _KEPT_IN_ALL = 0.6, 1 / 3
# A node's own interconnect is up to ten times as fast as a healthy network port.
_KEPT_ON_LEAVING, _IDLE_LINK_SHARE = 0.1, 0.25
_LATENCY_STEP, _LEAST_LOSS_US = 2.0, 5.0
_PLACES = {"node": "inside the node", "network": "in the network"}
_ADVICE = {
    "node": "Check how ranks are bound to cores, GPUs and ports, and whether these ranks cross a "
    "socket or PCIe switch (`nvidia-smi topo -m`, `lstopo`).",
    "network": "Look for a slow node among those added, a job that now spans more switches, or a "
    "fall back to sockets.",
}


class _Break(NamedTuple):
    curve: Curve
    efficiency: float
    evidence: str


def scaling_findings(
    curves: Sequence[Curve], judged: Sequence[Curve], machine: Machine
) -> Iterator[Finding]:
    """Describe all `curves`, and look for breaks in those that are `judged`."""
    judged = [c for c in judged if not (machine.is_loopback or machine.is_oversubscribed(c.scale))]
    sure = _breaks(repeated(judged, machine), machine)
    yield from sure.values()
    if machine.is_live:
        seen = _breaks(judged, machine)
        yield from (finding.unconfirmed() for key, finding in seen.items() if key not in sure)
    lines, cases = [], []
    for limit, chain in _chains(curves):
        if steps := _efficiencies(chain, limit):
            cases += steps
            lines.append(_line(chain[0], steps, limit))
    if lines:
        yield Finding(
            kind="scaling",
            message="Scaling efficiency, as bus bandwidth against the smallest scale's:",
            evidence=first_lines(lines, 9),
            is_alarm=False,
            details={"cases": cases},
        )


def _breaks(curves: Sequence[Curve], machine: Machine) -> dict[tuple[str, str], Finding]:
    """By collective and limit."""
    breaks: dict[tuple[str, str], list[_Break]] = defaultdict(list)
    for limit, chain in _chains(curves):
        if found := _first_break(chain, limit, machine):
            breaks[found.curve.collective, limit].append(found)
    return {key: _finding(each, key[1], machine) for key, each in breaks.items()}


def _finding(breaks: Sequence[_Break], limit: str, machine: Machine) -> Finding:
    curve, efficiency, _ = min(breaks, key=lambda found: found.curve.scale)
    sizes = dict.fromkeys((min(curve.median_us), max(curve.median_us)))
    command = machine.tune_command(curve, ":".join(map(str, sizes)))
    return Finding(
        kind="scaling_break",
        message=f"{curve.collective} stops scaling at {curve.scale}. "
        f"The limit is {_PLACES[limit]}.",
        evidence=first_lines([found.evidence for found in breaks]),
        advice=_ADVICE[limit],
        tuning_advice=command and f"If all is healthy, try other algorithms: `{command}`.",
        details=curve.place() | {"limit": limit, "efficiency": efficiency},
    )


def _chains(curves: Sequence[Curve]) -> list[tuple[str, list[Curve]]]:
    """Scales that differ in one thing only, so that a loss can be put down to it."""
    chains: dict[tuple[str, str, int], list[Curve]] = defaultdict(list)
    for curve in sorted(curves, key=lambda curve: curve.series):
        nodes, ranks = curve.scale.nodes, curve.scale.ranks
        chains[curve.collective, "node", nodes].append(curve)
        chains[curve.collective, "network", round(ranks / nodes)].append(curve)
    return [
        (limit, growing)
        for (_, limit, _), chain in chains.items()
        if len(growing := _growing(chain, limit)) > 1
    ]


def _growing(chain: Sequence[Curve], limit: str) -> list[Curve]:
    by_step = {c.scale.nodes if limit == "network" else c.scale.ranks: c for c in chain}
    return [curve for curve in by_step.values() if curve.scale.ranks > 1]


def _shared_sizes(before: Curve, after: Curve) -> list[tuple[int, int]]:
    pairs = (
        (min(before.median_us, key=lambda other: abs(other - size)), size)
        for size in after.median_us
    )
    return [pair for pair in pairs if max(pair) <= _SAME_SIZE * min(pair)]


def _first_break(chain: Sequence[Curve], limit: str, machine: Machine) -> _Break | None:
    for before, after in pairwise(chain):
        if limit == "network" and before.scale.nodes == 1:
            tests = [(before, _least_kept_across_nodes(after, machine))]
        else:
            base = next(c for c in chain if limit == "node" or c.scale.nodes > 1)
            doublings = max(math.log2(after.scale.ranks / before.scale.ranks), 1)
            least = max(_KEPT_IN_A_STEP**doublings, _KEPT_IN_ALL)
            tests = [(before, least), (base, _KEPT_IN_ALL)]
        for earlier, least in tests:
            drop = _expected_bandwidth_drop(earlier, after, machine)
            if found := _bandwidth_break(earlier, after, least / drop):
                return found
        if len(tests) > 1 and (found := _latency_break(before, after)):
            return found
    return None


def _least_kept_across_nodes(after: Curve, machine: Machine) -> float:
    """The share of one node's bandwidth to expect. A busy network may be much slower."""
    link_gbps = machine.link_of(after)
    shares = [link_share(after.cell(s), t, link_gbps) for s, t in after.fastest_us.items()]
    if known := [share for share in shares if share is not None]:
        is_idle = max(known) < _IDLE_LINK_SHARE * machine.share_in_reach(after.scale)
        return _KEPT_IN_A_STEP if is_idle else 0.0
    # In these, a node's ranks all need the network at once, and divide it among them.
    crowded = after.collective in ("alltoall", "sendrecv")
    return _KEPT_ON_LEAVING / (after.scale.ranks / after.scale.nodes if crowded else 1)


def _expected_bandwidth_drop(before: Curve, after: Curve, machine: Machine) -> float:
    """The factor by which bus bandwidth may fall on healthy hardware."""
    old, new = before.scale, after.scale
    if old.nodes == new.nodes:
        # More ranks divide a node's ports, or its memory bus.
        return new.ranks / old.ranks if new.nodes > 1 or machine.in_host_memory else 1.0
    if old.nodes == 1:
        return 1.0
    # On few nodes, much of the traffic never leaves its node.
    by_nodes, by_ranks = (
        bus_factor(after.collective, more) / bus_factor(after.collective, fewer)
        for fewer, more in ((old.nodes, new.nodes), (old.ranks, new.ranks))
    )
    # alltoall is bound by the bisection, which for each node of a torus shrinks by this much.
    bisection = (new.nodes / old.nodes) ** (1 / 3) if after.collective == "alltoall" else 1.0
    return max(by_nodes / by_ranks, 1.0) * bisection


def _rate_gbs(curve: Curve, times_us: Mapping[int, float], size: int) -> float | None:
    """Bus bandwidth without the latency, which has to grow with the ranks."""
    smallest = next(iter(times_us))
    if smallest == size:
        return bus_gbs(curve.cell(size), times_us[size])
    moving_us = times_us[size] - times_us[smallest]
    is_clear = moving_us >= times_us[size] / 3
    return bus_gbs(curve.cell(size - smallest), moving_us) if is_clear else None


def _bandwidth_break(before: Curve, after: Curve, least: float) -> _Break | None:
    """Find a loss of bandwidth at both of the largest sizes. At only one, it is a cliff."""
    large = [pair for pair in _shared_sizes(before, after) if pair[1] >= _LARGE_BYTES][-2:]
    if len(large) < 2 and not (large and _is_timed_twice(after, large[0][1])):
        return None
    for old, new in large:
        had = _rate_gbs(before, before.median_us, old)
        has = _rate_gbs(after, after.fastest_us, new)
        is_lower = _bus(after, new) < least * _bus(before, old)
        if not is_lower or not has or (had and has >= least * had):
            return None
    old, new = large[-1]
    had, has = _bus(before, old), _bus(after, new)
    return _Break(
        curve=after,
        efficiency=has / had,
        evidence=f"At {format_size(new)}, bus bandwidth falls from {format_gbs(had)} with "
        f"{before.scale} to {format_gbs(has)} with {after.scale} ({has / had:.0%}).",
    )


def _latency_break(before: Curve, after: Curve) -> _Break | None:
    """Find latency that grows much faster than a ring's number of steps."""
    small = [pair for pair in _shared_sizes(before, after) if pair[1] <= _SMALL_BYTES][:3]
    limit = _LATENCY_STEP * ((after.scale.ranks - 1) / (before.scale.ranks - 1))
    times_us = [(before.median_us[old], after.fastest_us[new]) for old, new in small]
    if len(small) < 2 and not (small and _is_timed_twice(after, small[0][1])):
        return None
    if any(b < max(limit * a, a + _LEAST_LOSS_US) for a, b in times_us):
        return None
    old, new = small[0]
    had_us, has_us = before.median_us[old], after.median_us[new]
    return _Break(
        curve=after,
        efficiency=had_us / has_us,
        evidence=f"At {format_size(new)}, a call goes from {format_time_us(had_us)} with "
        f"{before.scale} to {format_time_us(has_us)} with {after.scale}.",
    )


def _is_timed_twice(curve: Curve, size: int) -> bool:
    """In two launches, or in two columns that agree."""
    first, *others = (m for m in curve.timings if m.cell.bytes == size)
    return bool(others) or (first.in_place_us or 0) >= _KEPT_IN_A_STEP * curve.median_us[size]


def _bus(curve: Curve, size: int) -> float:
    return bus_gbs(curve.cell(size), curve.median_us[size])


def _efficiencies(chain: Sequence[Curve], limit: str) -> list[dict[str, Any]]:
    base = chain[0]
    return [
        curve.place()
        | {
            "bytes": shared[-1][1],
            "grows": limit,
            "base_nodes": base.scale.nodes,
            "base_ranks": base.scale.ranks,
            "efficiency": _bus(curve, shared[-1][1]) / _bus(base, shared[-1][0]),
        }
        for curve in chain[1:]
        if (shared := _shared_sizes(base, curve))
    ]


def _line(base: Curve, steps: Sequence[Mapping[str, Any]], limit: str) -> str:
    unit = "nodes" if limit == "network" else "ranks"
    shown = [*steps[:2], *steps[-2:]] if len(steps) > 4 else steps
    sizes = [f" at {format_size(step['bytes'])}" for step in shown]
    figures = [f"{step['efficiency']:.0%} on {step[unit]:,} {unit}" for step in shown]
    if len(set(sizes)) > 1:
        text = ", ".join(figure + size for figure, size in zip(figures, sizes, strict=True))
    else:
        text = ", ".join(figures) + sizes[0]
    if limit == "network" and base.scale.nodes == 1 and steps[0]["efficiency"] < _KEPT_IN_A_STEP:
        text += "; the network is the limit"
    return f"{base.collective}, from {base.scale}: {text}."
