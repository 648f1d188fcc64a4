"""The ranks' timelines, with each collective matched across the ranks that took part."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from autotune.workloads.model import BARRIER, Kind, RankTrace, TracedOp, Workload


@dataclass(frozen=True)
class Unknown:
    """Stands for a figure that the input cannot give."""

    reason: str


NO_TIMELINE = Unknown("the input has no timeline. `autotune trace` records one for torch and MPI")


class TimedOp(NamedTuple):
    issued_us: float
    """Its start, where the trace has no host side."""
    start_us: float
    end_us: float
    after: tuple[int, ...]
    operation: TracedOp

    @property
    def duration_us(self) -> float:
        return self.end_us - self.start_us


class Match(NamedTuple):
    """One collective, on all the traced ranks that took part."""

    number: int
    members: int
    transfer_us: float
    """The shortest of their durations: the last rank to arrive waits for nobody."""


@dataclass(kw_only=True)
class Timeline:
    trace: RankTrace
    items: list[TimedOp]
    """In the order of issue. Each comes after all that it waits for."""
    marks_us: list[tuple[float, float]]
    """The start and end of each step on the host. Empty if steps are not marked."""
    steps_us: list[tuple[float, float]]
    """The same, once the work issued by then is done. The whole trace if none is marked."""
    matches: dict[int, Match] = field(default_factory=dict)
    """By position in `items`."""

    @property
    def step_us(self) -> float:
        return sum(end - start for start, end in self.steps_us) / len(self.steps_us)

    def communication(self) -> Iterator[tuple[int, TimedOp]]:
        kind = Kind.COMMUNICATION
        return (pair for pair in enumerate(self.items) if pair[1].operation.kind is kind)

    def transfer_us(self, position: int) -> float:
        """An operation's time without waiting, or all of it if it has no match."""
        match = self.matches.get(position)
        return match.transfer_us if match else self.items[position].duration_us


@dataclass(frozen=True, kw_only=True)
class TracedJob:
    timelines: list[Timeline]
    unmatched: Unknown | None
    """Why no collective could be matched across ranks."""
    notes: tuple[str, ...] = ()

    @property
    def step_us(self) -> float:
        return sum(timeline.step_us for timeline in self.timelines) / len(self.timelines)

    def communication(self) -> Iterator[tuple[TimedOp, float]]:
        """Every rank's communication operations, each with its transfer time."""
        return (
            (item, t.transfer_us(at)) for t in self.timelines for at, item in t.communication()
        )

    @property
    def has_steps(self) -> bool:
        return all(timeline.marks_us for timeline in self.timelines)


def traced_job(workload: Workload) -> TracedJob | None:
    timelines = [timeline for trace in workload.traces if (timeline := _timeline(trace))]
    # The mean of one rank's step and another's whole trace would be neither.
    timelines = [timeline for timeline in timelines if timeline.marks_us] or timelines
    if not timelines:
        return None
    ranks = [timeline.trace.rank for timeline in timelines]
    if len(timelines) == 1:
        reason = "one rank's trace cannot show it. Give the traces of all ranks"
    elif any(timeline.trace.is_sampled for timeline in timelines):
        reason = "events were sampled, so the ranks' calls cannot be matched"
    elif None in ranks or len(set(ranks)) < len(ranks):
        reason = "the traces are not of different, numbered ranks"
    elif _match(timelines):
        return TracedJob(timelines=timelines, unmatched=None, notes=tuple(_limits(timelines)))
    else:
        reason = "the ranks' traces do not hold the same collectives in the same order"
    return TracedJob(timelines=timelines, unmatched=Unknown(reason))


def _timeline(trace: RankTrace) -> Timeline | None:
    def issue(position: int) -> float:
        operation = trace.operations[position]
        return (operation.start_us or 0.0) if operation.issued_us is None else operation.issued_us

    timed = (
        position
        for position, operation in enumerate(trace.operations)
        if operation.start_us is not None and operation.duration_us is not None
    )
    items: list[TimedOp] = []
    moved: list[int | None] = [None] * len(trace.operations)
    for position in sorted(timed, key=issue):
        operation = trace.operations[position]
        start = operation.start_us or 0.0
        after = tuple([new for old in operation.after if (new := moved[old]) is not None])
        moved[position] = len(items)
        end = start + (operation.duration_us or 0.0)
        items.append(TimedOp(issue(position), start, end, after, operation))
    work = [item for item in items if item.operation.kind is not Kind.HOST]
    if not any(item.end_us > item.start_us for item in work):
        return None

    issues = [item.issued_us for item in work]
    done_by = [-float("inf"), *accumulate((item.end_us for item in work), max)]

    def drained(time_us: float) -> float:
        return max(time_us, done_by[bisect_left(issues, time_us)])

    # A profiler that stops just after a step leaves a last, empty one.
    marks = [
        (start, start + duration)
        for start, duration in sorted(trace.steps_us)
        if bisect_left(issues, start) < bisect_left(issues, start + duration)
        and drained(start) < drained(start + duration)
    ]
    steps = [(drained(start), drained(end)) for start, end in marks]
    whole = min(item.start_us for item in work), done_by[-1]
    return Timeline(trace=trace, items=items, marks_us=marks, steps_us=steps or [whole])


def _match(timelines: Sequence[Timeline]) -> bool:
    """Match collectives across ranks by their order in each group, so no clock is shared."""
    groups: dict[object, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))
    for index, timeline in enumerate(timelines):
        for position, item in timeline.communication():
            call = item.operation.call
            if call and call.collective != "sendrecv":
                groups[item.operation.group, call.ranks][index].append(position)
            elif item.operation.name == BARRIER:
                groups[item.operation.group, BARRIER][index].append(position)
    number = 0
    for members in groups.values():
        orders = {
            tuple(_signature(timelines[index].items[position]) for position in positions)
            for index, positions in members.items()
        }
        first, its_positions = next(iter(members.items()))
        call = timelines[first].items[its_positions[0]].operation.call
        if len(orders) > 1 or not 1 < len(members) <= ((call and call.ranks) or len(members)):
            continue
        for positions in zip(*members.values(), strict=True):
            places = [(timelines[i], at) for i, at in zip(members, positions, strict=True)]
            transfer = min(timeline.transfer_us(position) for timeline, position in places)
            number += 1
            for timeline, position in places:
                timeline.matches[position] = Match(number, len(members), transfer)
    return number > 0


def _signature(item: TimedOp) -> tuple[str, int | None] | None:
    call = item.operation.call
    # Only these have the same size on every rank.
    is_even = call and call.collective in ("allreduce", "broadcast", "reduce")
    return call and (call.collective, call.bytes if is_even else None)


def _limits(timelines: Sequence[Timeline]) -> Iterator[str]:
    pairs = [(t.matches.get(at), item) for t in timelines for at, item in t.communication()]
    if any(match and item.operation.group is None for match, item in pairs):
        yield "The traces name no process groups, so calls were matched across ranks by order."
    if unmatched := sum(match is None for match, _ in pairs):
        yield (
            f"{unmatched:,} of {len(pairs):,} communication operations were not matched "
            "across ranks, so their waiting counts as transfer."
        )
    if (size := timelines[0].trace.world_size) and size > len(timelines):
        yield (
            f"Only {len(timelines)} of {size} ranks were traced. "
            "Waiting for the others counts as transfer."
        )
