"""Where a step's time goes. Times are one rank's, per step, and means over the traced ranks."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from statistics import fmean

import numpy as np
from numpy.typing import NDArray

from autotune.whatif.timelines import Timeline, TracedJob, Unknown
from autotune.workloads.model import Kind

# Below this share of a step, the spread in waiting singles out no rank.
_STRAGGLER_SHARE = 0.01


@dataclass(frozen=True, kw_only=True)
class RankTiming:
    rank: int | None
    step_us: float
    compute_us: float
    communication_us: float
    exposed_us: float
    """Communication with no compute beside it."""
    waiting_us: float | None
    exposed_waiting_us: float | None
    copy_us: float
    exposed_copy_us: float
    idle_us: float


@dataclass(frozen=True, kw_only=True)
class StepTime:
    time_us: float
    count: int
    """Zero if no steps are marked. The whole trace then stands for one."""
    host_time_us: float | None
    """The mean of the `ProfilerStep` marks, which ignore work still queued on the device."""
    compute_us: float
    idle_us: float


@dataclass(frozen=True, kw_only=True)
class Communication:
    time_us: float
    share: float
    overlap: float
    exposed_us: float
    exposed_share: float


@dataclass(frozen=True, kw_only=True)
class Waiting:
    waiting_us: float
    transfer_us: float


@dataclass(frozen=True, kw_only=True)
class Straggler:
    rank: int | None
    """None if no rank stands out."""
    lead_us: float
    """How much longer the other ranks wait than the one that waits least."""


@dataclass(frozen=True, kw_only=True)
class Copies:
    time_us: float
    exposed_us: float
    gb_per_s: float | None


class Intervals:
    """A set of time intervals, in which overlapping operations count once."""

    def __init__(self, spans: Iterable[tuple[float, float]] | NDArray[np.float64]) -> None:
        given = spans if isinstance(spans, np.ndarray) else list(spans)
        pairs = np.asarray(given, dtype=float).reshape(-1, 2)
        pairs = pairs[pairs[:, 1] > pairs[:, 0]]
        pairs = pairs[np.argsort(pairs[:, 0])]
        starts, latest_end = pairs[:, 0], np.maximum.accumulate(pairs[:, 1])
        opens = np.ones(len(pairs), bool)
        opens[1:] = starts[1:] > latest_end[:-1]
        self.spans = np.column_stack([starts[opens], latest_end[np.roll(opens, -1)]])

    @property
    def length(self) -> float:
        return float(np.diff(self.spans).sum())

    def __or__(self, other: "Intervals") -> "Intervals":
        return Intervals(np.concatenate([self.spans, other.spans]))

    def __and__(self, other: "Intervals") -> "Intervals":
        edges = np.concatenate([self.spans, other.spans]).ravel()
        order = np.argsort(edges)
        depth = np.cumsum(np.where(order % 2, -1, 1))
        both = np.flatnonzero(depth == 2)
        return Intervals(np.column_stack([edges[order[both]], edges[order[both + 1]]]))


def rank_timing(timeline: Timeline) -> RankTiming:
    spans = defaultdict(list)
    for item in timeline.items:
        spans[item.operation.kind].append((item.start_us, item.end_us))
    steps, count = Intervals(timeline.steps_us), len(timeline.steps_us)
    compute, communication, copies = (
        Intervals(spans[kind]) & steps for kind in (Kind.COMPUTE, Kind.COMMUNICATION, Kind.MEMORY)
    )
    transfer = steps & Intervals(
        (item.end_us - timeline.transfer_us(position), item.end_us)
        for position, item in timeline.communication()
    )

    def beyond(whole: Intervals, part: Intervals) -> float:
        return max((whole | part).length - part.length, 0.0) / count

    is_matched = bool(timeline.matches)
    return RankTiming(
        rank=timeline.trace.rank,
        step_us=timeline.step_us,
        compute_us=compute.length / count,
        communication_us=communication.length / count,
        exposed_us=beyond(communication, compute),
        waiting_us=beyond(communication, transfer) if is_matched else None,
        exposed_waiting_us=beyond(communication, transfer | compute) if is_matched else None,
        copy_us=copies.length / count,
        exposed_copy_us=beyond(copies, compute | communication),
        idle_us=beyond(steps, compute | communication | copies),
    )


def step(job: TracedJob, ranks: list[RankTiming]) -> StepTime:
    marks = [end - start for each in job.timelines for start, end in each.marks_us]
    return StepTime(
        time_us=job.step_us,
        count=min(len(timeline.marks_us) for timeline in job.timelines),
        host_time_us=fmean(marks) if marks else None,
        compute_us=fmean(rank.compute_us for rank in ranks),
        idle_us=fmean(rank.idle_us for rank in ranks),
    )


def communication(ranks: list[RankTiming]) -> Communication | Unknown:
    time_us = fmean(rank.communication_us for rank in ranks)
    exposed_us = fmean(rank.exposed_us for rank in ranks)
    step_us = fmean(rank.step_us for rank in ranks)
    if not time_us:
        return Unknown("the traced steps hold no timed communication")
    return Communication(
        time_us=time_us,
        share=time_us / step_us,
        overlap=max(1 - exposed_us / time_us, 0.0),
        exposed_us=exposed_us,
        exposed_share=exposed_us / step_us,
    )


def waiting(job: TracedJob, ranks: list[RankTiming]) -> Waiting | Unknown:
    if job.unmatched:
        return job.unmatched
    waiting_us = fmean(rank.waiting_us or 0.0 for rank in ranks)
    total_us = fmean(rank.communication_us for rank in ranks)
    return Waiting(waiting_us=waiting_us, transfer_us=total_us - waiting_us)


def load_imbalance(ranks: list[RankTiming]) -> float | Unknown:
    """The busiest rank's compute time over the least busy one's."""
    times = [rank.compute_us for rank in ranks]
    if len({rank.rank for rank in ranks}) < 2:
        return Unknown("one rank's trace cannot show it. Give the traces of all ranks")
    return max(times) / min(times) if min(times) else Unknown("a rank's trace has no compute")


def straggler(job: TracedJob, ranks: list[RankTiming]) -> Straggler | Unknown:
    if job.unmatched:
        return job.unmatched
    waits = {rank.rank: rank.waiting_us for rank in ranks if rank.waiting_us is not None}
    latest = min(waits, key=waits.__getitem__)
    least_us = waits.pop(latest)
    lead_us = fmean(waits.values()) - least_us
    stands_out = lead_us >= _STRAGGLER_SHARE * job.step_us
    return Straggler(rank=latest if stands_out else None, lead_us=lead_us)


def sm_share(job: TracedJob) -> float | Unknown:
    items = (item for item, _ in job.communication())
    shares = [(share, i.duration_us) for i in items if (share := i.operation.sm_share) is not None]
    if not (total_us := sum(time for _, time in shares)):
        return Unknown("no communication kernel has a recorded grid, as on ROCm or on the host")
    return sum(share * time for share, time in shares) / total_us


def copies(job: TracedJob, ranks: list[RankTiming]) -> Copies | Unknown:
    items = [item for timeline in job.timelines for item in timeline.items]
    if not any(item.operation.lane and item.operation.kind is Kind.COMPUTE for item in items):
        return Unknown("the trace records no computation on a device")
    sized = [(size, item.duration_us) for item in items if (size := item.operation.copied_bytes)]
    time_us = sum(time for _, time in sized)
    return Copies(
        time_us=fmean(rank.copy_us for rank in ranks),
        exposed_us=fmean(rank.exposed_copy_us for rank in ranks),
        gb_per_s=sum(size for size, _ in sized) / time_us / 1e3 if time_us else None,
    )
