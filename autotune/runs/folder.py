"""The files of a run folder."""

import fcntl
import json
import logging
import os
import re
import socket
import struct
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, NamedTuple, TypeVar

import psutil
from pydantic import TypeAdapter

from autotune.core.errors import InputError, not_known, os_error_as
from autotune.core.files import read_text, write_atomically
from autotune.core.landscape import Landscape, landscape_of, launches_of
from autotune.core.measurement import Measurement
from autotune.core.system import CAVEATS
from autotune.profile.document import FILE_NAME, load_profile
from autotune.profile.model import Profile
from autotune.runs import journal
from autotune.runs.agreement import agreeing
from autotune.runs.migration import from_format_1
from autotune.runs.record import FORMAT, Record, RunKind

_MAX_RECORD_BYTES = 64 * 2**20
_RECORD = TypeAdapter(Record)
T = TypeVar("T")
_ATTACHMENT_FORMAT = 1
_MAX_FILE_BYTES = 256 * 2**20
_LOG = logging.getLogger(__name__)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.record_path = path / "run.json"
        self.journal_path = path / journal.FILE_NAME
        self.profile_path = path / FILE_NAME
        self.report_path = path / "report.html"
        self.study_path = path / "optuna-journal.log"
        self.verification_path = path / "verification.json"
        self.origin_path = path / "started-by.json"
        self.work_path = path / "work"
        """The worker, its plans, deployed rules, and the output of launches that failed."""
        self.lock_path = path / ".lock"

    def has_run(self) -> bool:
        return self.record_path.exists()

    def read_record(self) -> Record:
        if not self.has_run():
            raise InputError(
                f"{self.path} is not a run folder: it has no {self.record_path.name}. "
                "Give the folder that was named with --out."
            )
        text = read_text(self.record_path, "run record", _MAX_RECORD_BYTES)
        try:
            document = json.loads(text)
            if document["format"] > FORMAT:
                raise InputError(f"{self.path} was written by a newer release. Upgrade autotune.")
            if document["format"] == 1:
                document = from_format_1(document, self.path)
            record = _RECORD.validate_python(document | {"format": FORMAT})
            _ = record.settings, record.cell_weights()
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise InputError(f"{self.record_path} is damaged. Restore it from a copy.") from None
        for label in record.system.labels:
            if label not in CAVEATS:
                raise InputError(f"{self.record_path}: {not_known('label', label, CAVEATS)}")
        return record

    def write_record(self, record: Record) -> None:
        write_atomically(self.record_path, _RECORD.dump_json(record) + b"\n")

    def read_measurements(
        self, *, whole: bool = False, with_raw: bool = False
    ) -> list[Measurement]:
        """Read the measurements of usual calls, and the faults of any."""
        found = self.read_journal(whole=whole, with_raw=with_raw)
        return [m for m in found if not m.variant or m.status.is_fault]

    def read_journal(self, *, whole: bool = False, with_raw: bool = False) -> list[Measurement]:
        """Read every call variant, and warn if it is shorter than the record says.

        `with_raw` keeps the samples of the untouched default. All samples would not fit in memory.
        `whole` keeps the imported runs that disagree with the others.
        """
        record = self.read_record()
        if not self.journal_path.exists() and record.finished:
            works = " Its profile still works." if self.profile_path.exists() else ""
            raise InputError(
                f"{self.path} has no measurements: they were deleted, or it was tuned with "
                f"--keep none.{works}"
            )
        measurements = []
        for m in journal.read(self.journal_path, with_raw=with_raw):
            m.raw = m.raw if m.is_untouched else None
            measurements.append(m)
        if lost := self.lost_measurements(record, len(measurements)):
            _LOG.warning("%s", lost)
        if record.sources and not whole:
            measurements, left_out = agreeing(measurements)
            if left_out:
                _LOG.warning("%s", left_out)
        return measurements

    def lost_measurements(self, record: Record, found: int) -> str | None:
        """Describe the loss, if fewer measurements were found than the run stored."""
        if found >= record.measurements:
            return None
        return (
            f"{self.journal_path} holds only {found:,} of the {record.measurements:,} "
            "measurements that the run stored. Restore it from a copy."
        )

    @classmethod
    def of(cls, profile: Profile) -> "RunFolder | None":
        """The run that wrote a profile, if that still lies in its run folder."""
        folder = cls(profile.path.parent) if profile.path else None
        is_own = folder and folder.profile_path == profile.path and folder.has_run()
        return folder if is_own else None

    def landscape(self, *, by_launch: bool = False) -> Landscape:
        """The run's times for a replay. It has no launch knobs, so only those that were kept."""
        record = self.read_record()
        has_profile, system = self.profile_path.exists(), record.system
        env = load_profile(self.profile_path).env if has_profile else record.tune.launch_knobs.env
        if record.kind is RunKind.IMPORT:  # Its variables are in its rows' configurations.
            env = {}
        name = f"{system.name} (replayed)" if "replayed" in system.labels else system.name
        kept = [m for m in self.read_measurements() if m.env == env]
        convert = launches_of if by_launch else landscape_of
        return convert(kept, name, system.fingerprint["library"])

    def timed_nothing(self) -> bool:
        """Whether every measurement failed, or none was made. Discarded ones count as timed."""
        path = self.journal_path
        return path.exists() and not any(m.time_us for m in journal.read(path))

    def discard_measurements(self) -> None:
        """Apply `--keep none`, once the run is finished and can need no resuming."""
        record = self.read_record()
        if record.finished and record.settings.keep == "none" and not self.timed_nothing():
            for path in (self.journal_path, self.study_path, self.work_path / "worker.pyz"):
                path.unlink(missing_ok=True)


