"""PyTorch's execution trace: every operator with its tensors, in order but without times."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from autotune.core.cell import BLOCKED, MAX_RANKS
from autotune.core.errors import InputError
from autotune.workloads.dtypes import dtype_name
from autotune.workloads.kineto.metadata import TORCH_NAMES
from autotune.workloads.merging import RECEIVE, SEND, usage_of
from autotune.workloads.model import Call, Kind, RankTrace, TracedOp
from autotune.workloads.process_groups import INIT_NODE, ProcessGroups
from autotune.workloads.reader import NoWorkloadError, WorkloadFile, WorkloadReader

FORMAT = "execution-trace"
MAX_NESTING = 64
_COMMS_NODE = "record_param_comms"
_MOVE_NO_DATA = ("wait", "barrier", "init", "coalesced")
# The others record the root or the peer in place of the caller's rank.
_WITHOUT_ROOT = ("allreduce", "allgather", "reduce_scatter", "alltoall")
_Node = dict[str, Any]


class _CommsArguments(NamedTuple):
    """What `record_param_comms` was given. Each schema adds to the end of the list."""

    name: str
    group: object
    ranks: int | None
    job_rank: int | None
    dtype: str | None
    in_bytes: int
    out_bytes: int


def _recognises(head: bytes) -> bool:
    return bool(
        re.match(rb"\s*\{", head)
        and b'"nodes"' in head
        and re.search(rb'"schema"\s*:\s*"\d|"(ctrl_deps|op_schema)"\s*:', head)
    )


def _read(source: WorkloadFile) -> list[RankTrace]:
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
    if not trace.calls:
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
        if node["name"] != _COMMS_NODE:
            continue
        arguments = _arguments(node)
        key = re.sub(r"[^a-z]", "", arguments.name.lower())
        collective = next((name for part, name in TORCH_NAMES.items() if part in key), None)
        if not collective:
            if key not in _MOVE_NO_DATA:
                name = arguments.name[:40]
                trace.notes.append(f"Left out the calls of {name}, which is no known collective.")
            continue
        group = groups.name(arguments.group)
        ranks = arguments.ranks or groups.sizes.get(group or "") or source.ranks
        call = Call(collective, ranks, _size(collective, arguments, ranks), None, arguments.dtype)
        name = RECEIVE if "recv" in key else SEND if "send" in key else arguments.name
        trace.operations.append(
            TracedOp(name=name, kind=Kind.COMMUNICATION, call=call, group=group)
        )
        if trace.rank is None and collective in _WITHOUT_ROOT:
            trace.rank = arguments.job_rank
    trace.world_size, trace.calls = groups.world_size, usage_of(trace.operations)
    return trace


def _size(collective: str, arguments: _CommsArguments, ranks: int | None) -> int | None:
    """The whole buffer, which only the root of a gather or scatter lists."""
    in_bytes, out_bytes = arguments.in_bytes, arguments.out_bytes
    block = out_bytes if collective in ("scatter", "reduce_scatter") else in_bytes
    largest = max(in_bytes, out_bytes)
    if collective in BLOCKED and collective != "alltoall" and block == largest:
        return block * ranks if ranks else None
    return largest if arguments.dtype or largest else None


def _arguments(node: _Node) -> _CommsArguments:
    values = _values(node, "inputs")
    attributes = {each["name"]: each["value"] for each in node.get("attrs", ())}
    at = next((i for i, value in enumerate(values) if isinstance(value, str)), None)
    if at is None or at < 2:
        raise ValueError
    group, rank, name = values[at - 2 : at + 1]
    # After the two lists of split sizes: nothing, the group's size, or start, stride and size.
    tail = [int(value) for value in values[at + 3 : at + 6]]
    ranks = int(attributes.get("pg_size") or (tail[-1] if tail else 0))
    is_strided = len(tail) == 3 and tail[0] >= 0 and tail[1] > 0 and rank >= 0
    types = node["input_types"] if "input_types" in node else node["inputs"]["types"]
    element = re.search(r"Tensor\(([^)]*)\)", str(types[0]))
    return _CommsArguments(
        name=name,
        group=attributes.get("pg_name") or (group[0] if isinstance(group, list) else group),
        ranks=ranks if 0 < ranks <= MAX_RANKS else None,
        job_rank=tail[0] + tail[1] * int(rank) if is_strided else None,
        dtype=dtype_name(element[1]) if element else None,
        in_bytes=sum(_tensor_bytes(values[: at - 2])),
        out_bytes=sum(_tensor_bytes(_values(node, "outputs"))),
    )


def _values(node: _Node, side: str) -> list[Any]:
    found = node.get(side, [])
    return list(found["values"] if isinstance(found, dict) else found)


def _tensor_bytes(value: object, depth: int = 0) -> Iterator[int]:
    if depth > MAX_NESTING:
        raise RecursionError
    match value:
        case [int(), int(), int(), int(elements), int(element_bytes), str()]:
            yield max(elements, 0) * max(element_bytes, 0)
        case list():
            for item in value:
                yield from _tensor_bytes(item, depth + 1)


READER = WorkloadReader(
    kind="PyTorch execution trace", max_bytes=2**30, recognises=_recognises, read=_read
)
