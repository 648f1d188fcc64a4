"""The workload formats, and their detection by content."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from autotune.workloads import call_list, execution_trace, flight_recorder, nccl_log
from autotune.workloads import nccl_profilers as profilers
from autotune.workloads.chakra import reader as chakra
from autotune.workloads.model import RankTrace
from autotune.workloads.unpacking import NoWorkloadError, WorkloadFile, open_unpacked

HEAD_BYTES = 2**20
_KINETO = re.compile(
    rb'\s*(\{.*?"(traceEvents|deviceProperties|distributedInfo)"\s*:|\[\s*\{[^{}]*"ph"\s*:)',
    re.DOTALL,
)
_FOREIGN = {
    rb"\x80[\x02-\x05][\x95}\](c]": (
        "a pickle, such as a flight-recorder dump. Loading one can run code, so none is read. "
        "If you trust it, save it as JSON with Python's pickle.load and json.dump"
    ),
    rb"PK\x03\x04|.{257}ustar": "an archive. Unpack it and give the folder",
    rb"\x28\xb5\x2f\xfd|\xfd7zXZ|BZh\d1AY": "compressed, but not by gzip. Unpack it first",
    rb"SQLite format 3|NVIDIA Tegra Profiler": "a database or an Nsight report, which is not read",
}


@dataclass(frozen=True)
class WorkloadReader:
    kind: str
    """What messages call one such file."""
    max_bytes: int
    recognises: Callable[[bytes], object]
    """Judges by the first `HEAD_BYTES`, never by the name."""
    read: Callable[[WorkloadFile], list[RankTrace]]


def _read_kineto(source: WorkloadFile) -> list[RankTrace]:
    from autotune.workloads.kineto.reader import read_kineto  # Slow to import.

    return read_kineto(source.path, source.stream, source.ranks)


# In order of how much they tell: of a job's files, the first kind that has sizes is read.
READERS = {
    "kineto": WorkloadReader("PyTorch profiler trace", 4 * 2**30, _KINETO.match, _read_kineto),
    chakra.FORMAT: WorkloadReader("Chakra trace", 2**30, chakra.START.match, chakra.read),
    execution_trace.FORMAT: WorkloadReader(
        "PyTorch execution trace", 2**30, execution_trace.recognises, execution_trace.read
    ),
    profilers.OWN_FORMAT: WorkloadReader(
        "NCCL profiler record", 2**26, profilers.OWN_START.match, profilers.read_own
    ),
    nccl_log.FORMAT: WorkloadReader("NCCL log", 2 * 2**30, nccl_log.SIGNS.search, nccl_log.read),
    profilers.INSPECTOR_FORMAT: WorkloadReader(
        "NCCL Inspector log", 2**30, profilers.INSPECTOR_START.match, profilers.read_inspector
    ),
    flight_recorder.FORMAT: WorkloadReader(
        "flight-recorder dump", 2**28, flight_recorder.START.match, flight_recorder.read
    ),
    call_list.FORMAT: WorkloadReader(call_list.KIND, 2**20, call_list.recognises, call_list.read),
}


def format_of(path: Path) -> str:
    with open_unpacked(path) as stream:
        head = stream.read(HEAD_BYTES)
    if not head.strip() and len(head) < HEAD_BYTES:
        raise NoWorkloadError(f"{path} is empty. Check that the job finished writing it.")
    for start, what in _FOREIGN.items():
        if re.match(start, head, re.DOTALL):
            raise NoWorkloadError(f"{path} is {what}.")
    for name, reader in READERS.items():
        if reader.recognises(head):
            return name
    # A job may print a lot before NCCL starts.
    is_long_text = len(head) == HEAD_BYTES and b"\0" not in head and b"\n" in head
    if is_long_text and not re.match(rb'[\s\[]*\{\s*"', head):
        return nccl_log.FORMAT
    *kinds, last = (reader.kind for reader in READERS.values())
    raise NoWorkloadError(
        f"{path} is no {', '.join(kinds)} or {last}. "
        "Check the path, or record the job with: autotune trace -- COMMAND"
    )
