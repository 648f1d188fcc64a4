"""The JSON of PyTorch's flight recorder: one rank's latest calls, with their shapes.

It has times only if they were enabled, no nodes or steps, and with gloo few group sizes.
"""

import math
import re
from typing import Annotated

import msgspec

from autotune.core.dtypes import buffer_bytes, dtype_name
from autotune.core.errors import InputError
from autotune.workloads.kineto.metadata import collective_named, whole_number
from autotune.workloads.model import (
    BARRIER,
    RECEIVE,
    SEND,
    UNKNOWN_TYPE,
    Call,
    GroupFacts,
    Kind,
    RankTrace,
    TracedOp,
    Usage,
    sum_usage,
    usage_of,
)
from autotune.workloads.unpacking import NoWorkloadError, WorkloadFile

FORMAT = "flight-recorder"
START = re.compile(rb'\s*\{.*?"(profiling_name|pg_status)"\s*:', re.DOTALL)
_Shapes = list[Annotated[list[Annotated[int, msgspec.Meta(ge=0)]], msgspec.Meta(max_length=64)]]


class _Entry(msgspec.Struct):
    profiling_name: str
    process_group: tuple[str, str]
    input_sizes: _Shapes
    output_sizes: _Shapes
    input_dtypes: list[str] = []
    output_dtypes: list[str] = []
    record_id: int = 0
    time_created_ns: Annotated[int, msgspec.Meta(ge=0, lt=2**63 - 1)] = 0
    duration_ms: Annotated[float, msgspec.Meta(ge=0)] = 0.0

    @property
    def duration_us(self) -> float | None:
        return self.duration_ms * 1e3 or None

    @property
    def elements(self) -> tuple[int, int]:
        return sum(map(math.prod, self.input_sizes)), sum(map(math.prod, self.output_sizes))


class _Group(msgspec.Struct):
    ranks: str | list[int]
    desc: str = ""


class _Dump(msgspec.Struct):
    entries: list[_Entry] = []
    pg_config: dict[str, _Group] = {}


def read(source: WorkloadFile) -> list[RankTrace]:
    try:
        dump = msgspec.json.decode(source.stream.read(), type=_Dump)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(
            f"{source.path} is cut short, or not as the flight recorder writes it: {error}. "
            "Copy it again."
        ) from None
    sizes, notes, operations, others = _group_sizes(dump), list[str](), [], []
    for entry in dump.entries:
        if BARRIER in entry.profiling_name:
            others.append((BARRIER, Usage(1, entry.duration_us)))
        elif not (entry.input_sizes or entry.output_sizes):
            continue  # It only closes a batch of calls, which have entries of their own.
        elif collective := collective_named(entry.profiling_name):
            ranks = sizes.get(entry.process_group[0])
            operations.append(_operation(entry, collective, ranks, source.ranks, notes))
        else:
            name = entry.profiling_name.rpartition(":")[2][:40]
            others.append((name, Usage(1, entry.duration_us)))
    if not (operations or others):
        raise NoWorkloadError(
            f"{source.path} is a flight-recorder dump with no calls. "
            "Run the job with TORCH_FR_BUFFER_SIZE=2000, and dump after some steps."
        )
    trace = RankTrace(source=source.path, format=FORMAT, operations=operations, notes=notes)
    trace.calls, trace.other_calls = usage_of(operations), sum_usage(others)
    trace.groups = {
        name: GroupFacts.of(description, dump.pg_config.get(name, _Group("")).ranks)
        for name, description in {entry.process_group for entry in dump.entries}
    }
    whole = (name for name, group in dump.pg_config.items() if group.desc == "default_pg")
    trace.world_size = sizes.get(next(whole, ""))
    if min(entry.record_id for entry in dump.entries) > 0:
        trace.notes.append(
            "The flight recorder kept only the latest calls. TORCH_FR_BUFFER_SIZE says how many."
        )
    return [trace]


def _group_sizes(dump: _Dump) -> dict[str, int]:
    """gloo lists no members, but an allgather's shapes give its group's size too."""
    sizes = {}
    for entry in dump.entries:
        block, whole = entry.elements
        is_gather = collective_named(entry.profiling_name) == "allgather"
        if is_gather and 0 < block < whole and whole % block == 0:
            sizes[entry.process_group[0]] = whole // block
    for name, group in dump.pg_config.items():
        if members := re.findall(r"\d+", str(group.ranks)):
            sizes[name] = len(members)
    return sizes


def _operation(
    entry: _Entry, collective: str, ranks: int | None, given_ranks: int | None, notes: list[str]
) -> TracedOp:
    given, taken = entry.elements
    elements: int | None = max(given, taken)
    if collective in ("gather", "scatter"):  # Only the root has the whole buffer.
        block, whole = (given, taken) if collective == "gather" else (taken, given)
        blocks = ranks or given_ranks
        elements = whole if whole > block else blocks and block * blocks
    word = next(iter(entry.input_dtypes + entry.output_dtypes), "None")
    if not (dtype := dtype_name(word)):
        notes.append(UNKNOWN_TYPE.format(word))
    name = entry.profiling_name.rpartition(":")[2]
    return TracedOp(
        name=next((side for side in (SEND, RECEIVE) if name.startswith(side)), name),
        kind=Kind.COMMUNICATION,
        call=Call(collective, ranks, buffer_bytes(whole_number(elements), dtype), dtype=dtype),
        group=entry.process_group[0],
        # Nothing else tells one rank's dump from a copy of another's.
        issued_us=entry.time_created_ns / 1e3,
        duration_us=entry.duration_us,
    )
