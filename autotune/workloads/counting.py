"""One rank's calls, from the traces of any number of ranks."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from statistics import fmean
from typing import TypeVar

from autotune.core.grouping import grouped
from autotune.workloads.model import Call, RankTrace, Usage, sum_usage

_Kind = TypeVar("_Kind", bound=Hashable)


def by_rank(traces: Sequence[RankTrace]) -> list[list[RankTrace]]:
    found: defaultdict[object, list[RankTrace]] = defaultdict(list)
    for position, trace in enumerate(traces):
        is_anonymous = trace.has_group_rank or (trace.rank is None and trace.format != "list")
        found[position if is_anonymous else (trace.world_size, trace.rank)].append(trace)
    return list(found.values())


def most_often(ranks: Iterable[Mapping[_Kind, Usage]]) -> dict[_Kind, Usage]:
    """Each kind's count on the ranks that make it most often, and their mean time."""
    entries = grouped((entry for calls in ranks for entry in calls.items()), lambda e: e[0])
    return {kind: _typical([usage for _, usage in found]) for kind, found in entries.items()}


def one_ranks_calls(ranks: Sequence[Mapping[Call, Usage]]) -> dict[Call, Usage]:
    """As `most_often`, but a call whose size differs from rank to rank still counts once.

    Such calls get the sizes of the rank with the median volume, and the ranks' mean time.
    """
    families: defaultdict[Call, list[dict[Call, Usage]]] = defaultdict(list)
    for calls in ranks:
        for family, members in grouped(calls, _family).items():
            families[family].append({call: calls[call] for call in members})
    merged: dict[Call, Usage] = {}
    for family, parts in families.items():
        united = most_often(parts)
        totals = [sum_usage((family, usage) for usage in part.values())[family] for part in parts]
        whole = _typical(totals)
        if sum(usage.count for usage in united.values()) > whole.count:
            busiest = (
                pair for pair in zip(parts, totals, strict=True) if pair[1].count == whole.count
            )
            by_volume = sorted(busiest, key=lambda pair: _volume(pair[0]))
            part, own = by_volume[len(by_volume) // 2]
            scale = whole.time_us / own.time_us if whole.time_us and own.time_us else 1
            united = {c: Usage(n, time_us and time_us * scale) for c, (n, time_us) in part.items()}
        merged |= united
    return merged


def _family(call: Call) -> Call:
    """The call without its size, if the ranks that make it together may differ in that."""
    is_free = call.is_uneven or call.collective in ("alltoall", "sendrecv")
    return call._replace(bytes=None) if is_free else call


def _volume(calls: Mapping[Call, Usage]) -> int:
    return sum((call.bytes or 0) * usage.count for call, usage in calls.items())


def _typical(usages: Sequence[Usage]) -> Usage:
    count = max(usage.count for usage in usages)
    times = [u.time_us for u in usages if u.time_us is not None and u.count == count]
    return Usage(count, fmean(times) if times else None)
