"""Merge the calls of many ranks and files into one rank's calls over the whole input."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from autotune.workloads.model import Call, RankTrace, TracedOp, Usage

SEND, RECEIVE = "send", "recv"
"""Where a source tells them apart. Each counts as one `sendrecv`."""


def sum_usage(entries: Iterable[tuple[Call, Usage]]) -> dict[Call, Usage]:
    """Sum one rank's calls by kind. A time is known only if all its parts are."""
    calls: dict[Call, Usage] = {}
    for call, usage in entries:
        count, time_us = calls.get(call, Usage(0, 0.0))
        total_us = None if time_us is None or usage.time_us is None else time_us + usage.time_us
        calls[call] = Usage(count + usage.count, total_us)
    return calls


def usage_of(operations: Iterable[TracedOp]) -> dict[Call, Usage]:
    return sum_usage((each.call, Usage(1, each.duration_us)) for each in operations if each.call)


def without_copies(traces: Iterable[RankTrace], notes: list[str]) -> list[RankTrace]:
    """Drop what an earlier file said already, such as a trace beside its packed copy."""
    kept: list[RankTrace] = []
    copies: list[str] = []
    by_rank: defaultdict[int | None, list[RankTrace]] = defaultdict(list)
    for trace in traces:
        for other in by_rank[trace.rank]:
            if other.source != trace.source and other == replace(
                trace, source=other.source, notes=other.notes
            ):
                copies.append(f"{trace.source} says the same as {other.source}")
                break
        else:
            by_rank[trace.rank].append(trace)
            kept.append(trace)
    if copies:
        others = f" So do {len(set(copies)) - 1} more." if len(set(copies)) > 1 else ""
        notes.append(f"{copies[0]}, so it counts once.{others}")
    return kept


def one_ranks_calls(traces: Sequence[RankTrace], notes: list[str]) -> dict[Call, Usage]:
    """Sum each rank's files, and take each call from the rank that makes it most often."""
    by_rank: defaultdict[object, list[RankTrace]] = defaultdict(list)
    for position, trace in enumerate(traces):
        # A log numbers ranks only within a communicator, so two processes may both be rank 0.
        is_anonymous = trace.format == "nccl-log" or (
            trace.rank is None and trace.format != "list"
        )
        by_rank[position if is_anonymous else (trace.world_size, trace.rank)].append(trace)
    usages: defaultdict[Call, list[Usage]] = defaultdict(list)
    for parts in by_rank.values():
        summed = sum_usage(item for part in parts for item in part.calls.items())
        for call, usage in summed.items():
            usages[call].append(usage)
    if repeated := next((parts for parts in by_rank.values() if len(parts) > 1), None):
        names = " and ".join(dict.fromkeys(str(part.source) for part in repeated[:2]))
        notes.append(f"Several recordings are of one rank, so their calls are added: {names}.")
    if len(sizes := {trace.world_size for trace in traces if trace.world_size}) > 1:
        listed = " and ".join(map(str, sorted(sizes)))
        notes.append(f"The files are from jobs of {listed} ranks. Give one job at a time.")
    return {call: _typical(found) for call, found in usages.items()}


def _typical(usages: list[Usage]) -> Usage:
    count = max(usage.count for usage in usages)
    times = [u.time_us for u in usages if u.time_us is not None and u.count == count]
    return Usage(count, sum(times) / len(times) if times else None)
