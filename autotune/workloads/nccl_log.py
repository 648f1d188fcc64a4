"""NCCL's debug log: a COLL line for each call, and INIT lines for each communicator.

INIT lines give node counts, and tell apart the GPUs of one process. The job's own output works
too, with launcher prefixes and interleaved ranks. Replays of a CUDA graph are not logged.
"""

import contextlib
import re
from collections import defaultdict
from dataclasses import dataclass, field

from autotune.core.cell import AVERAGE_OF, BLOCKED, parse_collective
from autotune.core.dtypes import NCCL_DTYPES, buffer_bytes
from autotune.core.errors import InputError, plural
from autotune.workloads.model import (
    RECEIVE,
    SEND,
    Call,
    Kind,
    RankTrace,
    TracedOp,
    Usage,
    sum_usage,
    usage_of,
)
from autotune.workloads.unpacking import NoWorkloadError, WorkloadFile

FORMAT = "nccl-log"
SIGNS = re.compile(rb"(?m)\] NCCL INFO |\] \S+ NCCL WARN |^NCCL version \d")
# ncclAvg. Higher numbers are pre-multiplied sums, which NCCL treats alike.
_AVG = 4
_REMEDY = "Run the job with NCCL_DEBUG=INFO NCCL_DEBUG_SUBSYS=INIT,COLL."
# Other output may stand before a record on its line, so nothing is tied to the line's start.
_RECORD = re.compile(
    r"(?<![\w.-])(?P<host>[\w.-]++):(?P<pid>\d++):\d++ \[(?P<device>-?\d++)\] NCCL INFO (?:"
    r"(?P<function>\w++): opCount \w++ sendbuff \S++ recvbuff \S++ (?:acc \S++ )?"
    r"count (?P<count>\d{1,19}) datatype (?P<datatype>\d{1,3}) op (?P<op>\d{1,10}) "
    r"root -?\d++ "
    r"comm (?P<comm>\w++) (?:\[nranks=(?P<size>[1-9]\d{0,7})\] )?stream"
    r"|(?:\w++ )?comm (?P<made>\w++) rank (?P<rank>\d{1,8}) n[rR]anks (?P<ranks>[1-9]\d{0,7}) "
    r"(?:nNodes (?P<nodes>[1-9]\d{0,7}) |cudaDev (?P<gpu>\d++) "
    r"(?P<details>[^:\n]{0,200}?)- (?P<event>Init START|Init COMPLETE|Destroy|Abort)))",
    re.ASCII,
)


@dataclass(eq=False, kw_only=True)
class _Communicator:
    host: str
    pid: str
    rank: int | None = None
    ranks: int | None = None
    nodes: int | None = None
    gpu: str | None = None
    shared_id: str | None = None
    current_devices: set[str] = field(default_factory=set)
    """From the lines' prefixes. One thread may call on the communicators of other GPUs."""


_Entry = tuple[_Communicator, str, str, str, str]
"""A call's communicator, function, element count, datatype and operation."""


class _Log:
    def __init__(self) -> None:
        self.entries: list[_Entry] = []
        self.communicators: list[_Communicator] = []
        self.broken_lines = 0
        self.has_nccl_output = False
        self._open: defaultdict[tuple[str, str], list[_Communicator]] = defaultdict(list)
        self._shared: dict[_Entry, _Entry] = {}

    def take(self, text: str) -> None:
        before = len(self.entries)
        if "NCCL INFO" in text:
            self.has_nccl_output = True
            for record in _RECORD.finditer(text):
                if record["function"]:
                    self._take_call(record)
                else:
                    self._take_init(record)
        self.broken_lines += text.count(": opCount") - (len(self.entries) - before)

    def _take_call(self, record: re.Match[str]) -> None:
        communicator = self._find(record, record["comm"]) or self._create(record, record["comm"])
        communicator.current_devices.add(record["device"])
        if record["size"]:
            if communicator.ranks not in (None, int(record["size"])):
                self._open[record["pid"], record["comm"]].remove(communicator)
                communicator = self._create(record, record["comm"])
            communicator.ranks = int(record["size"])
        entry = communicator, record["function"], record["count"], record["datatype"], record["op"]
        self.entries.append(self._shared.setdefault(entry, entry))

    def _take_init(self, record: re.Match[str]) -> None:
        address, rank = record["made"], int(record["rank"])
        found = self._find(record, address, rank)
        # A later communicator may get the address of one that is gone.
        if found and record["event"] in ("Init START", "Destroy", "Abort"):
            self._open[record["pid"], address].remove(found)
            found = None if record["event"] == "Init START" else found
        communicator = found or self._create(record, address)
        communicator.rank, communicator.ranks = rank, int(record["ranks"])
        communicator.gpu = record["gpu"] or communicator.gpu
        if record["nodes"]:
            communicator.nodes = int(record["nodes"])
        if named := re.search(r"commId (\w+)", record["details"] or ""):
            communicator.shared_id = named[1]

    def _find(
        self, record: re.Match[str], address: str, rank: int | None = None
    ) -> _Communicator | None:
        host = record["host"]
        alike = self._open[record["pid"], address]
        for communicator in alike:
            if communicator.host == host:
                return communicator
        # Output without a line end runs into the host's name.
        for communicator in alike:
            short, long = sorted((host, communicator.host), key=len)
            if long.endswith(short) and rank in (None, communicator.rank):
                communicator.host = short
                return communicator
        return None

    def _create(self, record: re.Match[str], address: str) -> _Communicator:
        communicator = _Communicator(host=record["host"], pid=record["pid"])
        self._open[record["pid"], address].append(communicator)
        self.communicators.append(communicator)
        return communicator


