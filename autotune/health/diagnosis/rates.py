"""The bandwidth that was reached, and the sizes at which latency or bandwidth dominates."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from autotune.core.bandwidth import algorithm_gbs, bus_factor, bus_gbs, format_gbs
from autotune.core.cell import Cell, Scale
from autotune.core.units import format_size, format_time_us
from autotune.health.diagnosis.curves import Curve, Machine, repeated, widest
from autotune.health.findings import Finding

# One term dominates a size where it is this many times the other.
_DOMINATES = 4
_LEAST_SIZES = 4
# The sizes tried for the knee, where the two terms are equal.
_KNEES, _KNEE_MARGIN = 1500, 100
_POOR_FIT = 0.25
_LOW_LINK_SHARE = 0.5
# A ring on two nodes sends twice the least, and so shows half. MPI's defaults may show far less.
# So may NCCL at middle sizes, where the ceiling of one protocol looks like the link's.
_SLOW_LINK_SHARE, _VERY_SLOW_LINK_SHARE = 0.25, 0.1
# Calls are bandwidth-bound from the lesser of the first two, and from the third if a fit says so.
_PLATEAU_BYTES_PER_RANK, _PLATEAU_BYTES, _FITTED_BYTES_PER_RANK = 2**23, 2**30, 2**20


@dataclass(frozen=True, kw_only=True)
class Fit:
    """time = latency + bytes / bandwidth. What the sizes could not show is None."""

    latency_us: float | None
    algorithm_gbs: float | None
    latency_bound_to_bytes: int | None
    bandwidth_bound_from_bytes: int | None
    error: float
    """The median distance of the times from the fit, as a share of them."""


def link_share(cell: Cell, time_us: float, link_gbps: float | None) -> float | None:
    """The least traffic that the call puts on a node's link, as a share of the link's rate."""
    if not link_gbps or cell.nodes == 1:
        return None
    return 8 * _crossing(cell.collective, cell.scale) * algorithm_gbs(cell, time_us) / link_gbps


def _crossing(collective: str, scale: Scale) -> float:
    """The least that must leave a node, in buffers."""
    senders = scale.ranks / scale.nodes if collective == "alltoall" else 1
    return senders * bus_factor(collective, scale.nodes)


def fit(curve: Curve) -> Fit | None:
    if len(curve.median_us) < _LEAST_SIZES:
        return None
    sizes = np.array(list(curve.median_us), dtype=float)
    times_us = np.array(list(curve.median_us.values()))
    # Least absolute log errors: every size counts alike, and a few odd ones do not bend the fit.
    knees = np.geomspace(sizes[0] / _KNEE_MARGIN, sizes[-1] * _KNEE_MARGIN, _KNEES)
    levels = np.log(times_us / (1 + sizes / knees[:, None]))
    errors = np.abs(levels - np.median(levels, axis=1, keepdims=True))
    best = errors.sum(axis=1).argmin()
    latency_us = float(np.exp(np.median(levels[best])))
    us_per_byte = latency_us / float(knees[best])
    small = [size for size in curve.median_us if latency_us >= _DOMINATES * us_per_byte * size]
    large = [size for size in curve.median_us if us_per_byte * size >= _DOMINATES * latency_us]
    return Fit(
        latency_us=latency_us if len(large) < len(sizes) else None,
        algorithm_gbs=1e-3 / us_per_byte if len(small) < len(sizes) else None,
        latency_bound_to_bytes=max(small, default=None),
        bandwidth_bound_from_bytes=min(large, default=None),
        error=float(np.expm1(np.median(errors[best]))),
    )


def slow_network(curves: Sequence[Curve], machine: Machine) -> Iterator[Finding]:
    """Raise an alarm if even the best bandwidth-bound call leaves most of the link idle."""
    best: list[tuple[float, float, Curve, int]] = []
    for curve in repeated(curves, machine):
        link_gbps = machine.link_of(curve)
        if link_gbps and curve.scale.nodes > 1 and _reaches_plateau(curve):
            size = max(curve.fastest_us, key=lambda size: size / curve.fastest_us[size])
            share = link_share(curve.cell(size), curve.fastest_us[size], link_gbps) or 0.0
            best.append((share, link_gbps, curve, size))
    if not best or machine.has_only_ethernet:  # TCP's share of a link is a matter for tuning.
        return
    if any(share >= _least_healthy_share(c, machine) for share, _, c, _ in best):
        return
    share, link_gbps, curve, size = max(best, key=lambda entry: entry[0])
    if machine.best_pair_gbps >= _SLOW_LINK_SHARE * link_gbps:
        return  # The link works, and it is the algorithms that are slow.
    rate = format_gbs(bus_gbs(curve.cell(size), curve.fastest_us[size]))
    yield Finding(
        kind="slow_network",
        message=f"The network is slow: it reaches {share:.0%} of the {link_gbps:g} Gb/s link.",
        evidence=f"{curve}: bus {rate} at {format_size(size)}, where latency no longer counts.",
        advice="Run it with NCCL_DEBUG=INFO or UCX_LOG_LEVEL=info, and import that log: it shows "
        "sockets, GPU Direct RDMA and unused NICs. Check each port's rate with `ibstat`, and "
        "that PCIe ACS is off. With few ranks on a node, count only their ports in --link-gbps.",
        details=curve.place() | {"bytes": size, "link_share": share, "link_gbps": link_gbps},
    )


def _least_healthy_share(curve: Curve, machine: Machine) -> float:
    in_reach, scale = machine.share_in_reach(curve.scale), curve.scale
    if machine.uses_gpus:
        return in_reach * (_SLOW_LINK_SHARE if _is_large(curve) else _VERY_SLOW_LINK_SHARE)
    if machine.best_pair_gbps:
        return in_reach * _VERY_SLOW_LINK_SHARE
    # Each MPI rank may move the bus bandwidth through its node's memory or link. Without a screen
    # of pairs, the network is blamed only if all of that together would leave the link idle.
    moved = scale.ranks / scale.nodes * bus_factor(curve.collective, scale.ranks)
    return in_reach * _VERY_SLOW_LINK_SHARE * _crossing(curve.collective, scale) / moved


def _is_large(curve: Curve) -> bool:
    return max(curve.median_us) >= min(_PLATEAU_BYTES_PER_RANK * curve.scale.ranks, _PLATEAU_BYTES)


def _reaches_plateau(curve: Curve) -> bool:
    if _is_large(curve):
        return True
    least = _FITTED_BYTES_PER_RANK * max(curve.scale.ranks, 4)
    found = fit(curve) if max(curve.median_us) >= least else None
    return bool(found and found.bandwidth_bound_from_bytes)


def rate_findings(curves: Sequence[Curve], machine: Machine, left_out: str) -> Iterator[Finding]:
    if curves:
        yield _bandwidth(curves, machine, left_out)
    fits = {curve.series: found for curve in curves if (found := fit(curve))}
    if fitted := [curve for curve in curves if curve.series in fits]:
        has_small = any(found.latency_bound_to_bytes for found in fits.values())
        has_middle = any(_middle(curve, fits[curve.series]) for curve in fitted)
        yield Finding(
            kind="regimes",
            message="What limits each size, from a fit of latency and bandwidth:",
            evidence="\n".join(f"{c}: {_ranges(c, fits[c.series])}." for c in widest(fitted)),
            advice="Merge latency-bound messages into fewer, larger ones." if has_small else "",
            tuning_advice="Tuning usually has most to gain in the middle range."
            if has_middle
            else "",
            is_alarm=False,
            details={"cases": [c.place() | asdict(fits[c.series]) for c in fitted]},
        )


def _peak(curve: Curve, machine: Machine) -> dict[str, Any]:
    size = max(curve.median_us, key=lambda size: size / curve.median_us[size])
    cell, time_us = curve.cell(size), curve.median_us[size]
    return asdict(cell) | {
        "algorithm_gbs": algorithm_gbs(cell, time_us),
        "bus_gbs": bus_gbs(cell, time_us),
        "link_share": link_share(cell, time_us, machine.link_of(curve)),
    }


def _bandwidth(curves: Sequence[Curve], machine: Machine, left_out: str) -> Finding:
    peaks = {curve.series: _peak(curve, machine) for curve in curves}
    lines, shares = [], []
    for curve in widest(curves):
        peak = peaks[curve.series]
        line = (
            f"{curve}: bus {format_gbs(peak['bus_gbs'])}, algorithm "
            f"{format_gbs(peak['algorithm_gbs'])}, at {format_size(peak['bytes'])}"
        )
        if (share := peak["link_share"]) is not None:
            shares.append(share)
            line += f"; {share:.0%} of the {machine.link_of(curve):g} Gb/s link"
        lines.append(f"{line}.")
    advice = ""
    can_fill_link = _is_large if machine.uses_gpus else _reaches_plateau
    shares_nodes = not machine.uses_gpus and all(c.scale.ranks > c.scale.nodes for c in curves)
    if shares and max(shares) > 1:
        advice = "Over 100% means more ports than were counted, or switches that reduce."
    elif shares and max(shares) < _LOW_LINK_SHARE and not any(map(can_fill_link, curves)):
        advice = "These sizes may be too small to fill the link. Measure up to 1 GiB."
    elif shares and max(shares) < _VERY_SLOW_LINK_SHARE and shares_nodes:
        advice = "MPI's ranks on a node may slow each other. To test the link, run one on each."
    elif not shares and not machine.is_loopback and any(c.scale.nodes > 1 for c in curves):
        advice = "To hold this against the hardware, give diagnose a node's rate: --link-gbps 400."
    best = max(peaks.values(), key=lambda peak: peak["bus_gbs"])
    return Finding(
        kind="bandwidth",
        message=f"Bus bandwidth peaks at {format_gbs(best['bus_gbs'])}, in {best['collective']} "
        f"on {best['ranks']:,} ranks. At the largest scale:",
        evidence="\n".join([*lines, left_out]).strip(),
        advice=advice,
        is_alarm=False,
        details={"link_gbps": machine.link_gbps, "cases": list(peaks.values())},
    )


def _middle(curve: Curve, found: Fit) -> list[int]:
    low, high = found.latency_bound_to_bytes, found.bandwidth_bound_from_bytes
    return [s for s in curve.median_us if s > (low or 0) and (high is None or s < high)]


def _ranges(curve: Curve, found: Fit) -> str:
    low, high = found.latency_bound_to_bytes, found.bandwidth_bound_from_bytes
    middle, parts = _middle(curve, found), []
    if low and found.latency_us:
        parts.append(f"latency ({format_time_us(found.latency_us)}) up to {format_size(low)}")
    if middle:
        ends = dict.fromkeys(map(format_size, (middle[0], middle[-1])))
        parts.append(f"the middle range {'from' if len(ends) > 1 else 'at'} {' to '.join(ends)}")
    if high and found.algorithm_gbs:
        rate = found.algorithm_gbs * bus_factor(curve.collective, curve.scale.ranks)
        parts.append(f"bandwidth (bus {format_gbs(rate)}) from {format_size(high)}")
    rough = f"; a rough fit, off by {found.error:.0%}" if found.error > _POOR_FIT else ""
    return ", ".join(parts) + rough