@dataclass(frozen=True)
class Attachment(Generic[T]):
    file_name: str
    entries: TypeAdapter[list[T]]
    key: Callable[[T], Hashable]
    """What makes a new entry replace an old one."""

    def read(self, folder: RunFolder) -> list[T]:
        path = folder.path / self.file_name
        if not path.exists():
            return []
        try:
            document = json.loads(read_text(path, "result file", _MAX_FILE_BYTES))
            if document["format"] > _ATTACHMENT_FORMAT:
                raise InputError(f"{path} was written by a newer release. Upgrade autotune.")
            return self.entries.validate_python(document["entries"])
        except (ValueError, KeyError, TypeError, RecursionError):
            raise InputError(f"{path} is damaged. Delete it to go on without it.") from None

    def add(self, folder: RunFolder, new: Iterable[T]) -> None:
        merged = {self.key(entry): entry for entry in (*self.read(folder), *new)}
        entries = self.entries.dump_python(list(merged.values()), mode="json")
        document = json.dumps({"format": _ATTACHMENT_FORMAT, "entries": entries})
        write_atomically(folder.path / self.file_name, document + "\n")


class Holder(NamedTuple):
    name: str
    is_certain: bool
    """False for a process on another host whose lock does not show here. It may have ended."""


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold the lock file. The kernel frees it however this process ends."""
    with os_error_as(f"cannot write to {path.parent}", "Choose another --out."):
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = path.open("a+")
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            holder = path.read_text().strip() or "another process"
            raise InputError(
                f"another tuner ({holder}) is working in {path.parent}. "
                "Wait for it, or choose another --out."
            ) from None
        except OSError:
            _LOG.warning(
                "%s has no file locks, so a second tuner would not be kept out.", path.parent
            )
        with suppress(OSError):
            lock.truncate(0)
            os.write(lock.fileno(), f"process {os.getpid()} on {socket.gethostname()}\n".encode())
        yield


def holder_of(path: Path) -> Holder | None:
    """Find who holds the lock, without taking it, which would turn away a starting tuner."""
    try:
        found = re.match(r"process (\d+) on (.+)", path.read_text(errors="replace"))
    except OSError:
        return None
    if not found:
        return None
    if found[2] != socket.gethostname():
        return Holder(found[0], _is_locked_elsewhere(path))
    return Holder(found[0], True) if _has_open(int(found[1]), path) else None


def _has_open(pid: int, path: Path) -> bool:
    try:
        return str(path.resolve()) in (file.path for file in psutil.Process(pid).open_files())
    except psutil.Error as error:
        return isinstance(error, psutil.AccessDenied)  # It is another user's.


def _is_locked_elsewhere(path: Path) -> bool:
    """Query the record lock that NFS turns a file lock into."""
    with suppress(OSError), path.open("rb") as file:
        query = struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 0, 0, 0)
        answer = fcntl.fcntl(file, fcntl.F_GETLK, query)
        return bool(struct.unpack_from("h", answer)[0] != fcntl.F_UNLCK)
    return False
