"""Work out what each GPU operation waited for.

A trace has each stream's order and each launch, but not the events that streams wait on.
Those waits are inferred from where the host asked for one and from who finished just before.
"""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterator

from autotune.workloads.kineto.collectives import Enclosing
from autotune.workloads.kineto.events import ANNOTATIONS, Events, host_operation
from autotune.workloads.model import Kind, TracedOp

# Older traces round to whole microseconds, and the host's clock is not quite the device's.
_SLACK_US = 2.0
# CUDA queues about a thousand launches. Then each further one blocks until there is room.
_FULL_QUEUE = 512
_SLOW_LAUNCH_US = 30.0


class _Lane:
    def __init__(self) -> None:
        self.ends_us: list[float] = []
        self.positions: list[int] = []

    def last_done_by(self, time_us: float) -> tuple[float, int] | None:
        index = bisect_right(self.ends_us, time_us + _SLACK_US) - 1
        return (self.ends_us[index], self.positions[index]) if index >= 0 else None


def device_operations(events: Events) -> list[TracedOp]:
    """The device's operations and the host's waits for them, in the order of their issue."""
    _set_issue_times(events)
    operations = sorted([*events.device, *_host_waits(events)], key=_issue_order)
    stream_waits = _stream_waits(events)
    lanes: dict[int, _Lane] = defaultdict(_Lane)
    latest = _Lane()
    for position, operation in enumerate(operations):
        start = operation.start_us or 0.0
        end = start + (operation.duration_us or 0.0)
        if operation.blocks_host:
            done = [found for lane in lanes.values() if (found := lane.last_done_by(end))]
            if done and "Device" not in operation.name and "Ctx" not in operation.name:
                done = [max(done), *(each for each in done if each[1] == latest.positions[-1])]
            operation.after = tuple(sorted({each for _, each in done}))
            continue
        lane = latest = lanes[operation.lane]
        issued = operation.issued_us
        was_told_to_wait = operation.kind is Kind.COMMUNICATION
        while stream_waits and issued is not None and stream_waits[-1] <= issued:
            stream_waits.pop()
            was_told_to_wait = True
        free = lane.ends_us[-1] if lane.ends_us else -float("inf")
        ready = free if issued is None or issued < free else issued
        after = lane.positions[-1:]
        if was_told_to_wait or start > ready + _SLACK_US:
            for other in lanes.values():
                found = other.last_done_by(start) if other is not lane else None
                if found and (was_told_to_wait or found[0] > ready):
                    after.append(found[1])
        operation.after = tuple(after)
        lane.ends_us.append(end if end > free else free)
        lane.positions.append(position)
    return operations


def _issue_order(operation: TracedOp) -> tuple[float, float]:
    start = operation.start_us or 0.0
    return start if operation.issued_us is None else operation.issued_us, start


def _set_issue_times(events: Events) -> None:
    if not events.launches:
        return
    first_launch = min(key for key in events.launches if key is not None)
    spans = (*events.steps, events.launches[first_launch])
    before_trace = min(span.start_us for span in spans) - 1
    lanes = defaultdict(list)
    for operation, key in zip(events.device, events.correlations, strict=True):
        if launch := events.launches.get(key):
            operation.issued_us = launch.start_us
        elif key is not None and key < first_launch:
            operation.issued_us = min(before_trace, operation.start_us or 0.0)
        lanes[operation.lane].append(operation)
    for lane in lanes.values():
        # A stream runs in the order of issue, which also bounds the launches that are missing.
        limit = float("inf")
        for operation in sorted(lane, key=lambda each: each.start_us or 0.0)[::-1]:
            issued = operation.start_us if operation.issued_us is None else operation.issued_us
            limit = operation.issued_us = min(limit, issued or 0.0)


def _host_waits(events: Events) -> Iterator[TracedOp]:
    # Watchdog threads synchronise too, without holding up the job.
    launching = {launch.thread for launch in events.launches.values()}
    waits = [span for span in events.host_waits if span.thread in launching]
    issues = sorted(operation.issued_us or 0.0 for operation in events.device)
    ends = [(each.start_us or 0.0) + (each.duration_us or 0.0) for each in events.device]
    done = sorted(ends)
    blocking = {}
    for operation, key, end in zip(events.device, events.correlations, ends, strict=True):
        if not (launch := events.launches.get(key)):
            continue
        start = launch.start_us
        if (
            operation.kind is Kind.MEMORY and "DtoH" in operation.name and end <= launch.end_us
        ) or (
            launch.end_us - start > _SLOW_LAUNCH_US
            and bisect_left(issues, start) - bisect_right(done, start) >= _FULL_QUEUE
        ):
            blocking[key] = launch._replace(start_us=min(start + 1, launch.end_us))
    for span in (*waits, *blocking.values()):
        yield host_operation(span.name, Kind.HOST, span.start_us, span.end_us, blocks_host=True)


def _stream_waits(events: Events) -> list[float]:
    """When a stream was told to wait, latest first, other than by a collective for its own."""
    calls = Enclosing((span, span) for span in events.host if span.name.startswith(ANNOTATIONS))
    times = (span.start_us for span in events.stream_waits if not calls.around(span))
    return sorted(times, reverse=True)
