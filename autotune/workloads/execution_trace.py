"""PyTorch's execution trace: every operator with its tensors, in order but without times."""

import json
import re
from typing import Any

from autotune.core.cell import BLOCKED, MAX_RANKS
from autotune.core.dtypes import dtype_name
from autotune.core.errors import InputError
from autotune.workloads.kineto.metadata import NO_CALLS, TORCH_NAMES
from autotune.workloads.model import (
    INIT_NODE,
    RECEIVE,
    SEND,
    Call,
    Kind,
    ProcessGroups,
    RankTrace,
    TracedOp,
    Usage,
    usage_of,
)
from autotune.workloads.unpacking import NoWorkloadError, WorkloadFile

FORMAT = "execution-trace"
MAX_NESTING = 64
_COMMS_NODE = "record_param_comms"
# The others record the root or the peer in place of the caller's rank.
_WITHOUT_ROOT = ("allreduce", "allgather", "reduce_scatter", "alltoall")
_Node = dict[str, Any]


def recognises(head: bytes) -> bool:
    return bool(
        re.match(rb"\s*\{", head)
        and b'"nodes"' in head
        and re.search(rb'"schema"\s*:\s*"\d|"(ctrl_deps|op_schema)"\s*:', head)
    )


def read(source: WorkloadFile) -> list[RankTrace]:
    text = source.stream.read().decode(errors="replace")
    try:
        nodes = json.loads(text, object_hook=_only_communication)["nodes"]
        trace = _trace(source, sorted(filter(None, nodes), key=lambda node: node["id"]))
    except json.JSONDecodeError as error:
        raise InputError(
            f"{source.path}, line {error.lineno}: this execution trace is cut short or damaged. "
            "Call the observer's unregister_callback() before the job ends, and copy it again."
        ) from None
    except RecursionError:
        raise InputError(
            f"{source.path} nests over {MAX_NESTING} levels, which is the limit. Check the path."
        ) from None
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
        raise InputError(
            f"{source.path} has nodes that no known execution trace has. "
            "Record the job with: autotune trace -- COMMAND"
        ) from None
    if not (trace.calls or trace.other_calls):
        raise NoWorkloadError(
            f"{source.path} is an execution trace without {_COMMS_NODE} nodes that move data. "
            "Trace a step of a job that uses torch.distributed with NCCL."
        )
    return [trace]


def _only_communication(found: _Node) -> _Node | None:
    """Drop the other nodes while parsing, which keeps memory near the size of the text."""
    return None if "inputs" in found and found["name"] not in (_COMMS_NODE, INIT_NODE) else found


def _trace(source: WorkloadFile, nodes: list[_Node]) -> RankTrace:
    trace, groups = RankTrace(source=source.path, format=FORMAT), ProcessGroups()
    for node in nodes:
        if node["name"] == INIT_NODE:
            groups.add(_values(node, "inputs")[0])
    for node in nodes:
        if node["name"] == _COMMS_NODE:
            _add_call(trace, node, groups, source.ranks)
    trace.world_size, trace.calls = groups.world_size, usage_of(trace.operations)
    trace.groups = groups.facts
    return trace


def _add_call(
    trace: RankTrace, node: _Node, groups: ProcessGroups, given_ranks: int | None
) -> None:
    """Read the arguments of `record_param_comms`. Each schema adds to the end of their list."""
    values = _values(node, "inputs")
    attributes = {each["name"]: each["value"] for each in node.get("attrs", ())}
    at = next((i for i, value in enumerate(values) if isinstance(value, str)), 0)
    if at < 2:
        raise ValueError
    group, rank, name = values[at - 2 : at + 1]
    key = re.sub(r"[^a-z]", "", name.lower())
    collective = next((known for part, known in TORCH_NAMES.items() if part in key), None)
    if not collective:
        if key not in NO_CALLS:
            earlier = trace.other_calls.get(name[:40], Usage(0))
            trace.other_calls[name[:40]] = Usage(earlier.count + 1)
        return
    group = groups.name(
        attributes.get("pg_name") or (group[0] if isinstance(group, list) else group)
    )
    # After the two lists of split sizes: nothing, the group's size, or start, stride and size.
    tail = [int(value) for value in values[at + 3 : at + 6]]
    stated = int(attributes.get("pg_size") or (tail[-1] if tail else 0))
    ranks = stated if 0 < stated <= MAX_RANKS else groups.sizes.get(group or "") or given_ranks
    is_strided = len(tail) == 3 and tail[0] >= 0 and tail[1] > 0 and rank >= 0
    if trace.rank is None and is_strided and collective in _WITHOUT_ROOT:
        trace.rank = tail[0] + tail[1] * int(rank)
    types = node["input_types"] if "input_types" in node else node["inputs"]["types"]
    element = re.search(r"Tensor\(([^)]*)\)", str(types[0]))
    dtype = dtype_name(element[1]) if element else None
    in_bytes, out_bytes = _tensor_bytes(values[: at - 2]), _tensor_bytes(_values(node, "outputs"))
    block = out_bytes if collective in ("scatter", "reduce_scatter") else in_bytes
    largest = max(in_bytes, out_bytes)
    # Only the root of a gather or scatter lists the whole buffer.
    if collective in BLOCKED and collective != "alltoall" and block == largest:
        size = block * ranks if ranks else None
    else:
        size = largest if dtype or largest else None
    call = Call(collective, ranks, size, None, dtype)
    name = RECEIVE if "recv" in key else SEND if "send" in key else name
    trace.operations.append(TracedOp(name=name, kind=Kind.COMMUNICATION, call=call, group=group))


def _values(node: _Node, side: str) -> list[Any]:
    found = node.get(side, [])
    return list(found["values"] if isinstance(found, dict) else found)


def _tensor_bytes(value: object, depth: int = 0) -> int:
    if depth > MAX_NESTING:
        raise RecursionError
    match value:
        case [int(), int(), int(), int(elements), int(element_bytes), str()]:
            return max(elements, 0) * max(element_bytes, 0)
        case list():
            return sum(_tensor_bytes(item, depth + 1) for item in value)
    return 0
