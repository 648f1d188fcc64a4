"""How a run stands, read from outside without disturbing it."""

import fcntl
import json
import os
import re
import shlex
import socket
import struct
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import psutil

from autotune.core.files import write_atomically
from autotune.core.spec import Spec
from autotune.launchers import slurm
from autotune.launchers.batch_script import LOG_NAME
from autotune.launchers.sbatch import OWN_JOB_VARIABLE
from autotune.runs.folder import Record, RunFolder

State = Literal["queued", "running", "finished", "failed", "stopped", "died"]
_ORIGIN_FILE = "started-by.json"
_SILENCE_S = 360  # Longer than a launch may take to start.
_TAIL_BYTES = 2**20
_MAX_POLL_S = 15.0


@dataclass(frozen=True, kw_only=True)
class RunStatus:
    state: State
    detail: str | None
    """Why a job waits, where a tuner works, or its last words."""
    job_id: str | None
    log: str | None
    phase: str | None
    spent_s: float
    budget_s: float | None
    measurements: int
    next: str
    """The command to type next."""

    @property
    def is_active(self) -> bool:
        return self.state in ("queued", "running")


def note_origin(folder: Path, command: Sequence[str], job_id: str | None = None) -> None:
    """Keep the command that continues the run, and the Slurm job that was submitted for it."""
    origin = {"command": list(command), "cwd": str(Path.cwd()), "job_id": job_id}
    write_atomically(folder / _ORIGIN_FILE, json.dumps(origin) + "\n")


def own_job_id() -> str | None:
    """The job that `tune` submitted, if this process is its tuner."""
    return os.environ.get(OWN_JOB_VARIABLE)


def has_status(path: Path) -> bool:
    folder = RunFolder(path)
    return (path / _ORIGIN_FILE).exists() or folder.lock_path.exists() or folder.has_run()


def read_status(path: Path) -> RunStatus:
    folder, origin = RunFolder(path), _origin(path)
    job_id = origin.get("job_id")
    # The files are read after this, so a run that ends in between is not taken for dead.
    job = slurm.active_job(job_id, path) if job_id else None
    tuner = None if job else _working_tuner(folder, trust_silence=bool(job_id))
    record = folder.read_record() if folder.has_run() or not has_status(path) else None
    count, last = _journal_summary(folder.journal_path)
    log = path / LOG_NAME.replace("%j", job_id) if job_id else None
    state: State
    detail = None
    if job:
        state, detail = ("queued", job.reason) if job.is_queued else ("running", job.nodes)
    elif tuner:
        state, detail = "running", tuner
    elif record and record.finished:
        state = "failed" if folder.timed_nothing() else "finished"
        detail = _last_line(log) if log and state == "failed" else None
    elif _ended_in_order(folder) or (record and record.kind == "bench" and _saved_last(folder)):
        state = "stopped"
    else:
        state, detail = "died", _last_line(log) if log else None
    return RunStatus(
        state=state,
        detail=detail,
        job_id=job_id,
        log=str(log) if log and log.exists() else None,
        phase=last.get("phase", "start") if state == "running" else last.get("phase"),
        spent_s=round(max(record.spent_s if record else 0.0, last.get("at_s", 0.0)), 1),
        budget_s=_budget_s(record) if record and record.kind != "import" else None,
        measurements=count,
        next=_next_command(state, path, origin, count),
    )


def wait_for_end(path: Path, on_change: Callable[[RunStatus], None]) -> RunStatus:
    pause_s, seen = 0.5, None
    while (status := read_status(path)).is_active:
        if seen != (seen := (status.state, status.phase)):
            on_change(status)
        time.sleep(pause_s)
        pause_s = min(pause_s * 1.1, _MAX_POLL_S)  # A site's controller serves many users.
    return status


def _budget_s(record: Record) -> float:
    """The budget as it was cut to fit the allocation, or else as it was asked for."""
    return float(record.checkpoint.get("budget_s") or record.spec.get("budget") or Spec().budget)


