"""Poll a run folder for its state and results, at little cost."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import TypeVar

from autotune.core.cell import Cell
from autotune.core.config import Config
from autotune.core.errors import AutotuneError, plural
from autotune.core.measurement import Measurement, Phase, Status
from autotune.core.measurement_set import Comparisons, Measurements
from autotune.core.units import format_duration
from autotune.evidence.cell_results import CellResult, Outcome
from autotune.profile.model import Profile
from autotune.report.view.summary import Summary, summarise
from autotune.runs import journal
from autotune.runs.folder import RunFolder
from autotune.runs.record import Record
from autotune.runs.status import RunStatus, has_status, read_status
from autotune.tui.tuner import Tuner

_STATUS_EVERY_S = 10.0  # It goes through the whole journal, and may ask Slurm's controller.
# Polling takes processor time from ranks on this machine, so an expensive poll waits longer.
_MIN_PAUSE_S = 2.0
_MAX_PAUSE_S = 30.0
_PROCESSOR_SHARE = 0.02

_Result = TypeVar("_Result")


class LiveResults:
    """Each cell's times so far. None of them is confirmed."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0
        self.lines = 0
        self.last: Measurement | None = None
        self._default_us: dict[Cell, float] = {}
        self._log_ratios: dict[Cell, dict[Config, list[float]]] = defaultdict(dict)
        self._faults = Measurements()

    def read_new(self) -> None:
        new = journal.parse_lines(self._path, self._new_lines())
        for _, launch in groupby(new, key=lambda m: m.launch):
            self._add(list(launch))

    def result(self, cell: Cell) -> CellResult:
        if cell not in self._default_us:
            return CellResult(cell=cell, outcome=Outcome.NOT_MEASURED)
        ratios = [
            (config, math.exp(sum(logs) / len(logs)))
            for config, logs in self._log_ratios[cell].items()
            if not self._faults.is_banned(cell.collective, config)
        ]
        tried = tuple(sorted(ratios, key=lambda entry: entry[1]))
        default_us = self._default_us[cell]
        return CellResult(
            cell=cell,
            outcome=Outcome.UNCONFIRMED,
            default_us=default_us,
            tried=tried,
            rival=(tried[0][0], tried[0][1] * default_us) if tried else None,
        )

    def _new_lines(self) -> Iterator[tuple[int, bytes]]:
        if not self._path.exists():
            return
        with self._path.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):  # The rest of it is still being written.
                    return
                self._offset += len(line)
                self.lines += 1
                yield self.lines, line

    def _add(self, launch: list[Measurement]) -> None:
        self.last = launch[-1]
        self._faults.extend(m for m in launch if m.status.is_fault)
        valid = [m for m in launch if m.status is Status.OK and not m.variant]
        self._default_us |= {m.cell: m.time_us for m in valid if m.time_us and not m.config}
        search = Comparisons().add(m for m in valid if m.phase is Phase.SEARCH)
        for cell, config, _, log_ratio in search.candidates:
            self._log_ratios[cell].setdefault(config, []).append(log_ratio)


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    state: str
    detail: str = ""
    summary: Summary | None = None
    is_active: bool = False
    """If so, the summary holds only what the search has seen."""
    job_id: str | None = None
    resume_with: str | None = None


class Watcher:
    def __init__(self, path: Path, tuner: Tuner | None) -> None:
        self._folder, self._tuner = RunFolder(path), tuner
        self._results = LiveResults(self._folder.journal_path)
        self._status: RunStatus | None = None
        self._status_at = 0.0

    def poll(self) -> Snapshot:
        try:
            return self._poll()
        except (AutotuneError, OSError) as error:
            is_running = bool(self._tuner and self._tuner.is_running)
            return Snapshot(state="cannot be read", detail=str(error), is_active=is_running)

    def _poll(self) -> Snapshot:
        if self._tuner and self._tuner.is_running:
            return self._in_progress("stopping" if self._tuner.was_stopped else "running")
        error = self._tuner.error() if self._tuner else None
        if self._tuner and not has_status(self._folder.path):
            return Snapshot(state="failed" if error else "stopped", detail=error or "")
        status = self._recent_status()
        if status.is_active and not error:
            return self._in_progress(status.state, status)
        summary = summarise(self._folder) if self._folder.has_run() else None
        is_cut_short = status.state not in ("finished", "failed") and not error
        was_stopped = is_cut_short and self._tuner and self._tuner.was_stopped
        return Snapshot(
            state="failed" if error else "stopped" if was_stopped else status.state,
            detail=error or status.detail or "",
            summary=summary,
            resume_with=status.next if is_cut_short else None,
        )

    def _recent_status(self) -> RunStatus:
        if self._status is None or time.monotonic() - self._status_at > _STATUS_EVERY_S:
            self._status, self._status_at = read_status(self._folder.path), time.monotonic()
        return self._status

    def _in_progress(self, state: str, status: RunStatus | None = None) -> Snapshot:
        job_id = status.job_id if status else None
        state += f" as job {job_id}" if job_id else ""
        if not self._folder.has_run():
            detail = (status and status.detail) or "Starting. Nothing is measured yet."
            return Snapshot(state=state, detail=detail, is_active=True, job_id=job_id)
        record = self._folder.read_record()
        self._results.read_new()
        summary = Summary(
            folder=self._folder.path,
            kind=record.kind,
            system=record.system,
            profile=Profile(backend=record.system.backend),
            cells=tuple(map(self._results.result, record.cells)),
            is_conclusive=False,
        )
        detail = self._progress(record)
        return Snapshot(state=state, detail=detail, summary=summary, is_active=True, job_id=job_id)

    def _progress(self, record: Record) -> str:
        last = self._results.last
        spent_s = max(record.spent_s, last.at_s if last else 0)
        budget = format_duration(record.budget_s or 0)
        clock = " (simulated)" if "replayed" in record.system.labels else ""
        return (
            f"{last.phase if last else 'start'}: {format_duration(spent_s)} of "
            f"{budget}{clock}, {plural(self._results.lines, 'measurement')}"
        )


class Pause:
    """The wait between two polls."""

    def __init__(self) -> None:
        self._work_s = 0.0

    @property
    def seconds(self) -> float:
        return min(max(self._work_s / _PROCESSOR_SHARE, _MIN_PAUSE_S), _MAX_PAUSE_S)

    def count(self, step: Callable[..., _Result], *args: object) -> _Result:
        """Run a step of the poll, and lengthen the pause by its processor time."""
        # The process's clock would add what other threads do meanwhile, such as drawing.
        began_s = time.thread_time()
        result = step(*args)
        self._work_s += time.thread_time() - began_s
        return result
