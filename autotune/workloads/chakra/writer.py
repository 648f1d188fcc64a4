"""Write a workload as one Chakra trace for each rank.

Times are whole microseconds. Transfers carry `comm_type`, `comm_size` and `pg_name`, and our own
`pg_size`, `pg_nodes` and `dtype`, but no members or peers. A log gives a chain of transfers
without durations, and a list gives the same chain to every rank of its largest group.
"""

from collections.abc import Sequence

from autotune.core.errors import InputError, plural
from autotune.workloads.chakra import schema
from autotune.workloads.chakra.reader import FORMAT, MAX_NODES
from autotune.workloads.chakra.schema import NodeType, Value
from autotune.workloads.model import BARRIER, RECEIVE, Kind, RankTrace, TracedOp, Workload


def write_chakra(workload: Workload, prefix: str) -> tuple[dict[str, bytes], list[str]]:
    """The files by name, and warnings of what a simulator will miss in them."""
    ranks, warnings = _by_rank(workload)
    everything = [operation for _, operations in ranks.values() for operation in operations]
    origin_us = min((each.start_us for each in everything if each.start_us is not None), default=0)
    # Simulators read a group's name as a number.
    names = dict.fromkeys(each.group for each in everything if each.group)
    groups = {name: name for name in names}
    if not all(name.isdecimal() for name in names):
        groups = {name: str(number) for number, name in enumerate(names, start=1)}
    files = {}
    for rank, (trace, operations) in ranks.items():
        metadata = schema.Metadata(version=schema.VERSION)
        facts = {"rank": rank, "world_size": trace.world_size, "node_count": len(operations)}
        schema.set_attributes(metadata, facts)
        files[f"{prefix}.{rank}.et"] = schema.framed(metadata) + _nodes(
            operations, origin_us, groups, is_graph=trace.format == FORMAT
        )
    return files, warnings + _gaps(everything, len(ranks))


def _by_rank(workload: Workload) -> tuple[dict[int, tuple[RankTrace, list[TracedOp]]], list[str]]:
    traces, warnings = workload.traces, []
    if not any(trace.operations for trace in traces):
        count = max((call.ranks or 1 for call in workload.calls), default=1)
        if count * sum(usage.count for usage in workload.calls.values()) > MAX_NODES:
            raise InputError(
                f"that would write over {MAX_NODES:,} nodes, which is the limit. "
                "List one step's calls."
            )
        warnings.append("The source has no order, so every rank makes its calls kind by kind.")
        return dict.fromkeys(range(count), (traces[0], _in_a_row(workload))), warnings
    listed = sum(usage.count for trace in traces for usage in trace.calls.values())
    if (lost := listed - sum(bool(each.call) for t in traces for each in t.operations)) > 0:
        warnings.append(f"Left out {plural(lost, 'call')} with no place on the timeline.")
    numbers = [trace.rank for trace in traces if trace.rank is not None]
    if len(set(numbers)) < len(traces):
        numbers = list(range(len(traces)))
        warnings.append("The recordings have no distinct ranks, so they are numbered in order.")
    return {n: (t, t.operations) for n, t in zip(numbers, traces, strict=True)}, warnings


def _in_a_row(workload: Workload) -> list[TracedOp]:
    operations = []
    for call, (count, time_us) in workload.calls.items():
        duration_us = None if time_us is None else time_us / count
        operations += count * [
            TracedOp(
                name=call.collective, kind=Kind.COMMUNICATION, duration_us=duration_us, call=call
            )
        ]
    return operations


def _nodes(
    operations: Sequence[TracedOp], origin_us: float, groups: dict[str, str], is_graph: bool
) -> bytes:
    """Encode the nodes. Unless the source `is_graph`, each also depends on its lane's last."""
    frames = []
    last_in_lane: dict[tuple[bool, int], int] = {}
    for position, operation in enumerate(operations):
        is_on_host = operation.kind is Kind.HOST
        lane, after = (is_on_host, operation.lane), set(operation.after)
        if lane in last_in_lane and not is_graph:
            after.add(last_in_lane[lane])
        last_in_lane[lane] = position
        node_type, attributes = _type_and_attributes(operation)
        node = schema.Node(
            id=position,
            name=operation.name.encode(errors="replace").decode(),
            type=node_type,
            data_deps=sorted(after),
            duration_micros=max(round(operation.duration_us or 0), 0),
        )
        if operation.start_us is not None:
            node.start_time_micros = round(operation.start_us - origin_us)
        attributes["pg_name"] = groups.get(operation.group or "")
        place = {"is_cpu_op": is_on_host, "tid" if is_on_host else "stream": operation.lane}
        schema.set_attributes(node, {**place, **attributes})
        frames.append(schema.framed(node))
    return b"".join(frames)


def _type_and_attributes(operation: TracedOp) -> tuple[NodeType, dict[str, Value | None]]:
    """Describe a node. Copies count as compute, since Chakra's memory nodes are remote."""
    call = operation.call
    if call and call.ranks is None and call.collective in schema.SIZED_BY_BLOCK:
        raise InputError(
            f"Chakra needs one rank's block of each {call.collective}, but the group size is "
            "unknown. Give it with --ranks."
        )
    if operation.name == BARRIER and operation.kind is Kind.COMMUNICATION:
        return NodeType.COLLECTIVE, {"comm_type": schema.BARRIER, "comm_size": 0}
    if not call or call.bytes is None:
        return NodeType.COMPUTE, {}
    blocks = call.ranks if call.ranks and call.collective in schema.SIZED_BY_BLOCK else 1
    if call.bytes // blocks >= 2**63:
        raise InputError(f"{call.bytes:,} bytes are too many for Chakra. Check the source.")
    attributes: dict[str, Value | None] = {
        "comm_size": call.bytes // blocks,
        "pg_size": call.ranks,
        "pg_nodes": call.nodes,
        "dtype": call.dtype,
        "is_uneven": 1 if call.is_uneven else None,
    }
    if call.collective not in schema.COLLECTIVES:
        return NodeType.RECEIVE if operation.name == RECEIVE else NodeType.SEND, attributes
    code = schema.COLLECTIVES.index(call.collective)
    return NodeType.COLLECTIVE, {"comm_type": code, **attributes}


def _gaps(operations: Sequence[TracedOp], files: int) -> list[str]:
    calls = [
        each.call
        for each in operations
        if each.kind is Kind.COMMUNICATION and each.name != BARRIER
    ]
    gaps = []
    if unsized := sum(not call or call.bytes is None for call in calls):
        gaps.append(f"Wrote {plural(unsized, 'transfer')} of unknown size as compute nodes.")
    if any(call and call.collective == "sendrecv" for call in calls):
        gaps.append("Sends and receives have no comm_src or comm_dst: a workload keeps no peers.")
    if (widest := max((call.ranks or 0 for call in calls if call), default=0)) > files:
        gaps.append(f"Only {files} of {widest} ranks were recorded. A simulator needs them all.")
    if not any(each.duration_us for each in operations):
        gaps.append("The source has no times, so the nodes have no durations.")
    return gaps
