"""From a profiler trace to one rank's calls, timeline, and notes on what the trace lacks."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from statistics import fmean
from typing import IO, Any

from autotune.core.cell import MAX_RANKS
from autotune.core.errors import plural
from autotune.workloads.gc_disabled import gc_disabled
from autotune.workloads.kineto.collectives import (
    Collective,
    host_collectives,
    other_calls,
    pair_kernels,
)
from autotune.workloads.kineto.device_graph import device_operations
from autotune.workloads.kineto.events import Events
from autotune.workloads.kineto.host_graph import host_operations
from autotune.workloads.kineto.metadata import group_facts, group_of, whole_number
from autotune.workloads.kineto.stream import EventStream
from autotune.workloads.model import Assumption, Call, GroupFacts, RankTrace, TracedOp, Usage

_HOST_BACKENDS = ("mpi", "gloo")


@gc_disabled()
def read_kineto(path: Path, stream: IO[bytes], ranks: int | None = None) -> list[RankTrace]:
    """Read one rank's trace from `stream`, which is unpacked UTF-8. `path` is for messages.

    `ranks` sizes an all-gather of which an old trace records only one rank's block.
    """
    source, events = EventStream(path, stream), Events()
    for batch in source.batches():
        events.add(batch)
    events.steps.sort(key=lambda step: step.start_us)
    job = _mapping(source.header.get("distributedInfo"))
    size = _only_group_size(job)
    owners = {k: _mapping(v) for k, v in _mapping(source.header.get("autotune_threads")).items()}
    workers = {
        thread: (group_of(args), len(group_facts(args).members or ()) or None)
        for thread, args in owners.items()
    }
    collectives = host_collectives(events, size or ranks, workers)
    others = other_calls(events, workers)
    runs_on_host = not events.kernel_args and (
        job.get("backend") in _HOST_BACKENDS
        or any(span.name.startswith(_HOST_BACKENDS) for span in events.host)
    )
    if runs_on_host:
        operations = host_operations(events, collectives + others)
    else:
        collectives += pair_kernels(events, collectives)
        operations = device_operations(events)

    reductions = _mapping(source.header.get("autotune_reductions"))
    if size or reductions:
        holders: list[Collective | TracedOp] = [*collectives, *operations]
        for each in holders:
            if call := each.call:
                reduction = reductions.get(f"{call.collective} {call.bytes}")
                if call.ranks is None or reduction:
                    known = reduction if reduction in ("sum", "avg") else None
                    each.call = call._replace(ranks=call.ranks or size, reduction=known)
    devices = source.header.get("deviceProperties")
    device = _mapping(devices[0] if isinstance(devices, list) and devices else None).get("name")
    host = source.header.get("host_name")
    trace = RankTrace(
        source=path,
        format="kineto",
        rank=whole_number(job.get("rank"), MAX_RANKS),
        world_size=whole_number(job.get("world_size"), MAX_RANKS) or None,
        host=host if isinstance(host, str) else None,
        device=device if isinstance(device, str) else None,
        runs_on_host=runs_on_host,
        calls=_usage(collectives),
        other_calls={call.collective: usage for call, usage in _usage(others).items()},
        groups=_groups(
            *owners.values(), *events.kernel_args.values(), *(s.args for s in events.host)
        ),
        operations=operations,
        steps_us=[(step.start_us, step.end_us - step.start_us) for step in events.steps],
        is_sampled=events.is_sampled(),
        notes=list(_notes(events, collectives)),
        assumptions=_assumptions(_mapping(source.header.get("autotune_assumptions"))),
    )
    return [trace]


def _mapping(value: object) -> Mapping[str, Any]:
    return value if isinstance(value, dict) else {}


def _groups(*described: Mapping[str, Any]) -> dict[str, GroupFacts]:
    latest = {group_of(args): args for args in described}
    return {group: group_facts(args) for group, args in latest.items() if group}


def _assumptions(entries: Mapping[str, Any]) -> dict[str, Assumption]:
    return {
        key: Assumption(met if isinstance(met := entry.get("met"), bool) else None, reason)
        for key, entry in entries.items()
        if isinstance(reason := _mapping(entry).get("reason"), str)
    }


def _only_group_size(job: Mapping[str, Any]) -> int | None:
    """The size of every process group, if the trace lists them and they are all alike."""
    groups = job.get("pg_config")
    if not isinstance(groups, list):
        return None
    sizes = {whole_number(_mapping(group).get("pg_size"), MAX_RANKS) for group in groups}
    return sizes.pop() if len(sizes) == 1 else None


def _usage(collectives: list[Collective]) -> dict[Call, Usage]:
    times: dict[Call, list[float | None]] = defaultdict(list)
    for each in collectives:
        times[each.call].append(each.time_us)
    usage = {}
    for call, each_us in times.items():
        known = [time for time in each_us if time is not None]
        usage[call] = Usage(len(each_us), fmean(known) * len(each_us) if known else None)
    return usage


def _notes(events: Events, collectives: list[Collective]) -> Iterator[str]:
    if not collectives:
        yield "The trace has no collectives. Profile a step of a job with several ranks."
    if count := sum(each.call.bytes is None for each in collectives):
        yield (
            f"No size is recorded for {plural(count, 'call')}. "
            "Profile with PyTorch 2.3 or later, or with record_shapes=True."
        )
    if events.is_sampled():
        yield (
            "Most events were sampled or filtered out, so counts and busy times are lower bounds. "
            "Read the trace as the profiler wrote it."
        )
    if count := sum(each.time_us is None for each in collectives):
        cause = (
            "events were sampled, or the trace ended first"
            if events.device
            else "profile with ProfilerActivity.CUDA too"
        )
        yield f"No kernel was found for {plural(count, 'call')}, counted but not timed: {cause}."
    if count := sum(events.device[position].call is None for position in events.kernel_args):
        yield (
            f"No metadata or host call was found for {plural(count, 'communication kernel')}, "
            "timed but not counted among the calls. That happens to barriers, to launches from "
            "before the trace began, and where events were sampled."
        )
    if count := sum(operation.bypasses_library for operation in events.device):
        yield (
            f"The framework ran {plural(count, 'communication kernel')} of its own, outside c10d "
            "and NCCL, with no size or group recorded. They are timed but not counted among the "
            "calls, and tuning cannot change them."
        )
