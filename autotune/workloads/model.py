"""A workload: the collectives that a job calls, and when, as far as its source says."""

import json
import re
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from functools import reduce
from operator import or_
from pathlib import Path
from typing import NamedTuple, TypeVar

INIT_NODE = "## process_group:init ##"
_Key = TypeVar("_Key", bound=Hashable)


class Call(NamedTuple):
    """A kind of call. A field that the source does not give is None, never a guess."""

    collective: str
    ranks: int | None
    bytes: int | None
    """The whole buffer."""
    nodes: int | None = None
    dtype: str | None = None
    """In torch's words, such as `bfloat16`."""
    is_uneven: bool = False
    """One of MPI's `v` variants. It has algorithms of its own, which no rule chooses."""
    reduction: str | None = None
    """`avg` for an average or another scaled sum, and `sum` for any other reduction."""

    @property
    def name(self) -> str:
        return f"{self.collective}v" if self.is_uneven else self.collective


UNEVEN = ("allgatherv", "alltoallv", "gatherv", "scatterv")


class Usage(NamedTuple):
    """One rank's calls of a kind over the whole input."""

    count: int  # type: ignore[assignment]
    time_us: float | None = None


SEND, RECEIVE = "send", "recv"
"""Where a source tells them apart. Each counts as one `sendrecv`."""
BARRIER = "barrier"
UNKNOWN_TYPE = "The datatype {:.40} is not known, so those calls have no size."
_MOVING = (
    "all(gather|toall)v?|(all)?reduce|reducescatter(block)?|bcast|broadcast|(gather|scatter)v?"
)
_UNTUNABLE = re.compile(
    rf"i?(barrier|(ex)?scan|alltoallw|neighborall(gatherv?|toall[vw]?))(init)?|i({_MOVING})"
    rf"|({_MOVING})init|monitoredbarrier|wait(all|any|some)|r?(put|get|accumulate)|winfence"
)


def bare_name(name: str) -> str:
    """A call's name without its library's prefix, case and separators."""
    return re.sub(r"^(mpi|nccl)|[\s_-]", "", name.lower())


def is_untunable(name: str) -> bool:
    """Whether a name is that of a real call which nothing here tunes, and no misspelling."""
    return bool(_UNTUNABLE.fullmatch(bare_name(name)))


class GroupFacts(NamedTuple):
    name: str | None = None
    """The job's own, such as `mesh_tp`."""
    members: tuple[int, ...] | None = None

    @classmethod
    def of(cls, description: object, members: object) -> "GroupFacts":
        """From PyTorch's words. It gives members as a list, or as text that may be cut short."""
        is_named = isinstance(description, str) and description not in ("", "undefined")
        is_whole = re.fullmatch(r"\[\d{1,8}(, ?\d{1,8})*\]", text := str(members))
        ranks = tuple(map(int, text[1:-1].split(","))) if is_whole else None
        return cls(str(description)[:80] if is_named else None, ranks)


class Ran(NamedTuple):
    """A kind of call, and what the library ran it with."""

    collective: str
    ranks: int | None
    bytes: int | None
    nodes: int | None
    algorithm: str
    protocol: str
    channels: int


class Kind(StrEnum):
    COMPUTE = "compute"
    COMMUNICATION = "communication"
    MEMORY = "memory"
    HOST = "host"


@dataclass(kw_only=True, slots=True)
class TracedOp:
    name: str
    kind: Kind
    start_us: float | None = None
    duration_us: float | None = None
    lane: int = 0
    """The stream or thread. Operations of one lane run one after another."""
    after: tuple[int, ...] = ()
    """Positions of the operations that it waits for."""
    call: Call | None = None
    group: str | None = None
    """The communicator, named alike on all its ranks."""
    issued_us: float | None = None
    """When the host asked for it."""
    blocks_host: bool = False
    """The host goes on only once it is over."""
    sm_share: float | None = None
    """The share of the device's multiprocessors that its blocks can fill."""
    bypasses_library: bool = False
    """Communication by a framework's own kernel, which no tuning of the library reaches."""
    copied_bytes: int | None = None


