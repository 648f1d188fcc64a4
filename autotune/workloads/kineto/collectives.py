"""Count each collective once, though a trace shows it at up to five levels."""

from bisect import bisect_right
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Generic, TypeVar

from autotune.workloads.kineto import metadata
from autotune.workloads.kineto.events import ANNOTATIONS, Events, Span, Thread
from autotune.workloads.model import BARRIER, Call, Kind

_Item = TypeVar("_Item")
_MOST_IN_FLIGHT = 256
Workers = Mapping[str, tuple[str | None, int | None]]
"""By thread, the group that it works for and that group's size. gloo's events name neither."""


@dataclass(kw_only=True, slots=True)
class Collective:
    call: Call
    group: str | None = None
    span: Span | None = None
    """On the host. A replayed CUDA graph, for one, has only kernels."""
    issued: Span | None = None
    """The `c10d::*` operator, where a worker thread runs the collective."""
    external_id: int | None = None
    time_us: float | None = None


class Enclosing(Generic[_Item]):
    """Finds the span, among some that do not nest, in which another starts."""

    def __init__(self, items: Iterable[tuple[Span, _Item]]) -> None:
        self._items: dict[Thread, list[tuple[Span, _Item]]] = defaultdict(list)
        for span, item in sorted(items, key=lambda pair: pair[0].start_us):
            self._items[span.thread].append((span, item))

    def around(self, inner: Span) -> _Item | None:
        items = self._items.get(inner.thread, [])
        index = bisect_right(items, inner.start_us, key=lambda pair: pair[0].start_us) - 1
        return items[index][1] if index >= 0 and inner.start_us < items[index][0].end_us else None


def host_collectives(
    events: Events, given_ranks: int | None, workers: Workers
) -> list[Collective]:
    """Take `record_param_comms` where it describes the call, and otherwise the annotation."""
    found = [
        Collective(
            call=call,
            group=metadata.group_of(span.args),
            span=span,
            external_id=metadata.whole_number(span.args.get("External id")),
        )
        for span in events.host
        if span.name == "record_param_comms" and (call := metadata.described_call(span.args))
    ]
    described = Enclosing((each.span, each) for each in found if each.span)
    operators = _named(events, ("c10d::",))
    annotations = _named(events, ANNOTATIONS)
    outers = Enclosing((span, span) for span in operators)
    annotated_threads = {span.thread for span in annotations}
    if found and not annotated_threads & {each.span.thread for each in found if each.span}:
        annotations = []  # Worker threads repeat the records.
    issuers = _issuers(operators, annotations)
    for span, issuer in zip(annotations, issuers, strict=True):
        name = metadata.collective_named(span.name)
        if name and not described.around(span):
            outer = outers.around(span) or issuer
            # gloo runs some collectives as others, and labels them with what it ran.
            name = (outer and metadata.collective_named(outer.name)) or name
            group, size = workers.get(str(span.thread[1]), (None, None))
            shapes = span.args, outer.args if outer else {}
            call = metadata.shaped_call(name, *shapes, size or given_ranks)
            call = call._replace(ranks=size or call.ranks)
            found.append(Collective(call=call, group=group, span=span, issued=outer))
    return sorted(found, key=lambda each: each.span.start_us if each.span else 0)


def _issuers(operators: list[Span], annotations: list[Span]) -> list[Span | None]:
    """The operator of each annotation. Groups have their own threads, so one may overtake."""
    if len(operators) != len(annotations):
        return [None] * len(annotations)
    waiting, found = deque(operators), list[Span | None]()
    for span in annotations:
        earlier = islice(waiting, _MOST_IN_FLIGHT)
        fitting = (o for o in earlier if o.start_us <= span.start_us and _could_run_as(o, span))
        found.append(issuer := next(fitting, waiting[0]))
        waiting.remove(issuer)
    return found


def _could_run_as(operator: Span, annotation: Span) -> bool:
    """Whether gloo's worker could be running this `c10d::*` operator, by kind and shape."""
    kinds = metadata.collective_named(operator.name), metadata.collective_named(annotation.name)
    if kinds[0] != kinds[1] and kinds != ("reduce_scatter", "allreduce"):
        return False
    shapes = annotation.args.get("Input Dims")
    shape = str(shapes[0]) if isinstance(shapes, list) and shapes else ""
    return shape in str(operator.args.get("Input Dims"))


