"""Fill in group sizes and node counts from the user's options, and note what stays unknown."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from autotune.core.cell import BLOCKED, MAX_RANKS
from autotune.core.errors import InputError, plural
from autotune.workloads.merging import replace_calls
from autotune.workloads.model import Call, RankTrace, Usage


@dataclass(frozen=True, kw_only=True)
class ScaleHints:
    """The --ranks, --nodes and --ranks-per-node options. None overrides what a file says."""

    ranks: int | None = None
    """The size of every group that a file leaves open."""
    nodes: int | None = None
    """The whole job's."""
    ranks_per_node: int | None = None
    """How many of a group's ranks share a node."""

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if value is not None and not 1 <= value <= MAX_RANKS:
                option = name.replace("_", "-")
                raise InputError(f"--{option} is {value}. Make it 1 to {MAX_RANKS:,}.")

    def fill(self, traces: list[RankTrace]) -> None:
        largest = max((c.ranks or self.ranks or 0 for t in traces for c in t.calls), default=0)
        for trace in traces:
            job_ranks = trace.world_size or largest
            replace_calls(trace, {call: self._filled(call, job_ranks) for call in trace.calls})

    def _filled(self, call: Call, job_ranks: int) -> Call:
        ranks = call.ranks or self.ranks
        nodes = call.nodes or self._nodes(ranks, job_ranks)
        if ranks and nodes and nodes > ranks:
            raise InputError(
                f"{plural(ranks, 'rank')} cannot span {nodes} nodes. Check --ranks and --nodes."
            )
        return call._replace(ranks=ranks, nodes=nodes)

    def _nodes(self, ranks: int | None, job_ranks: int) -> int | None:
        if 1 in (ranks, self.nodes):
            return 1
        if ranks is None:
            return None
        if self.nodes and ranks == job_ranks:
            return self.nodes
        if self.nodes == job_ranks:
            return ranks
        return math.ceil(ranks / self.ranks_per_node) if self.ranks_per_node else None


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
