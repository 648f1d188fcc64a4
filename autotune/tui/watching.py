"""How a run folder stands, asked often and answered cheaply."""

import time
from dataclasses import dataclass
from pathlib import Path

from autotune.core.errors import AutotuneError, plural
from autotune.core.units import format_duration
from autotune.profile.model import Profile
from autotune.report.view.summarise import summarise
from autotune.report.view.summary import Summary
from autotune.runs.folder import RunFolder
from autotune.runs.record import Record
from autotune.runs.status import RunStatus, has_status, read_status
from autotune.tui.live_results import LiveResults
from autotune.tui.tuner import Tuner

_STATUS_EVERY_S = 10.0  # It goes through the whole journal, and may ask Slurm's controller.


@dataclass(frozen=True, kw_only=True)
class View:
    state: str
    detail: str = ""
    summary: Summary | None = None
    is_active: bool = False
    """If so, the summary holds only what the search has seen."""
    job_id: str | None = None
    resume_with: str | None = None


class Watch:
    def __init__(self, path: Path, tuner: Tuner | None) -> None:
        self._folder, self._tuner = RunFolder(path), tuner
        self._results = LiveResults(self._folder.journal_path)
        self._status: RunStatus | None = None
        self._status_at = 0.0

    def look(self) -> View:
        try:
            return self._look()
        except (AutotuneError, OSError) as error:
            is_running = bool(self._tuner and self._tuner.is_running)
            return View(state="cannot be read", detail=str(error), is_active=is_running)

    def _look(self) -> View:
        if self._tuner and self._tuner.is_running:
            return self._so_far("stopping" if self._tuner.was_stopped else "running")
        error = self._tuner.error() if self._tuner else None
        if self._tuner and not has_status(self._folder.path):
            return View(state="failed" if error else "stopped", detail=error or "")
        status = self._recent_status()
        if status.is_active and not error:
            return self._so_far(status.state, status)
        summary = summarise(self._folder) if self._folder.has_run() else None
        is_cut_short = status.state not in ("finished", "failed") and not error
        was_stopped = is_cut_short and self._tuner and self._tuner.was_stopped
        return View(
            state="failed" if error else "stopped" if was_stopped else status.state,
            detail=error or status.detail or "",
            summary=summary,
            resume_with=status.next if is_cut_short else None,
        )

    def _recent_status(self) -> RunStatus:
        if self._status is None or time.monotonic() - self._status_at > _STATUS_EVERY_S:
            self._status, self._status_at = read_status(self._folder.path), time.monotonic()
        return self._status

    def _so_far(self, state: str, status: RunStatus | None = None) -> View:
        job_id = status.job_id if status else None
        state += f" as job {job_id}" if job_id else ""
        if not self._folder.has_run():
            detail = (status and status.detail) or "Starting. Nothing is measured yet."
            return View(state=state, detail=detail, is_active=True, job_id=job_id)
        record = self._folder.read_record()
        self._results.read_on()
        summary = Summary(
            folder=self._folder.path,
            kind=record.kind,
            system=record.system,
            profile=Profile(backend=record.system.backend),
            cells=tuple(map(self._results.result, record.cells)),
            is_conclusive=False,
        )
        detail = self._progress(record)
        return View(state=state, detail=detail, summary=summary, is_active=True, job_id=job_id)

    def _progress(self, record: Record) -> str:
        last = self._results.last
        spent_s = max(record.spent_s, last.at_s if last else 0)
        budget = format_duration(record.budget_s or 0)
        clock = " (simulated)" if "replayed" in record.system.labels else ""
        return (
            f"{last.phase if last else 'start'}: {format_duration(spent_s)} of "
            f"{budget}{clock}, {plural(self._results.lines, 'measurement')}"
        )
