"""The timeline of a job whose collectives run on the host, as with MPI and gloo.

Whenever the main thread is not blocked by a collective, it is taken to compute.
"""

from bisect import bisect_right
from itertools import accumulate, pairwise

from autotune.core.cell import COLLECTIVES
from autotune.workloads.kineto.collectives import Collective
from autotune.workloads.kineto.events import Events, Span, host_operation
from autotune.workloads.model import Kind, TracedOp


def host_operations(events: Events, collectives: list[Collective]) -> list[TracedOp]:
    spans = [(each.span, each) for each in collectives if each.span]
    if not spans:
        return []
    main = events.steps[0].thread if events.steps else (spans[0][1].issued or spans[0][0]).thread
    lanes = {main: 0}
    busy = sorted(zip(events.busy_us[main][::2], events.busy_us[main][1::2], strict=True))
    # When the main thread was free again, by the number of operators that it had begun.
    idle_from = list(accumulate((end for _, end in busy), max, initial=-float("inf")))
    operations: list[TracedOp] = []
    awaited: dict[int, TracedOp] = {}
    blocked_until = -float("inf")
    for span, collective in sorted(spans, key=lambda pair: pair[0].end_us):
        collective.time_us = span.end_us - span.start_us
        lane = lanes.setdefault(span.thread, len(lanes))
        operation = host_operation(collective.call.collective, Kind.COMMUNICATION, *span[:2])
        operation.call = collective.call if operation.name in COLLECTIVES else None
        operation.group, operation.lane = collective.group, lane
        operation.blocks_host = lane == 0
        operations.append(operation)
        if lane:
            issued = min((collective.issued or span).start_us, span.start_us)
            operation.issued_us = issued
            begun = bisect_right(busy, span.end_us, key=lambda each: each[0])
            since = max(idle_from[begun], issued, blocked_until)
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
