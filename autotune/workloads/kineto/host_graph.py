"""The timeline of a job whose collectives run on the host, as with MPI and gloo.

Whenever the main thread is not blocked by a collective, it is taken to compute.
"""

from bisect import bisect_right
from itertools import accumulate, pairwise

from autotune.workloads.kineto.collectives import Collective, host_barriers
from autotune.workloads.kineto.events import Events, Span, Thread, host_operation
from autotune.workloads.model import BARRIER, Kind, TracedOp


def host_operations(events: Events, collectives: list[Collective]) -> list[TracedOp]:
    spans = [(each.span, each) for each in collectives + host_barriers(events) if each.span]
    if not spans:
        return []
    main = events.steps[0].thread if events.steps else (spans[0][1].issued or spans[0][0]).thread
    lanes = {main: 0}
    idle = _IdleTimes(events, main)
    operations: list[TracedOp] = []
    awaited: dict[int, TracedOp] = {}
    blocked_until = -float("inf")
    for span, collective in sorted(spans, key=lambda pair: pair[0].end_us):
        collective.time_us = span.end_us - span.start_us
        lane = lanes.setdefault(span.thread, len(lanes))
        operation = host_operation(collective.call.collective, Kind.COMMUNICATION, *span[:2])
        operation.call = None if operation.name == BARRIER else collective.call
        operation.group, operation.lane = collective.group, lane
        operation.blocks_host = lane == 0
        operations.append(operation)
        if lane:
            issued = min((collective.issued or span).start_us, span.start_us)
            operation.issued_us = issued
            since = max(idle.since(span.end_us), issued, blocked_until)
            if since >= span.end_us:
                continue
            wait = host_operation("wait", Kind.HOST, since, span.end_us, blocks_host=True)
            awaited[id(wait)] = operation
            operations.append(wait)
        blocked_until = span.end_us
    operations += _compute_between(operations, events.steps)
    operations.sort(key=lambda each: each.issued_us or 0.0)

    positions = {id(operation): position for position, operation in enumerate(operations)}
    previous: dict[int, int] = {}
    for position, operation in enumerate(operations):
        after = [previous[operation.lane]] if operation.lane in previous else []
        if id(operation) in awaited:
            after.append(positions[id(awaited[id(operation)])])
        operation.after, previous[operation.lane] = tuple(after), position
    return operations


class _IdleTimes:
    def __init__(self, events: Events, thread: Thread) -> None:
        times = events.busy_us[thread]
        spans = sorted(zip(times[::2], times[1::2], strict=True))
        self._starts = [start for start, _ in spans]
        self._ends = list(accumulate((end for _, end in spans), max))

    def since(self, time_us: float) -> float:
        """When the thread left its last operator. That is later if it is still in one."""
        index = bisect_right(self._starts, time_us) - 1
        return self._ends[index] if index >= 0 else -float("inf")


def _compute_between(operations: list[TracedOp], steps: list[Span]) -> list[TracedOp]:
    blocked = [
        (each.start_us or 0.0, (each.start_us or 0.0) + (each.duration_us or 0.0))
        for each in operations
        if each.blocks_host
    ]
    marks = sorted(blocked + [(time, time) for step in steps for time in step[:2]])
    free_from = accumulate((end for _, end in marks), max)
    return [
        host_operation("compute", Kind.COMPUTE, start, end)
        for start, (_, (end, _)) in zip(free_from, pairwise(marks), strict=False)
        if end > start
    ]