@dataclass(frozen=True)
class Assumption:
    """Whether a job meets the condition of an `--assume-...` option."""

    met: bool | None
    """None if the trace cannot tell."""
    reason: str


@dataclass(kw_only=True)
class RankTrace:
    """What a reader finds for one rank. A file may hold several."""

    source: Path
    format: str
    rank: int | None = None
    has_group_rank: bool = False
    """`rank` may count only within a communicator, so another process may have it too."""
    world_size: int | None = None
    host: str | None = None
    device: str | None = None
    """The accelerator's name."""
    runs_on_host: bool = False
    """Its collectives are known to be no kernels, as with MPI and gloo."""
    calls: dict[Call, Usage] = field(default_factory=dict)
    other_calls: dict[str, Usage] = field(default_factory=dict)
    """By name, those that cannot be tuned, such as barriers."""
    groups: dict[str, GroupFacts] = field(default_factory=dict)
    """By the `group` of operations."""
    operations: list[TracedOp] = field(default_factory=list)
    """Empty where the source has no order or times."""
    steps_us: list[tuple[float, float]] = field(default_factory=list)
    """The start and duration of each training step."""
    ran: Mapping[Ran, int] = field(default_factory=dict)
    """Counts of calls, from a source that sees inside the library."""
    is_sampled: bool = False
    """Events were left out, so one rank's calls cannot be matched with another's."""
    notes: list[str] = field(default_factory=list)
    """What the source lacks, and how to get it."""
    assumptions: dict[str, Assumption] = field(default_factory=dict)
    """Of the rank's whole job, by spec key."""


@dataclass(frozen=True, kw_only=True)
class Workload:
    traces: tuple[RankTrace, ...]
    calls: Mapping[Call, Usage]
    """The same whether one rank's file was read or all of them."""
    other_calls: Mapping[str, Usage] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @property
    def ran(self) -> Counter[Ran]:
        """Each count is of the rank that has the highest."""
        return reduce(or_, (Counter(trace.ran) for trace in self.traces), Counter())


def sum_usage(entries: Iterable[tuple[_Key, Usage]]) -> dict[_Key, Usage]:
    """Sum one rank's calls by kind. A time is known only if all its parts are."""
    calls: dict[_Key, Usage] = {}
    for call, usage in entries:
        count, time_us = calls.get(call, Usage(0, 0.0))
        total_us = None if time_us is None or usage.time_us is None else time_us + usage.time_us
        calls[call] = Usage(count + usage.count, total_us)
    return calls


def usage_of(operations: Iterable[TracedOp]) -> dict[Call, Usage]:
    return sum_usage((each.call, Usage(1, each.duration_us)) for each in operations if each.call)


@dataclass
class ProcessGroups:
    sizes: dict[str, int] = field(default_factory=dict)
    facts: dict[str, GroupFacts] = field(default_factory=dict)
    world_size: int | None = None
    _names_by_backend: dict[str, str] = field(default_factory=dict)

    def add(self, text: str) -> None:
        """Read the JSON list within a text, unless PyTorch truncated it."""
        try:
            for group in json.loads(text[text.index("[{") : text.rindex("}]") + 2]):
                name = str(group["pg_name"])
                size = int(group.get("group_size") or len(group["ranks"]))
                self._names_by_backend[str(group.get("backend_id"))] = name
                self.facts[name] = GroupFacts.of(group.get("pg_desc"), group.get("ranks"))
                if size > 0:
                    self.sizes[name] = size
                    if group.get("ranks") == [] or group.get("pg_desc") == "default_pg":
                        self.world_size = size
        except (ValueError, LookupError, TypeError, OverflowError, RecursionError):
            return

    def name(self, key: object) -> str | None:
        """Look a group up by name or backend id. With no key, take the only group."""
        if key in (None, ""):
            return next(iter(self.sizes)) if len(self.sizes) == 1 else None
        return self._names_by_backend.get(str(key), str(key))
