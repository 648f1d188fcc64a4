"""What NCCL's profiler plugins write: our own record, and NCCL Inspector's JSON.

Our record has no times, steps or reductions. Inspector's has times, but no steps or types.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated

import msgspec

from autotune.core.cell import BLOCKED, MAX_RANKS
from autotune.core.dtypes import buffer_bytes, dtype_name
from autotune.core.errors import InputError
from autotune.core.grouping import grouped
from autotune.core.units import MAX_BYTES
from autotune.workloads.kineto.metadata import collective_named
from autotune.workloads.model import (
    RECEIVE,
    SEND,
    UNKNOWN_TYPE,
    Call,
    Kind,
    Ran,
    RankTrace,
    TracedOp,
    Usage,
    sum_usage,
    usage_of,
)
from autotune.workloads.tracing.nccl_records import MARK, NcclCall, ProcessRecord, parse_record
from autotune.workloads.unpacking import NoWorkloadError, WorkloadFile

OWN_FORMAT, INSPECTOR_FORMAT = "nccl-profiler", "inspector"
OWN_START = re.compile(rb'\s*\{[^{}]*"%s"' % MARK.encode())
INSPECTOR_START = re.compile(rb'[\s\[]*\{.{0,2000}?"inspector_output_format_version"', re.DOTALL)
# NCCL has no name for uint8 alone.
_DATATYPES = {"Unknown": "uint8", "Float8e4m3": "f8e4m3", "Float8e5m2": "f8e5m2"}
_LAST_LINE = "{}: left out the last line, which is cut short."
_GAPS = (
    "Inspector left calls out, so counts are lower bounds. It skips small messages and keeps only "
    "the latest. Set NCCL_INSPECTOR_DUMP_MIN_SIZE_BYTES=0 and a larger "
    "NCCL_INSPECTOR_DUMP_COLL_RING_SIZE, or use: autotune trace -- COMMAND"
)
_Size = Annotated[int, msgspec.Meta(ge=0, le=MAX_BYTES)]
_Shape = tuple[str, int, int]
"""A communicator's id, ranks and nodes."""
_Ranks = Annotated[int, msgspec.Meta(ge=1, le=MAX_RANKS)]


def _operation(
    function: str, size: int | None, shape: _Shape, dtype: str | None
) -> TracedOp | None:
    """None for a call that cannot be tuned. `size` is one rank's block, where there are blocks."""
    group, ranks, nodes = shape
    if not (collective := collective_named(function)):
        return None
    if size and collective in BLOCKED:
        size *= ranks
    return TracedOp(
        name={"Send": SEND, "Recv": RECEIVE}.get(function, function),
        kind=Kind.COMMUNICATION,
        call=Call(collective, ranks, size, nodes or None, dtype, function == "AllGatherV"),
        group=group,
    )


def read_own(source: WorkloadFile) -> list[RankTrace]:
    try:
        record = parse_record(source.stream)
        traces = list(_own_traces(source, record)) if record else []
    except (ValueError, TypeError, LookupError, RecursionError, msgspec.ValidationError) as error:
        raise InputError(
            f"{source.path} is damaged, or of a later release: {error}. Trace the job again."
        ) from None
    if not traces:
        raise NoWorkloadError(f"{source.path} holds no call. Trace the job for longer.")
    return traces


def _own_traces(source: WorkloadFile, record: ProcessRecord) -> Iterator[RankTrace]:
    msgspec.convert(record.communicators, list[tuple[str, _Size, _Ranks, _Size, int]])
    msgspec.convert((record.rank, record.world), tuple[int, int])
    notes = [_LAST_LINE.format(source.path)] if record.ends_mid_line else []
    operations: dict[NcclCall, TracedOp | None] = {}
    for each in dict.fromkeys(record.calls):
        msgspec.convert(each, tuple[_Size, str, _Size, str, str, str, _Size])
        group, _, ranks, nodes, _ = record.communicators[each.communicator]
        word = each.datatype.removeprefix("nccl")
        dtype = dtype_name(_DATATYPES.get(word, word))
        size = buffer_bytes(each.elements, dtype)
        # An allgather or a broadcast arrives as bytes, whatever its type was.
        is_typed = each.function not in ("AllGather", "Broadcast")
        if not dtype:
            notes.append(UNKNOWN_TYPE.format(each.datatype))
        operations[each] = _operation(
            each.function, size, (group, ranks, nodes), dtype if is_typed else None
        )
    if record.is_cut:
        notes.append("The job made more calls than a process may record, so these are its first.")
    # Some versions report a broadcast as it is called, and again with what it ran.
    broadcasts = [each for each in operations if each.function == "Broadcast"]
    is_twice = not all(each.algorithm for each in broadcasts)
    repeated = {each for each in broadcasts if is_twice and each.algorithm}
    ranks_of = record.ranks()
    for gpu, calls in grouped(record.calls, lambda c: record.communicators[c[0]].gpu).items():
        in_order = [op for each in calls if each not in repeated and (op := operations[each])]
        ran: Counter[Ran] = Counter()
        for each, count in Counter(calls).items():
            # NCCL leaves all three unset for a kernel that no tuner is asked about.
            if each.channels and (operation := operations[each]) and operation.call:
                names = each.algorithm.lower(), each.protocol.lower()
                ran[Ran(*operation.call[:4], *names, each.channels)] += count
        is_launchers = ranks_of[gpu] == (record.rank, record.world)
        yield RankTrace(
            source=source.path,
            format=OWN_FORMAT,
            rank=ranks_of[gpu][0],
            has_group_rank=True,
            world_size=record.world if is_launchers and record.world <= MAX_RANKS else None,
            host=str(record.host),
            calls=usage_of(in_order),
            other_calls=sum_usage((c.function[:40], Usage(1)) for c in calls if not operations[c]),
            operations=in_order,
            ran=ran,
            notes=notes,
        )