def other_calls(events: Events, workers: Workers) -> list[Collective]:
    """Find the barriers and other calls that are not tuned. Their time is no compute."""
    recorded = [
        Collective(call=Call(name[:40], None, None), group=metadata.group_of(span.args), span=span)
        for span in events.host
        if span.name == "record_param_comms"
        and isinstance(name := span.args.get("Collective name"), str)
        and name not in ("", *metadata.NO_CALLS)
        and not metadata.collective_named(name)
    ]
    return recorded or [
        Collective(
            call=Call(BARRIER, None, None),
            group=workers.get(str(span.thread[1]), (None,))[0],
            span=span,
        )
        for span in events.host
        if span.name.startswith(ANNOTATIONS) and span.name.endswith(BARRIER)
    ]


def _named(events: Events, prefixes: tuple[str, ...]) -> list[Span]:
    chosen = (span for span in events.host if span.name.startswith(prefixes))
    named = (span for span in chosen if metadata.collective_named(span.name))
    return sorted(named, key=lambda span: span.start_us)


def pair_kernels(events: Events, on_host: list[Collective]) -> list[Collective]:
    """Give kernels their calls and calls their times. Returns the calls that only kernels show."""
    by_place = Enclosing((each.span, each) for each in on_host if each.span)
    by_id = {each.external_id: each for each in on_host if each.external_id}
    orphans = []
    for position, args in events.kernel_args.items():
        kernel = events.device[position]
        launch = events.launches.get(events.correlations[position])
        call = metadata.described_call(args)
        owner = by_place.around(launch) if launch else None
        if owner is None and call:
            owner = by_id.get(metadata.whole_number(args.get("External id")) or 0)
        if owner:
            if call and owner.call.ranks is None:
                owner.call, owner.group = call, metadata.group_of(args)
            kernel.call, kernel.group = owner.call, owner.group
            owner.time_us = (owner.time_us or 0) + (kernel.duration_us or 0)
        elif call:
            kernel.call, kernel.group = call, metadata.group_of(args)
            orphans.append(kernel)
        elif name := metadata.collective_of_kernel(kernel.name):
            kernel.call = Call(name, None, None)
            orphans.append(kernel)

    _time_by_copy_engines(events, on_host, by_place)

    # A kernel that lost its link may belong to a call that is already counted.
    untimed: dict[Call, list[Collective]] = defaultdict(list)
    for each in reversed(on_host):
        if each.time_us is None:
            untimed[each.call].append(each)
    spare = Counter(each.call.collective for each in on_host if each.time_us is None)
    extra = []
    for kernel in orphans:
        assert kernel.call
        if untimed[kernel.call]:
            untimed[kernel.call].pop().time_us = kernel.duration_us
            spare[kernel.call.collective] -= 1
        elif kernel.call.bytes is None and spare[kernel.call.collective] > 0:
            spare[kernel.call.collective] -= 1
        else:
            extra.append(Collective(call=kernel.call, time_us=kernel.duration_us))
    return extra


def _time_by_copy_engines(
    events: Events, on_host: list[Collective], by_place: Enclosing[Collective]
) -> None:
    """A call with no kernel of the library's is the copies and signals that it launched itself.

    They become one operation. On one rank a call is a plain copy, and stays one.
    """
    untimed = {c.external_id: c for c in on_host if c.time_us is None and c.call.ranks != 1}
    untimed.pop(None, None)
    parts = defaultdict(list)
    for position, number in enumerate(events.external_ids if untimed else ()):
        launch = number in untimed and events.launches.get(events.correlations[position])
        if launch and by_place.around(launch) is untimed[number]:
            parts[number].append(position)
    for number, positions in parts.items():
        owner, pieces = untimed[number], [events.device[at] for at in positions]
        start_us = min(each.start_us or 0.0 for each in pieces)
        end_us = max((each.start_us or 0.0) + (each.duration_us or 0.0) for each in pieces)
        whole = pieces[0]
        whole.kind, whole.call, whole.group = Kind.COMMUNICATION, owner.call, owner.group
        whole.start_us, whole.sm_share, whole.bypasses_library = start_us, None, False
        whole.duration_us = owner.time_us = end_us - start_us
    if parts:
        events.drop_device({at for positions in parts.values() for at in positions[1:]})
