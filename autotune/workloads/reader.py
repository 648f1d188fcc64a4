"""What every reader of a workload format provides."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from autotune.core.errors import InputError
from autotune.workloads.model import RankTrace

HEAD_BYTES = 2**20


class NoWorkloadError(InputError):
    """A file says nothing of collectives. In a folder, it is skipped."""


@dataclass(frozen=True, kw_only=True)
class WorkloadFile:
    path: Path
    stream: BinaryIO
    """Unpacked and limited in size. Text is UTF-8 without a byte-order mark."""
    ranks: int | None = None
    """From --ranks: the size of groups that the file does not give."""


@dataclass(frozen=True, kw_only=True)
class WorkloadReader:
    kind: str
    """What messages call one such file."""
    max_bytes: int
    recognises: Callable[[bytes], bool]
    """Judges by the first `HEAD_BYTES`, never by the name."""
    read: Callable[[WorkloadFile], list[RankTrace]]