def read(source: WorkloadFile) -> list[RankTrace]:
    log = _Log()
    while chunk := source.stream.read(2**22):
        rest_of_line = source.stream.readline(2**16)
        log.take((chunk + rest_of_line).decode("ascii", errors="replace"))
    if not log.entries:
        what = "an NCCL log" if log.has_nccl_output else "text"
        raise NoWorkloadError(
            f"{source.path} is {what} without the COLL lines that name each call. {_REMEDY}"
        )
    _count_hosts(log.communicators)
    notes = []
    if log.broken_lines > 0:
        notes.append(
            f"{source.path}: left out {plural(log.broken_lines, 'COLL line')} cut short, so "
            "counts may be low. NCCL_DEBUG_FILE=nccl.%h.%p.log keeps other output apart."
        )
    owners = _owners(log.communicators, notes)
    by_owner: defaultdict[_Communicator, list[_Entry]] = defaultdict(list)
    for entry in log.entries:
        by_owner[owners[entry[0]]].append(entry)
    return [_trace(source, found, owner, list(notes)) for owner, found in by_owner.items()]


def _count_hosts(communicators: list[_Communicator]) -> None:
    """Count nodes from the members' hosts, since older versions print no node count."""
    members = defaultdict(list)
    for communicator in communicators:
        if communicator.shared_id:
            members[communicator.shared_id].append(communicator)
    for group in members.values():
        if len({member.rank for member in group}) == group[0].ranks:
            hosts = len({member.host for member in group})
            for member in group:
                member.nodes = member.nodes or hosts


def _owners(everyone: list[_Communicator], notes: list[str]) -> dict[_Communicator, _Communicator]:
    """Map each communicator to the widest one of its rank. A rank is one GPU of one process."""
    gpus: defaultdict[object, set[str]] = defaultdict(set)
    for each in everyone:
        gpus[each.host, each.pid].update([each.gpu] if each.gpu else each.current_devices)
    owners: dict[_Communicator, _Communicator] = {}
    widest: dict[object, _Communicator] = {}
    for each in sorted(everyone, key=lambda each: each.ranks or 0, reverse=True):
        gpu = (each.gpu or each) if len(gpus[each.host, each.pid]) > 1 else None
        owners[each] = widest.setdefault((each.host, each.pid, gpu), each)
        if gpu is each:
            notes.append(
                "A process drives several GPUs and the log lacks INIT lines, so each of its "
                f"communicators counts as a rank. {_REMEDY}"
            )
    return owners


def _trace(
    source: WorkloadFile, entries: list[_Entry], widest: _Communicator, notes: list[str]
) -> RankTrace:
    # Calls that are alike share one operation, which keeps a long log small in memory.
    operations: dict[_Entry, TracedOp] = {}
    for entry in dict.fromkeys(entries):
        with contextlib.suppress(InputError):
            operations[entry] = _operation(entry, source, notes)
    others = ((entry[1][:40], Usage(1)) for entry in entries if entry not in operations)
    in_order = [operations[entry] for entry in entries if entry in operations]
    return RankTrace(
        source=source.path,
        format=FORMAT,
        rank=widest.rank,
        has_group_rank=True,
        host=widest.host,
        calls=usage_of(in_order),
        other_calls=sum_usage(others),
        operations=in_order,
        notes=notes,
    )


def _operation(entry: _Entry, source: WorkloadFile, notes: list[str]) -> TracedOp:
    communicator, function, count, datatype, op = entry
    name = {"Send": SEND, "Recv": RECEIVE}.get(function)
    collective = "sendrecv" if name else parse_collective(function)
    ranks = communicator.ranks or source.ranks
    dtype = NCCL_DTYPES[int(datatype)] if int(datatype) < len(NCCL_DTYPES) else None
    if not dtype:
        notes.append(f"NCCL's datatype {datatype} is not known, so those calls have no size.")
    blocks = ranks if collective in BLOCKED else 1
    size = buffer_bytes(int(count) * blocks, dtype) if blocks else None
    reduction = ("avg" if int(op) >= _AVG else "sum") if collective in AVERAGE_OF else None
    return TracedOp(
        name=name or function,
        kind=Kind.COMMUNICATION,
        call=Call(collective, ranks, size, communicator.nodes, dtype, reduction=reduction),
        group=communicator.shared_id,
    )
