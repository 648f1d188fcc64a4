"""How a run stands, read from outside without disturbing it."""

import json
import os
import shlex
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter

from autotune.core.errors import InputError
from autotune.core.files import write_atomically
from autotune.core.measurement import Measurement
from autotune.launchers import slurm
from autotune.launchers.batch_script import LOG_NAME
from autotune.launchers.srun import OWN_JOB_VARIABLE
from autotune.runs import journal
from autotune.runs.folder import RunFolder, holder_of
from autotune.runs.record import Record, RunKind

State = Literal["queued", "running", "finished", "failed", "stopped", "died"]
_SILENCE_S = 360  # Longer than a launch may take to start.
_TAIL_BYTES = 2**20
_MAX_POLL_S = 15.0


@dataclass(frozen=True, kw_only=True)
class RunStatus:
    state: State
    detail: str | None
    """Why a job waits, where a tuner works, or the last line of its log."""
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


@dataclass(frozen=True)
class _Origin:
    command: list[str]
    cwd: str
    job_id: str | None


def note_origin(folder: RunFolder, command: Sequence[str], job_id: str | None = None) -> None:
    """Save the command that continues the run, and the Slurm job that was submitted for it."""
    origin = _Origin(list(command), str(Path.cwd()), job_id or os.environ.get(OWN_JOB_VARIABLE))
    write_atomically(folder.origin_path, json.dumps(asdict(origin)) + "\n")


def has_status(path: Path) -> bool:
    folder = RunFolder(path)
    return folder.origin_path.exists() or folder.lock_path.exists() or folder.has_run()


def read_status(path: Path) -> RunStatus:
    folder = RunFolder(path)
    origin = _read_origin(folder)
    job_id = origin.job_id if origin else None
    # The files are read after this, so a run that ends in between is not taken for dead.
    job = slurm.active_job(job_id, path) if job_id else None
    holder = None if job else holder_of(folder.lock_path)
    record = folder.read_record() if folder.has_run() or not has_status(path) else None
    count, last = journal.count_lines(folder.journal_path), _last_measurement(folder)
    log = path / LOG_NAME.replace("%j", job_id) if job_id else None
    state: State
    detail = None
    if job:
        state, detail = ("queued", job.reason) if job.is_queued else ("running", job.nodes)
    elif holder and holder.is_certain:
        state, detail = "running", holder.name
    elif record and record.finished:
        state = "failed" if folder.timed_nothing() else "finished"
        detail = _last_line(log) if log and state == "failed" else None
    elif record and record.stopped:
        state = "stopped"
    elif holder and not job_id and _was_written_lately(folder):
        # Some shared file systems keep locks to each node, so recent writes are the only sign.
        state, detail = "running", f"{holder.name}, going by its recent writes"
    else:
        state, detail = "died", _last_line(log) if log else None
    return RunStatus(
        state=state,
        detail=detail,
        job_id=job_id,
        log=str(log) if log and log.exists() else None,
        phase=last.phase.value if last else "start" if state == "running" else None,
        spent_s=round(max(record.spent_s if record else 0.0, last.at_s if last else 0.0), 1),
        budget_s=record.budget_s if record else None,
        measurements=count,
        next=_next_command(state, folder, record, origin, count),
    )


def wait_for_end(path: Path, on_change: Callable[[RunStatus], None]) -> RunStatus:
    pause_s, seen = 0.5, None
    while (status := read_status(path)).is_active:
        if seen != (seen := (status.state, status.phase)):
            on_change(status)
        time.sleep(pause_s)
        pause_s = min(pause_s * 1.1, _MAX_POLL_S)  # A site's controller serves many users.
    return status


def _read_origin(folder: RunFolder) -> _Origin | None:
    with suppress(OSError, ValueError):
        return TypeAdapter(_Origin).validate_python(json.loads(folder.origin_path.read_bytes()))
    return None


def _next_command(
    state: State, folder: RunFolder, record: Record | None, origin: _Origin | None, count: int
) -> str:
    quoted, kind = shlex.quote(str(folder.path)), record.kind if record else RunKind.TUNE
    if state in ("queued", "running"):
        return f"autotune status {quoted} --wait"
    if state == "finished" and kind.has_profile:
        return f"autotune {'show' if folder.profile_path.exists() else 'report'} {quoted}"
    if kind is RunKind.VERIFY:
        return f"autotune report {quoted}"
    if state == "finished" or (state == "failed" and count) or not kind.can_resume:
        return f"autotune diagnose {quoted}"
    if not origin:
        return f"autotune {kind} <the same options> --out {quoted}"
    # The folder may have been copied or moved since the command was saved.
    words = [
        str(folder.path.absolute())
        if option == "--out" and Path(origin.cwd, word).resolve() != folder.path.resolve()
        else word
        for option, word in zip(["", *origin.command], origin.command, strict=False)
    ]
    move = "" if origin.cwd == str(Path.cwd()) else f"cd {shlex.quote(origin.cwd)} && "
    hint = "  # with a larger --budget" if state == "failed" else ""
    return f"{move}{shlex.join(words)}{hint}"


def _was_written_lately(folder: RunFolder) -> bool:
    paths = filter(Path.exists, (folder.lock_path, folder.journal_path, folder.record_path))
    return any(time.time() - path.stat().st_mtime <= _SILENCE_S for path in paths)


def _last_measurement(folder: RunFolder) -> Measurement | None:
    line = (_last_line(folder.journal_path) or "").encode()
    with suppress(InputError):
        return next(journal.parse_lines(folder.journal_path, [(0, line)]), None)
    return None


def _last_line(path: Path) -> str | None:
    with suppress(OSError, IndexError), path.open("rb") as file:
        file.seek(max(path.stat().st_size - _TAIL_BYTES, 0))
        whole_lines = file.read().rpartition(b"\n")[0].strip().splitlines()
        return whole_lines[-1].decode(errors="replace")
    return None
