"""The calls that a recorded job would make at another size, if it grows by data parallelism.

A group of the whole job, or with ranks on every node, grows with the job. Any other stays, and
rules out the sizes that it does not fit. A call's share moves as its guessed time does.
"""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from autotune.core.cell import BLOCKED
from autotune.core.dtypes import buffer_bytes
from autotune.core.errors import plural
from autotune.workloads.model import Call, Workload
from autotune.workloads.scale import least_ranks
from autotune.workloads.weights import guessed_time_us

ASSUMPTION = (
    "Groups that reach all of the job's nodes grow with it, and other groups stay. Buffers keep "
    "their size, but those of gather and scatter, and those of a few values a rank, grow."
)
# A block this small holds counts or flags, one set for each rank, and is no shard of a tensor.
_SMALL_BLOCK_BYTES = 256


class JobSize(NamedTuple):
    """A whole job's ranks and nodes, as far as they are known."""

    ranks: int
    nodes: int | None

    def __str__(self) -> str:
        on_nodes = f" on {plural(self.nodes, 'node')}" if self.nodes else ""
        return plural(self.ranks, "rank") + on_nodes


def recorded_size(job: Workload, ranks_per_node: int | None) -> JobSize | None:
    """The size that the files state, or else the least that holds all of their groups."""
    ranks = max(trace.world_size or 0 for trace in job.traces) or least_ranks(job.calls)
    if not ranks:
        return None
    whole = max((call.nodes or 0 for call in job.calls if call.ranks == ranks), default=0)
    widest = max((call.nodes for call in job.calls if call.nodes and call.nodes > 1), default=0)
    filled = -(-ranks // ranks_per_node) if ranks_per_node else 0
    return JobSize(ranks, whole or max(filled, widest) or None)


def resized(
    shares: Mapping[Call, float], old: JobSize | None, new: JobSize
) -> dict[Call, float] | None:
    """The calls at the new size with their weights, or None if the job's groups do not fit it."""
    weights: dict[Call, float] = defaultdict(float)
    for call, share in shares.items():
        group = _group(call, old, new)
        if group is None:
            return None
        if group.ranks > 1:
            size = _bytes(call, group.ranks)
            after = call._replace(ranks=group.ranks, bytes=size, nodes=group.nodes)
            weights[after] += share * guessed_time_us(after) / guessed_time_us(call)
    return weights


def _group(call: Call, old: JobSize | None, new: JobSize) -> JobSize | None:
    """The ranks and nodes of a call's group in the resized job, unless it does not fit."""
    if old is None or call.ranks is None or call.ranks == old.ranks:
        return new
    ranks, nodes = call.ranks, call.nodes
    if nodes and nodes > 1 and nodes == old.nodes:
        ranks, rest = divmod(ranks * new.ranks, old.ranks)
        nodes = new.nodes and min(new.nodes, ranks)
        return None if rest or (nodes and ranks % nodes) else JobSize(ranks, nodes)
    if ranks > new.ranks or (old.ranks % ranks == 0 and new.ranks % ranks):
        return None
    if nodes and new.nodes and (nodes > new.nodes or ranks * new.nodes > nodes * new.ranks):
        return None
    return JobSize(ranks, nodes)


def _bytes(call: Call, ranks: int) -> int | None:
    if call.collective not in BLOCKED or not (call.bytes and call.ranks) or call.ranks == ranks:
        return call.bytes
    block = -(-call.bytes // call.ranks)
    if call.collective in ("gather", "scatter") or block <= _SMALL_BLOCK_BYTES:
        return block * ranks
    grain = buffer_bytes(ranks, call.dtype) or 4 * ranks
    return -(-call.bytes // grain) * grain  # Frameworks pad a tensor to equal shards.
