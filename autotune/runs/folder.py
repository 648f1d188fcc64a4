"""A run folder: what was asked for, on what, how far it got, and every measurement."""

import fcntl
import json
import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from pydantic import TypeAdapter

from autotune.core.cell import Cell
from autotune.core.conditions import CONDITIONS
from autotune.core.errors import InputError, not_known
from autotune.core.files import read_text, write_atomically
from autotune.core.landscape import Landscape, landscape_of
from autotune.core.measurement import Measurement
from autotune.core.system import CAVEATS, System
from autotune.profile.document import FILE_NAME, load_profile
from autotune.runs import journal

FORMAT = 1
_LOG = logging.getLogger(__name__)
_MAX_RECORD_BYTES = 64 * 2**20


@dataclass(frozen=True, kw_only=True)
class Source:
    """One benchmark run inside an imported file."""

    name: str
    """Unique in the run: the file's name, and the test's if the file has several."""
    file: str
    collective: str | None = None
    hosts: tuple[str, ...] = ()
    ranks: int | None = None
    failure: str = ""
    """Why it ended early, in the log's own words."""


@dataclass(kw_only=True)
class Record:
    """The content of `run.json`."""

    format: int = FORMAT
    started: str
    kind: Literal["tune", "bench", "import"] = "tune"
    spec: dict[str, Any]
    system: System
    notes: list[str] = field(default_factory=list)
    finished: bool = False
    spent_s: float = 0.0
    launches: int = 0
    checkpoint: dict[str, Any] = field(default_factory=dict)
    """Decisions that a resumed run must not take again."""
    unconfirmed: int = 0
    """Possible gains that the budget left no time to confirm."""
    is_thin: bool = False
    """The search tried too little, or refused too much, to say that the default is best."""
    cells: list[Cell]
    edge_cells: list[Cell] = field(default_factory=list)
    """Sizes that the search added to find where a rule should end."""

    sources: list[Source] = field(default_factory=list)

    def all_cells(self) -> list[Cell]:
        return self.cells + self.edge_cells

    def conditions(self) -> dict[str, Any]:
        """The system knows the element type also where a workload chose it, and not the spec."""
        known = {**self.spec, **self.system.metadata}
        return {key: known[key] for key in CONDITIONS if key in known}


_RECORD = TypeAdapter(Record)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.record_path = path / "run.json"
        self.journal_path = path / "measurements.jsonl"
        self.profile_path = path / FILE_NAME
        self.report_path = path / "report.html"
        self.study_path = path / "optuna-journal.log"
        self.work_path = path / "work"
        """The worker, its plans, deployed rules, and the output of launches that failed."""
        self.lock_path = path / ".lock"

    def has_run(self) -> bool:
        return self.record_path.exists()

    def check_is_free(self) -> None:
        """Refuse a place where starting a run could overwrite something."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Give a folder with --out.")
        ours = (self.journal_path, self.profile_path, self.report_path)
        if taken := [path.name for path in ours if path.exists()]:
            raise InputError(f"{self.path} already has a {taken[0]}. Choose another --out.")

    def read_record(self) -> Record:
        if not self.has_run():
            raise InputError(
                f"{self.path} is not a run folder: it has no {self.record_path.name}. "
                "Give the folder that was named with --out."
            )
        text = read_text(self.record_path, "run record", _MAX_RECORD_BYTES)
        try:
            if json.loads(text)["format"] > FORMAT:
                raise InputError(f"{self.path} was written by a newer release. Upgrade autotune.")
            record = _RECORD.validate_json(text)
        except (ValueError, KeyError, TypeError, RecursionError):
            raise InputError(f"{self.record_path} is damaged. Restore it from a copy.") from None
        for label in record.system.labels:
            if label not in CAVEATS:
                raise InputError(f"{self.record_path}: {not_known('label', label, CAVEATS)}")
        return record

    def write_record(self, record: Record) -> None:
        write_atomically(self.record_path, _RECORD.dump_json(record) + b"\n")

    def read_measurements(self, *, with_raw: bool = False) -> list[Measurement]:
        if not self.journal_path.exists():
            if self.has_run() and self.read_record().finished:
                raise InputError(
                    f"{self.path} has no measurements: they were deleted, or it was tuned with "
                    "--keep none. Its profile still works."
                )
            return []
        return list(journal.read(self.journal_path, with_raw=with_raw))

    def read_run(self) -> list[Measurement]:
        """The measurements, once it is sure that this is a run of a known format."""
        self.read_record()
        return self.read_measurements()

    def timed_nothing(self) -> bool:
        """Whether every measurement failed, or none was made. Discarded ones count as timed."""
        path = self.journal_path
        return path.exists() and not any(m.time_us for m in journal.read(path))

    def discard_measurements(self) -> None:
        """For `--keep none`, once the run is finished and can need no resuming."""
        record = self.read_record()
        if record.finished and record.spec.get("keep") == "none" and not self.timed_nothing():
            for path in (self.journal_path, self.study_path, self.work_path / "worker.pyz"):
                path.unlink(missing_ok=True)

    def landscape(self) -> Landscape:
        """The run's times, in the form that a replay reads."""
        system = self.read_record().system
        name = f"{system.name} (replayed)" if "replayed" in system.labels else system.name
        return landscape_of(self._under_final_env(), name, system.fingerprint["library"])

    def _under_final_env(self) -> list[Measurement]:
        """A landscape has no place for launch knobs, so it shows the environment that was kept."""
        env = load_profile(self.profile_path).env if self.profile_path.exists() else {}
        return [m for m in self.read_measurements() if m.env == env]

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other tuners out. The kernel frees the lock however this process ends."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = self.lock_path.open("a+")
        except OSError as error:
            raise InputError(
                f"cannot write to {self.path}: {error.strerror}. Choose another --out."
            ) from None
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                holder = self.lock_path.read_text().strip() or "another process"
                raise InputError(
                    f"another tuner ({holder}) is working in {self.path}. "
                    "Wait for it, or choose another --out."
                ) from None
            except OSError:
                _LOG.warning(
                    "%s has no file locks, so a second tuner would not be kept out.", self.path
                )
            with suppress(OSError):
                lock.truncate(0)
                os.write(
                    lock.fileno(), f"process {os.getpid()} on {socket.gethostname()}\n".encode()
                )
            yield
