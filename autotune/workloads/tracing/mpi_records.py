"""Turning what the ranks of an MPI job recorded into traces in the PyTorch profiler's form."""

from __future__ import annotations

import enum
import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from autotune.core.compat import dataclass
from autotune.core.dtypes import buffer_bytes, dtype_name
from autotune.workloads.tracing.repetition import Repetition, find_repetition

MOST_MPI_CALLS = 100_000
_START_UP = ("broadcast", "scatter", "barrier")
_START_UP_NS = 10**9


class Unusual(enum.IntFlag):
    """What the shim notes of a call, as in shim/log.h."""

    OWN_OP = 1
    NON_COMMUTATIVE = 2
    DERIVED_TYPE = 4
    TYPES_DIFFER = 8
    WRONG_COUNT = 16
    UNCHECKED_COUNT = 32
    BETWEEN_GROUPS = 64


class TimedCall(NamedTuple):
    name: str
    group: int
    elements_in: int
    elements_out: int
    dtype: str
    start_ns: int
    end_ns: int
    thread: int = 0
    type_bytes: int = 0
    unusual: int = 0

    @property
    def bytes(self) -> int:
        return max(self.elements_in, self.elements_out) * _element_bytes(self.dtype)


@cache
def _element_bytes(dtype: str) -> int:
    return buffer_bytes(1, dtype_name(dtype)) or 0


class Group(NamedTuple):
    name: str
    """The same on all its ranks."""
    ranks: list[int]


@dataclass(kw_only=True)
class RankCalls:
    rank: int
    world: int
    host: str
    clock_offset_ns: int
    start_ns: int
    groups: list[Group] = field(default_factory=list)
    calls: list[TimedCall] = field(default_factory=list)
    is_cut: bool = False
    """It made more calls than it could record."""
    has_finalized: bool = False
    unusual: dict[str, int] | None = None
    """By MPI function, over all calls. None from the mpi4py tracer, which does not look."""
    lacking: str | None = None
    """An expected variable that this rank did not have."""
    _copies: Counter[str] = field(default_factory=Counter)

    def add_group(self, ranks: list[int], is_inter: bool = False) -> None:
        """Communicators of the same ranks are told apart by the order of their first calls."""
        members = hashlib.sha256(str((ranks, is_inter)).encode()).hexdigest()[:8]
        is_world = ranks == list(range(self.world)) and not is_inter
        copy = self._copies[members]
        self._copies[members] += 1
        self.groups.append(Group(str(copy) if is_world else f"{members}.{copy}", ranks))


class Steps(NamedTuple):
    """Which of a rank's calls make the steps that are kept."""

    first_call: int
    calls_each: int
    numbers: range


def read_mpi4py_record(path: Path) -> RankCalls | None:
    record = None
    # A rank that is killed as it writes leaves half a line.
    for line in path.read_text().split("\n")[:-1]:
        entry = json.loads(line)
        if record is None:
            record = RankCalls(**entry)
        elif isinstance(entry, list):
            record.calls += (TimedCall(*call) for call in entry)
        else:
            record.add_group(entry["ranks"])
    if record:
        record.is_cut = len(record.calls) >= MOST_MPI_CALLS
    return record


def count_calls(records: Sequence[RankCalls]) -> Counter[tuple[str, int, int, bool]]:
    """All ranks' calls, by collective, group size, bytes and whether rules take them as they are.

    MPICH's rules pass over a program's own operation, and Open MPI's go by the send count.
    """
    unsure = (Unusual.OWN_OP | Unusual.WRONG_COUNT | Unusual.UNCHECKED_COUNT).value
    return Counter(
        (call.name, len(record.groups[call.group].ranks), call.bytes, not call.unusual & unsure)
        for record in records
        for call in record.calls
        if call.name != "barrier"
    )