def _origin(path: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError, KeyError, TypeError):
        origin = json.loads((path / _ORIGIN_FILE).read_bytes())
        job_id = str(origin["job_id"]) if origin["job_id"] else None
        return {"command": shlex.join(origin["command"]), "cwd": origin["cwd"], "job_id": job_id}
    return {}


def _next_command(state: State, path: Path, origin: dict[str, Any], measurements: int) -> str:
    quoted = shlex.quote(str(path))
    if state in ("queued", "running"):
        return f"autotune status {quoted} --wait"
    if state == "finished" and RunFolder(path).profile_path.exists():
        return f"autotune show {quoted}"
    if state == "finished" or (state == "failed" and measurements):
        return f"autotune diagnose {quoted}"
    if not origin:
        return f"autotune tune <the same options> --out {quoted}"
    move = f"cd {shlex.quote(str(origin['cwd']))} && " * (origin["cwd"] != str(Path.cwd()))
    hint = "  # with a larger --budget" * (state == "failed")
    return f"{move}{origin['command']}{hint}"


def _working_tuner(folder: RunFolder, *, trust_silence: bool) -> str | None:
    """Who holds the lock. Taking it to find out would turn away a tuner that is starting."""
    lock = folder.lock_path
    try:
        holder = re.match(r"process (\d+) on (.+)", lock.read_text(errors="replace"))
    except OSError:
        return None
    if not holder:
        return None
    if holder[2] == socket.gethostname():
        return holder[0] if _has_open(int(holder[1]), lock) else None
    if _is_locked_elsewhere(lock):
        return holder[0]
    # Some shared file systems keep locks to each node, so recent writes are the only sign.
    written_s = max(map(_changed_s, (lock, folder.journal_path, folder.record_path)))
    if trust_silence or _ended_in_order(folder) or time.time() - written_s > _SILENCE_S:
        return None
    return f"{holder[0]}, going by its recent writes"


def _has_open(pid: int, lock: Path) -> bool:
    try:
        return str(lock.resolve()) in (file.path for file in psutil.Process(pid).open_files())
    except psutil.Error as error:
        return isinstance(error, psutil.AccessDenied)  # It is another user's.


def _is_locked_elsewhere(lock: Path) -> bool:
    """NFS turns a file lock into a record lock, and those can be asked about."""
    with suppress(OSError), lock.open("rb") as file:
        answer = fcntl.fcntl(
            file, fcntl.F_GETLK, struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 0, 0, 0)
        )
        return bool(struct.unpack_from("h", answer)[0] != fcntl.F_UNLCK)
    return False


def _changed_s(path: Path) -> float:
    return path.stat().st_mtime if path.exists() else 0.0


def _ended_in_order(folder: RunFolder) -> bool:
    """A tuner writes the profile after its last measurement."""
    return _changed_s(folder.profile_path) >= max(_changed_s(folder.journal_path), 1)


def _saved_last(folder: RunFolder) -> bool:
    """A benchmark has no profile, and ends in good order by saving its record."""
    return _changed_s(folder.record_path) >= _changed_s(folder.journal_path)


def _journal_summary(path: Path) -> tuple[int, dict[str, Any]]:
    """The number of measurements and the last one, without parsing a million lines."""
    with suppress(OSError), path.open("rb") as file:
        count = sum(block.count(b"\n") for block in iter(lambda: file.read(_TAIL_BYTES), b""))
        with suppress(ValueError, TypeError):
            return count, dict(json.loads(_last_line(path) or ""))
        return count, {}
    return 0, {}


def _last_line(path: Path) -> str | None:
    with suppress(OSError, IndexError), path.open("rb") as file:
        file.seek(max(path.stat().st_size - _TAIL_BYTES, 0))
        whole_lines = file.read().rpartition(b"\n")[0].strip().splitlines()
        return whole_lines[-1].decode(errors="replace")
    return None
