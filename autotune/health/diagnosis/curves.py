"""The default's time over size and the machine behind it, which findings are read from."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from autotune.core.cell import Cell, Scale
from autotune.core.domains import Domains
from autotune.core.grouping import grouped
from autotune.core.library import LIBRARIES, traits_of
from autotune.core.measurement import Measurement, Status
from autotune.runs.record import Record

Series = tuple[str, int, int]


def uses_gpus(record: Record) -> bool:
    """Whether the times are NCCL's, or those of AMD's port of it."""
    return record.system.fingerprint.get("library", "")[1:4] == "ccl"


class Machine:
    def __init__(self, record: Record, link_gbps: float | None) -> None:
        system = record.system
        is_live = record.kind != "import" and "replayed" not in system.labels
        on_gpus = traits_of(system.backend).on_gpus and record.spec.get("device") != "cpu"
        # The buffers lie behind the CPUs' caches, on a memory bus that a node's ranks share.
        self.in_host_memory = is_live and not on_gpus
        self.is_loopback = "loopback" in system.labels
        # The network rate of one node, all its ports together.
        detected = None if self.is_loopback else system.metadata.get("link_gbps")
        hosts = Domains.of(system.fingerprint).hosts
        self.link_gbps: float | None = (per_host := link_gbps or detected) and per_host * hosts
        self._cores_per_node = system.cores_per_node
        # A detected rate is of all ports, and a rank is sure to use only one.
        self._ports = 1 if link_gbps else max(len(system.metadata.get("rdma", ())), 1)
        self._logged_gbps = {s.name: s.network.link_gbps for s in record.sources if s.network}
        pairs = system.metadata.get("screen", {}).get("pairs", ())
        self.best_pair_gbps = max((p["megabytes_per_s"] / 125 for p in pairs), default=0.0)
        self.is_live, self.uses_gpus = is_live, uses_gpus(record) and not self.in_host_memory
        self.has_only_ethernet = system.metadata.get("fabric") == "ethernet" and not link_gbps
        self._system = system

    def link_of(self, curve: "Curve") -> float | None:
        """The rate that was given or detected, or else that of the NICs in the curve's logs."""
        logged = filter(None, map(self._logged_gbps.get, curve.sources))
        return self.link_gbps or min(logged, default=None)

    def share_in_reach(self, scale: Scale) -> float:
        """The share of the link that so many ranks on a node can be expected to fill."""
        return min(scale.ranks / scale.nodes / self._ports, 1)

    def tune_command(self, curve: "Curve", sizes: str) -> str:
        """Empty for a library that cannot be tuned."""
        system = self._system
        if system.backend not in LIBRARIES:
            return ""
        scale = Domains.of(system.fingerprint).on_hosts(curve.scale, None)
        is_here = scale.nodes == 1 and system.metadata.get("launcher", "local") == "local"
        return (
            f"autotune tune --backend {system.backend} --collectives {curve.collective} "
            f"--sizes {sizes} --nodes {scale.nodes} --ranks {scale.ranks}"
            f"{'' if is_here else ' --cluster cluster.yaml'}"
        )

    def is_oversubscribed(self, scale: Scale) -> bool:
        """Whether ranks outnumber cores. Such times show the scheduler, and raise no alarm."""
        return bool(self._cores_per_node and scale.ranks > scale.nodes * self._cores_per_node)


@dataclass(frozen=True, kw_only=True)
class Curve:
    """One collective at one scale. Both mappings go from bytes to time, in order of size."""

    collective: str
    scale: Scale
    median_us: Mapping[int, float]
    fastest_us: Mapping[int, float]
    """The lowest quartile of any launch. Noise only adds time, so an alarm must show here too."""
    timings: Sequence[Measurement]
    sources: tuple[str, ...] = ()

    @property
    def series(self) -> Series:
        return self.collective, self.scale.nodes, self.scale.ranks

    def cell(self, size: int) -> Cell:
        return Cell(**self.place(), bytes=size)

    def launches(self) -> list[dict[int, float]]:
        """The fastest time at each size, in each launch or log."""
        slowest_first = sorted(self.timings, key=lambda m: -(m.time_us or 0))
        launches = grouped(slowest_first, lambda m: (m.source, m.launch)).values()
        return [{m.cell.bytes: m.time_us or 0.0 for m in launch} for launch in launches]

    def place(self) -> dict[str, Any]:
        return dict(zip(("collective", "nodes", "ranks"), self.series, strict=True))

    def __str__(self) -> str:
        return f"{self.collective}, {self.scale}"


def default_timings(measurements: Iterable[Measurement]) -> list[Measurement]:
    """The default's times. Where logs were all labelled, the commonest label stands in for it."""
    timed = [m for m in measurements if m.status is Status.OK and m.time_us and m.cell.bytes]
    if defaults := [m for m in timed if not m.config and not m.env]:
        return defaults
    labels = Counter((m.config, m.env) for m in timed if m.source)
    commonest = max(labels, key=labels.__getitem__, default=None)
    return [m for m in timed if (m.config, m.env) == commonest]


def pooled_curves(timings: Iterable[Measurement]) -> list[Curve]:
    """One curve for each collective and scale, whichever hosts it ran on."""
    groups = grouped(timings, lambda m: m.cell.series)
    return [_curve(groups[series]) for series in sorted(groups)]


def curves_by_hosts(record: Record, timings: Iterable[Measurement]) -> list[Curve]:
    """One curve for each set of hosts too. A log that names no hosts is a set of its own."""
    hosts = {source.name: tuple(sorted(set(source.hosts))) for source in record.sources}
    groups: dict[tuple[Series, tuple[str, ...], str], list[Measurement]] = defaultdict(list)
    for m in timings:
        named = hosts.get(m.source, ())
        groups[m.cell.series, named, "" if named else m.source].append(m)
    return [_curve(groups[key]) for key in sorted(groups)]


def _curve(timings: Sequence[Measurement]) -> Curve:
    times: dict[int, list[float]] = defaultdict(list)
    fastest: dict[int, float] = {}
    for m in sorted(timings, key=lambda m: m.cell.bytes):
        size, time_us = m.cell.bytes, m.time_us or 0.0
        times[size].append(time_us)
        fastest[size] = min(m.p25_us or time_us, fastest.get(size, time_us))
    return Curve(
        collective=timings[0].cell.collective,
        scale=timings[0].cell.scale,
        median_us={size: statistics.median(each) for size, each in times.items()},
        fastest_us=fastest,
        timings=timings,
        sources=tuple(dict.fromkeys(m.source for m in timings if m.source)),
    )


def repeated(curves: Iterable[Curve], machine: Machine) -> list[Curve]:
    """Without what shows the scheduler, or what a live run saw in one launch only."""
    found = []
    for curve in (c for c in curves if not machine.is_oversubscribed(c.scale)):
        if not machine.is_live:
            found.append(curve)
            continue
        counts = Counter(size for launch in curve.launches() for size in launch)
        if timings := [m for m in curve.timings if counts[m.cell.bytes] > 1]:
            found.append(_curve(timings))
    return found


def widest(curves: Iterable[Curve]) -> list[Curve]:
    """Each collective's curve at its largest scale."""
    return list({c.collective: c for c in sorted(curves, key=lambda c: c.series)}.values())
