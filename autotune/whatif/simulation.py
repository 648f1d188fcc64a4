"""Simulate the traced dependency graph with other transfer times.

An operation starts once its lane is free, all that it waits for is done and the host has
issued it, plus whatever further delay it had in the trace. The host runs at its traced pace,
and moves only where it blocks. Ranks meet at each matched collective.
"""

import math
from collections import defaultdict, deque
from collections.abc import Callable, Generator
from statistics import fmean

from autotune.whatif.timelines import Match, Timeline, TracedJob
from autotune.workloads.model import Kind, TracedOp

Transfer = Callable[[TracedOp, float], float]
"""An operation's new transfer time, given its traced one."""

# A rank yields how much later it arrives than the last rank did in the trace. It is sent the
# latest such arrival of all members, and returns by how much its mean step time changed.
_Rank = Generator[tuple[Match, float], float | None, float]


def unchanged(operation: TracedOp, transfer_us: float) -> float:
    return transfer_us


def simulate(job: TracedJob, transfer: Transfer, *, max_delay_us: float = math.inf) -> float:
    """Simulate the step time, which the rank that gains least sets.

    `max_delay_us` cuts the delays that no dependency explains.
    """
    ready: deque[tuple[_Rank, float | None]] = deque(
        (_run(timeline, transfer, max_delay_us), None) for timeline in job.timelines
    )
    arrived: dict[int, list[tuple[_Rank, float]]] = defaultdict(list)
    given_up: set[int] = set()
    changes_us: list[float] = []
    while ready or arrived:
        if not ready:
            # Ranks issued two groups' calls in different orders, which streams allow.
            number = next(iter(arrived))
            given_up.add(number)
            ready.extend((rank, None) for rank, _ in arrived.pop(number))
        rank, answer = ready.popleft()
        try:
            match, arrival = rank.send(answer)
        except StopIteration as finished:
            changes_us.append(finished.value)
            continue
        if match.number in given_up:
            ready.append((rank, None))
            continue
        arrived[match.number].append((rank, arrival))
        if len(arrived[match.number]) == match.members:
            members = arrived.pop(match.number)
            last = max(arrival for _, arrival in members)
            ready.extend((member, last) for member, _ in members)
    return job.step_us + max(changes_us)


def _run(timeline: Timeline, transfer: Transfer, max_delay_us: float) -> _Rank:
    items = timeline.items
    has_host = any(item.operation.issued_us is not None for item in items)
    pending_marks = sorted({time for mark in timeline.marks_us for time in mark}, reverse=True)
    marks: dict[float, float] = {}
    ends: list[float] = []
    last_in_lane: dict[int, int] = {}
    host_shift = 0.0
    done = traced_done = -math.inf

    for position, (issued, traced_start, traced_end, after, operation) in enumerate(items):
        while pending_marks and pending_marks[-1] <= issued:
            mark = pending_marks.pop()
            marks[mark] = max(mark + host_shift, done)
        traced_ready = ready = -math.inf
        if operation.issued_us is not None:
            traced_ready, ready = issued, issued + host_shift
        previous = last_in_lane.get(operation.lane)
        for other in after if previous is None or previous in after else (*after, previous):
            if items[other].end_us > traced_ready:
                traced_ready = items[other].end_us
            if ends[other] > ready:
                ready = ends[other]
        if ready == -math.inf:
            traced_ready, ready = traced_start, traced_start + host_shift

        if operation.kind is Kind.HOST and operation.blocks_host:
            end = ready + min(traced_end - traced_ready, max_delay_us)
        else:
            start = ready + min(traced_start - traced_ready, max_delay_us)
            duration = traced_end - traced_start
            if operation.kind is Kind.COMMUNICATION:
                moving = timeline.transfer_us(position)
                waiting = duration - moving
                if match := timeline.matches.get(position):
                    arrival = start - traced_start - waiting
                    last = yield match, arrival
                    waiting = waiting if last is None else last - arrival
                duration = waiting + transfer(operation, moving)
            end = start + duration
        ends.append(end)
        last_in_lane[operation.lane] = position
        if operation.kind is not Kind.HOST:
            done, traced_done = max(done, end), max(traced_done, traced_end)
            if not has_host:
                host_shift = done - traced_done
        if operation.blocks_host:
            host_shift = end - traced_end

    if not timeline.marks_us:
        return done - traced_done
    marks |= {mark: max(mark + host_shift, done) for mark in pending_marks}
    return fmean(marks[end] - marks[start] for start, end in timeline.marks_us) - timeline.step_us
