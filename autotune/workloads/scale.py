"""Fill in group sizes and node counts from options and host names, and note what is unknown."""

import math
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from autotune.core.cell import BLOCKED, MAX_RANKS
from autotune.core.domains import NO_DOMAINS, Domains
from autotune.core.errors import InputError, plural
from autotune.workloads.model import Call, RankTrace, Usage, sum_usage


@dataclass(frozen=True, kw_only=True)
class ScaleHints:
    """The --ranks, --nodes and --ranks-per-node options. None overrides what a file says."""

    ranks: int | None = None
    """The size of every group that a file leaves open."""
    nodes: int | None = None
    """The whole job's."""
    ranks_per_node: int | None = None
    """How many of a group's ranks share a node."""
    domains: Domains = NO_DOMAINS
    """The options count hosts, and a call counts nodes as its library does."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, int) and not 1 <= value <= MAX_RANKS:
                option = name.replace("_", "-")
                raise InputError(f"--{option} is {value}. Make it 1 to {MAX_RANKS:,}.")

    def fill(self, traces: list[RankTrace]) -> None:
        largest = max((c.ranks or self.ranks or 0 for t in traces for c in t.calls), default=0)
        for trace in traces:
            _replace_calls(trace, partial(self._filled, job_ranks=trace.world_size or largest))

    def _filled(self, call: Call, job_ranks: int) -> Call:
        ranks = call.ranks or self.ranks
        hosts = self._hosts(ranks, job_ranks)
        nodes = call.nodes or (hosts and self.domains.nodes(hosts))
        if ranks and nodes and nodes > ranks:
            raise InputError(
                f"{plural(ranks, 'rank')} cannot span {nodes} nodes. Check --ranks and --nodes."
            )
        return call._replace(ranks=ranks, nodes=nodes)

    def _hosts(self, ranks: int | None, job_ranks: int) -> int | None:
        if ranks == 1 or (self.nodes and self.nodes <= self.domains.hosts):
            return 1
        if ranks is None:
            return None
        if self.nodes and ranks == job_ranks:
            return self.nodes
        if self.nodes == job_ranks:
            return ranks
        return math.ceil(ranks / self.ranks_per_node) if self.ranks_per_node else None


def least_ranks(calls: Collection[Call]) -> int:
    """The size of the smallest job with these groups, or 0. None of them need be the whole job."""
    groups = [(call.ranks, call.nodes) for call in calls if call.ranks]
    widest = max((nodes or 1 for _, nodes in groups), default=1)
    return max((max(r, r // nodes * widest) if nodes else r for r, nodes in groups), default=0)


def count_nodes(traces: Sequence[RankTrace], domains: Domains) -> None:
    """Fill in unknown node counts, given a trace from every rank of one job."""
    hosts = _hosts(traces)
    if not hosts:
        return
    node_of = domains.numbered(hosts[rank] for rank in range(len(hosts)))
    members: defaultdict[str | None, set[int | None]] = defaultdict(set)
    groups: defaultdict[Call, set[str | None]] = defaultdict(set)
    for trace in traces:
        for operation in trace.operations:
            if operation.call:
                members[operation.group].add(trace.rank)
                groups[operation.call].add(operation.group)
    job_nodes = domains.nodes(len(node_of))
    spans: dict[str | None, tuple[int, int]] = {
        group: (len(ranks), len({node_of[hosts[rank]] for rank in ranks}))
        for group, ranks in members.items()
        if group
    }

    def placed(call: Call) -> Call:
        if call.nodes:
            return call
        if job_nodes == 1 or call.ranks == len(hosts):
            return call._replace(nodes=job_nodes)
        # Groups that make the same call must be complete, and span as many nodes.
        (ranks, nodes), *others = {spans.get(group, (0, 0)) for group in groups[call] or [None]}
        return call._replace(nodes=nodes) if ranks == call.ranks and not others else call

    for trace in traces:
        _replace_calls(trace, placed)


def _hosts(traces: Sequence[RankTrace]) -> dict[int | None, str]:
    hosts: dict[int | None, str] = {}
    for trace in traces:
        host = trace.host
        # Any machine may be "localhost".
        if trace.has_group_rank or not host or host.startswith("localhost"):
            return {}
        if hosts.setdefault(trace.rank, host) != host:
            return {}
    is_whole = all(trace.world_size == len(hosts) for trace in traces)
    return hosts if is_whole and set(hosts) == set(range(len(hosts))) else {}


def _replace_calls(trace: RankTrace, improve: Callable[[Call], Call]) -> None:
    """Replace each of a trace's calls by one of which more is known."""
    better = {call: improve(call) for call in trace.calls}
    if all(new == old for old, new in better.items()):
        return
    trace.calls = sum_usage((better[call], usage) for call, usage in trace.calls.items())
    for operation in trace.operations:
        if operation.call:
            operation.call = better.get(operation.call, operation.call)


def unknown_scale_notes(calls: Mapping[Call, Usage], hints: ScaleHints) -> list[str]:
    """Name what is unknown, with the option that supplies it."""
    notes = []
    total = plural(sum(usage.count for usage in calls.values()), "call")
    if count := sum(usage.count for call, usage in calls.items() if call.ranks is None):
        has_blocks = any(c.collective in BLOCKED and not (c.ranks or c.bytes) for c in calls)
        also = ", and with it any size recorded as one rank's block" if has_blocks else ""
        notes.append(
            f"The group size of {count:,} of {total} is unknown{also}. Give it with --ranks."
        )
    if count := sum(usage.count for call, usage in calls.items() if call.nodes is None):
        remedy = (
            "--nodes places only groups of the whole job, so add --ranks-per-node."
            if hints.nodes and all(call.ranks for call in calls)
            else "Give it with --nodes or --ranks-per-node."
        )
        notes.append(f"The node count of {count:,} of {total} is unknown. {remedy}")
    return notes
