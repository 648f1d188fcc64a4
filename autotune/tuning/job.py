"""A whole tuning job, from a spec to a profile in a run folder."""

import logging
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, NamedTuple

from autotune.backends.base import Backend, Runner
from autotune.core.cell import Cell
from autotune.core.errors import AutotuneError, InputError
from autotune.core.measurement import Measurement
from autotune.core.spec import Spec
from autotune.launchers.cluster import Cluster
from autotune.profile.document import load_profile
from autotune.profile.model import Profile
from autotune.runs import journal, resume
from autotune.runs.folder import Record, RunFolder
from autotune.runs.scope import scope_of
from autotune.runs.session import Progress, Session, Stop
from autotune.tuning.stages import Stages

_LOG = logging.getLogger(__name__)


class Opened(NamedTuple):
    session: Session
    weights: dict[Cell, float]
    earlier: list[Measurement]


def run_job(
    spec: Spec,
    cluster: Cluster,
    out: Path,
    *,
    stop: Stop | None = None,
    on_progress: Callable[[Progress], None] = lambda progress: None,
    outside_s: float = 0.0,
    backend: Backend | None = None,
) -> Profile:
    """Tune into a new run folder, or continue the run that is in it.

    `outside_s` is wall time that the caller spends around this, which a live budget must cover.
    """
    with opened_run("tune", spec, cluster, out, stop, on_progress, outside_s, backend) as run:
        if run is None:
            return load_profile(RunFolder(out).profile_path)
        session, weights, earlier = run
        return Stages(session=session, spec=spec, weights=weights, earlier=earlier).run()


@contextmanager
def opened_run(
    kind: Literal["tune", "bench"],
    spec: Spec,
    cluster: Cluster,
    out: Path,
    stop: Stop | None,
    on_progress: Callable[[Progress], None],
    outside_s: float,
    backend: Backend | None = None,
) -> Iterator[Opened | None]:
    """Hold a run folder and a backend, ready to measure. A finished run gives None."""
    folder = RunFolder(out)
    scope = scope_of(spec, cluster, folder.work_path, backend)
    backend, weights, cells = scope.backend, scope.weights, scope.cells
    earlier = RunFolder(spec.start_from).read_run() if spec.start_from else []
    if not folder.has_run():
        folder.check_is_free()
    with _removed_if_unused(folder), folder.locked(), ExitStack() as stack, _explained(folder):
        record = folder.read_record() if folder.has_run() else None
        if record:
            resume.check_same_kind(record, kind, out)
            resume.check_same_request(record, spec, out)
            resume.check_same_cells(record, cells, out)
            if record.finished and not resume.reopen(record, spec):
                _LOG.warning("%s is already finished, so nothing was measured again.", out)
                yield None
                return
        on_progress(Progress(phase="start", spent_s=0, budget_s=spec.budget, measurements=0))
        origin_s = backend.clock_s()
        runner = stack.enter_context(backend.start(lambda: bool(stop and stop.reason)))
        notes = list(dict.fromkeys([*scope.notes, *runner.notes]))
        session = _open_session(
            backend, runner, origin_s, notes, folder, record, kind, spec, cells
        )
        session.stop, session.on_progress = stop or Stop(), on_progress
        _fit_into_allocation(session)
        session.budget_s -= 0 if spec.replay else outside_s
        session.costs.start_from(earlier)
        yield Opened(session, weights, earlier)


def _fit_into_allocation(session: Session) -> None:
    """Plan for the time that there is, so that confirmation still fits before the limit."""
    allowed_s = session.spent_s() + session.backend.seconds_allowed()
    if allowed_s < session.budget_s:
        session.budget_s = allowed_s
        session.note(
            "The budget was cut to fit the allocation's time limit. "
            "The same command in another allocation spends the rest."
        )
    session.record.checkpoint["budget_s"] = session.budget_s


def _open_session(
    backend: Backend,
    runner: Runner,
    origin_s: float,
    notes: list[str],
    folder: RunFolder,
    record: Record | None,
    kind: Literal["tune", "bench"],
    spec: Spec,
    cells: list[Cell],
) -> Session:
    system = runner.system
    if record:
        resume.check_same_system(record, system, folder.path)
        record.spec = resume.describe(spec)
    else:
        started = datetime.now(UTC).isoformat(timespec="seconds")
        record = Record(
            started=started,
            kind=kind,
            spec=resume.describe(spec),
            system=system,
            cells=cells,
            notes=notes,
        )
    folder.write_record(record)
    folder.journal_path.touch()
    journal.drop_torn_line(folder.journal_path)
    measurements, stored = journal.read_recent(folder.journal_path)
    if measurements:
        # After `kill -9` the journal is ahead of the record.
        record.launches = max(record.launches, measurements[-1].launch)
        record.spent_s = max(record.spent_s, measurements[-1].at_s)
    return Session(
        backend=backend,
        runner=runner,
        folder=folder,
        record=record,
        measurements=measurements,
        left_on_disk=stored - len(measurements),
        budget_s=spec.budget,
        origin_s=origin_s - record.spent_s,
        seed=spec.seed,
    )


@contextmanager
def _removed_if_unused(folder: RunFolder) -> Iterator[None]:
    """A run that is refused leaves no folder behind, unless it holds the output that says why."""
    existed = folder.path.exists()
    try:
        yield
    except InputError:
        if not existed and not folder.has_run():
            shutil.rmtree(folder.path, ignore_errors=True)
        raise


@contextmanager
def _explained(folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise AutotuneError(
            f"cannot write to {folder.path}: {error.strerror}. What was stored is safe: "
            "make room, and the same command continues the run."
        ) from None
