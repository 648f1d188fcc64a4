"""Read one rank's Chakra trace. The rank is the number in `PREFIX.RANK.et`.

`comm_size` is the size of the input, as Chakra's PyTorch converter writes it. For an allgather or
a gather that is one rank's block, so the whole buffer needs the group size.
"""

import re
from itertools import islice
from typing import Any

from google.protobuf.message import DecodeError

from autotune.core.cell import MAX_RANKS
from autotune.core.dtypes import dtype_name
from autotune.core.errors import InputError, plural
from autotune.workloads.chakra import schema
from autotune.workloads.chakra.schema import NodeType, Value
from autotune.workloads.model import (
    BARRIER,
    INIT_NODE,
    RECEIVE,
    SEND,
    Call,
    Kind,
    ProcessGroups,
    RankTrace,
    TracedOp,
    Usage,
    sum_usage,
    usage_of,
)
from autotune.workloads.unpacking import NoWorkloadError, WorkloadFile

FORMAT = "chakra"
MAX_NODES = 5_000_000
# There is no magic number. After its length, the metadata starts with a version or an attribute.
START = re.compile(
    rb"[\x80-\xff]{0,3}[\x01-\x7f]"
    rb"(\x0a[\x03-\x1f]\d+\.\d|\x12[\x80-\xff]{0,3}[\x01-\x7f]\x0a[\x01-\x1f][a-z])"
)
_KINDS: dict[int, Kind] = {
    NodeType.COMPUTE: Kind.COMPUTE,
    NodeType.MEMORY_LOAD: Kind.MEMORY,
    NodeType.MEMORY_STORE: Kind.MEMORY,
}
_POINT_TO_POINT: dict[int, str] = {NodeType.SEND: SEND, NodeType.RECEIVE: RECEIVE}


def read(source: WorkloadFile) -> list[RankTrace]:
    try:
        # Counting comes first, as it is far quicker than parsing.
        bodies = list(islice(schema.frames(source.stream), MAX_NODES + 2))
        if not bodies or not all(bodies):
            raise DecodeError
        if len(bodies) > MAX_NODES + 1:
            raise InputError(
                f"{source.path} has over {MAX_NODES:,} nodes, which is the limit. "
                "Record fewer steps."
            )
        return [_trace(source, bodies[0], bodies[1:])]
    except DecodeError:
        raise InputError(
            f"{source.path}: this Chakra trace is cut short or damaged. Copy or convert it again."
        ) from None


def _trace(source: WorkloadFile, header: bytes, bodies: list[bytes]) -> RankTrace:
    trace, groups = RankTrace(source=source.path, format=FORMAT), ProcessGroups()
    metadata = schema.attributes_of(schema.Metadata.FromString(header))
    # Any node may describe the groups, and a search of the bytes spares parsing all twice.
    for node in (schema.Node.FromString(body) for body in bodies if INIT_NODE.encode() in body):
        if node.name == INIT_NODE:
            groups.add(node.inputs.values.decode(errors="replace"))
    positions: dict[int, int] = {}
    for node in map(schema.Node.FromString, bodies):
        positions[node.id] = len(trace.operations)
        trace.operations.append(_operation(node, groups, source.ranks))
    _resolve_ids_and_times(trace.operations, positions)
    trace.calls = usage_of(trace.operations)
    trace.groups, trace.other_calls = (
        groups.facts,
        sum_usage(
            (each.name[:40], Usage(1, each.duration_us))
            for each in trace.operations
            if each.kind is Kind.COMMUNICATION and not each.call
        ),
    )
    if not (trace.calls or trace.other_calls):
        raise NoWorkloadError(
            f"{source.path} is a Chakra trace of {plural(len(trace.operations), 'node')}, none "
            "with a comm_size. Convert it with the GPU's trace linked in, or give that trace."
        )
    # Only our own files give their length. Others may end between two nodes unnoticed.
    if len(trace.operations) < (length := _whole(metadata.get("node_count")) or 0):
        raise InputError(
            f"{source.path} is cut short after {len(trace.operations):,} of {length} nodes. "
            "Copy it again."
        )
    named = re.search(r"\.(\d{1,8})\.et(\.gz)?$", source.path.name, re.IGNORECASE)
    trace.rank = _whole(metadata.get("rank", int(named[1]) if named else None), least=0)
    trace.world_size = groups.world_size or _whole(metadata.get("world_size"))
    return trace


def _operation(node: Any, groups: ProcessGroups, given_ranks: int | None) -> TracedOp:
    attributes = schema.attributes_of(node)
    is_on_host = attributes.get("is_cpu_op", False)
    lane = attributes.get("stream", attributes.get("tid"))
    operation = TracedOp(
        name=node.name,
        kind=Kind.HOST if is_on_host else _KINDS.get(node.type, Kind.HOST),
        start_us=node.start_time_micros,
        duration_us=node.duration_micros,
        lane=lane if isinstance(lane, int) else 0,
        after=tuple(node.data_deps),
    )
    if is_barrier := attributes.get("comm_type") == schema.BARRIER and not is_on_host:
        operation.name = BARRIER
    # Older files also give the collective's type to the host's wrappers, which have no size.
    if node.type < NodeType.SEND or ("comm_size" not in attributes and not is_barrier):
        return operation
    operation.kind = Kind.COMMUNICATION
    operation.group = groups.name(attributes.get("pg_name"))
    if node.type in _POINT_TO_POINT:
        collective, operation.name = "sendrecv", _POINT_TO_POINT[node.type]
    elif isinstance(code := attributes.get("comm_type"), int) and 0 <= code < schema.BARRIER:
        collective = schema.COLLECTIVES[code]
    else:
        return operation
    stated_ranks = _whole(attributes.get("pg_size")) or groups.sizes.get(operation.group or "")
    ranks = stated_ranks or given_ranks
    size = attributes["comm_size"]
    blocks = ranks if collective in schema.SIZED_BY_BLOCK else 1
    operation.call = Call(
        collective,
        ranks,
        size * blocks if isinstance(size, int) and size >= 0 and blocks else None,
        _whole(attributes.get("pg_nodes")),
        dtype_name(str(attributes.get("dtype"))),
        bool(attributes.get("is_uneven")),
    )
    return operation


def _resolve_ids_and_times(operations: list[TracedOp], positions: dict[int, int]) -> None:
    """Turn ids into positions. A time that is zero on every node of a kind was never recorded."""
    has_starts = any(operation.start_us for operation in operations)
    timed_kinds = {operation.kind for operation in operations if operation.duration_us}
    for operation in operations:
        operation.after = tuple(positions[each] for each in operation.after if each in positions)
        if not has_starts:
            operation.start_us = None
        if operation.kind not in timed_kinds and not has_starts:
            operation.duration_us = None


def _whole(value: Value | None, least: int = 1) -> int | None:
    return value if isinstance(value, int) and least <= value <= MAX_RANKS else None