def find_steps(records: Sequence[RankCalls], skip: int, most: int) -> list[Steps] | None:
    """Each rank's steps, if its calls clearly repeat and all ranks agree on where.

    A step that only repeats one call is seen as several steps.
    """
    found = [repetition for record in records if (repetition := _repetition(record))]
    if len(found) < len(records):
        return None
    repeats = min(repetition.repeats for repetition in found)
    first = min(skip, repeats - 1)
    numbers = range(first, min(first + most, repeats))
    steps = [Steps(r.start + first * r.period, r.period, numbers) for r in found]
    places: dict[str, tuple[int, int]] = {}
    for record, (start, each, _) in zip(records, steps):
        before = Counter(call.group for call in record.calls[:start])
        for group, count in Counter(c.group for c in record.calls[start : start + each]).items():
            place = before[group], count
            if places.setdefault(record.groups[group].name, place) != place:
                return None
    return steps


def _repetition(record: RankCalls) -> Repetition | None:
    calls = record.calls
    start_up = next((i for i, call in enumerate(calls) if call.name not in _START_UP), 0)
    # A step may make its communicators anew, so they count by their members.
    members = [group.name.rpartition(".")[0] for group in record.groups]

    def kinds(*varying_types: str) -> list[tuple[object, ...]]:
        # The sizes of Allgatherv and the other v variants may change from step to step.
        return [
            (call.name, members[call.group])
            + (() if call.name.endswith("v") or call.dtype in varying_types else call[2:5])
            for call in calls
        ]

    # So may those of pickled or packed data.
    found = find_repetition(kinds(), start_up) or find_repetition(kinds("Byte"), start_up)
    if found is None:
        return None
    # Many quick calls in one phase, such as a solver's, are not the steps of a job of several.
    end = found.start + found.period * found.repeats
    rest_ns = sum(c.end_ns - c.start_ns for c in calls[start_up : found.start] + calls[end:])
    span_ns = calls[end - 1].end_ns - calls[found.start].start_ns
    return found if rest_ns <= max(span_ns, _START_UP_NS) else None


def kineto_trace(record: RankCalls, steps: Steps | None) -> dict[str, Any]:
    # One base for all ranks keeps their times comparable, and small enough to stay exact.
    base_ns = (record.start_ns + record.clock_offset_ns) // 10**15 * 10**15

    def event(category: str, name: str, start_ns: int, end_ns: int) -> dict[str, Any]:
        return {
            "ph": "X",
            "cat": category,
            "name": name,
            "pid": record.rank,
            "tid": 0,
            "ts": (start_ns + record.clock_offset_ns - base_ns) / 1e3,
            "dur": (end_ns - start_ns) / 1e3,
            "args": {},
        }

    calls, events = record.calls, []
    if steps:
        first, each, numbers = steps
        # A step ends with its last collective, so it holds the computation that leads up to it.
        start_ns = calls[first - 1].end_ns if first else record.start_ns
        calls = calls[first : first + each * len(numbers)]
        for number, last in zip(numbers, calls[each - 1 :: each]):
            events.append(
                event("user_annotation", f"ProfilerStep#{number}", start_ns, last.end_ns)
            )
            start_ns = last.end_ns
    members = [_rank_list(group.ranks) for group in record.groups]
    for number, call in enumerate(calls, start=1):
        events.append(event("cpu_op", "record_param_comms", call.start_ns, call.end_ns))
        events[-1]["tid"] = call.thread
        events[-1]["args"] = {
            "External id": number,
            "Collective name": call.name,
            "In msg nelems": call.elements_in,
            "Out msg nelems": call.elements_out,
            "Group size": len(record.groups[call.group].ranks),
            "dtype": call.dtype,
            "Process Group Name": record.groups[call.group].name,
            "Process Group Ranks": members[call.group],
        }
    return {
        "schemaVersion": 1,
        "distributedInfo": {
            "backend": "mpi",
            "rank": record.rank,
            "world_size": record.world,
            "pg_config": [
                {"pg_name": name, "pg_size": len(ranks), "ranks": ranks}
                for name, ranks in record.groups
            ],
        },
        "host_name": record.host,
        "baseTimeNanoseconds": base_ns,
        "traceEvents": sorted(events, key=lambda event: event["ts"]),
    }


def _rank_list(ranks: list[int]) -> str:
    """List ranks, shortened as PyTorch does, since every event repeats the list."""
    return str(ranks) if len(ranks) <= 30 else f"{str(ranks[:29])[:-1]}, ..., {ranks[-1]}]"