class _Header(msgspec.Struct, frozen=True, order=True):
    n_ranks: _Ranks
    nnodes: _Size
    id: str
    rank: _Size


class _Metadata(msgspec.Struct, frozen=True):
    hostname: str
    pid: int


class _Timed(msgspec.Struct):
    coll: str
    coll_sn: _Size
    coll_msg_size_bytes: _Size
    coll_exec_time_us: _Size


class _TimedPeer(_Timed, rename=lambda name: name.replace("coll", "p2p")):
    coll: str
    coll_sn: _Size
    coll_msg_size_bytes: _Size
    coll_exec_time_us: _Size


class _Entry(msgspec.Struct):
    header: _Header
    metadata: _Metadata
    coll_perf: _Timed | None = None
    p2p_perf: _TimedPeer | None = None


def read_inspector(source: WorkloadFile) -> list[RankTrace]:
    text, notes = source.stream.read().rstrip(), []
    if not text.endswith((b"}}", b"\n}", b"]")):
        text = text.rpartition(b"\n")[0]
        notes.append(_LAST_LINE.format(source.path))
    try:
        values = msgspec.json.Decoder(_Entry | list[_Entry]).decode_lines(text)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(
            f"{source.path} is cut short, or not as Inspector writes it: {error}. Copy it again."
        ) from None
    entries = [each for v in values for each in (v if isinstance(v, list) else [v])]
    traces = [
        trace
        for process, own in grouped(entries, lambda each: each.metadata).items()
        for trace in _inspected(source, process.hostname, own, notes)
    ]
    if not traces:
        raise NoWorkloadError(f"{source.path} holds no call. Run the job for longer.")
    return traces


def _inspected(
    source: WorkloadFile, host: str, entries: list[_Entry], notes: list[str]
) -> Iterator[RankTrace]:
    """One process's ranks. No GPU is named, so groups of one shape are dealt out among them."""
    headers = sorted({each.header for each in entries})
    gpus = max(Counter(header.id for header in headers).values())
    gpu_of = {header: position % gpus for position, header in enumerate(headers)}
    for own in grouped(entries, lambda each: gpu_of[each.header]).values():
        operations, others = [], []
        numbers = defaultdict[tuple[_Header, bool | str], set[int]](set)
        for header, timed in ((each.header, each.coll_perf or each.p2p_perf) for each in own):
            # Each collective has its own numbers. Sends and receives share theirs.
            seen = numbers[header, type(timed) is _Timed and timed.coll]
            if timed is None or timed.coll_sn in seen:
                continue
            seen.add(timed.coll_sn)
            shape = header.id, header.n_ranks, header.nnodes
            time_us = timed.coll_exec_time_us or None
            if operation := _operation(timed.coll, timed.coll_msg_size_bytes, shape, None):
                operations.append(replace(operation, duration_us=time_us))
            else:
                others.append((timed.coll[:40], Usage(1, time_us)))
        # Collectives are numbered from 0, and sends and receives from 1.
        missing = sum(max(n) + bool(key[1]) - len(n) for key, n in numbers.items() if n)
        if operations or others:
            yield RankTrace(
                source=source.path,
                format=INSPECTOR_FORMAT,
                rank=max(each.header for each in own).rank,
                has_group_rank=True,
                host=host,
                calls=usage_of(operations),
                other_calls=sum_usage(others),
                operations=operations,
                is_sampled=missing > 0,
                notes=[*notes, _GAPS] if missing > 0 else notes,
            )
