"""A whole tuning job, from a spec to a profile in a run folder."""

import logging
import shutil
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, NamedTuple

from autotune.backends.base import Backend
from autotune.backends.registry import backend_for
from autotune.core.cell import REDUCING, Cell
from autotune.core.errors import AutotuneError, InputError
from autotune.core.measurement import Measurement
from autotune.core.spec import Spec
from autotune.launchers.cluster import Cluster
from autotune.profile.document import load_profile
from autotune.profile.model import Profile
from autotune.store import journal
from autotune.store.folder import Record, RunFolder
from autotune.tuning import resume
from autotune.tuning.session import Progress, Session, Stop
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
) -> Profile:
    """Tune into a new run folder, or continue the run that is in it.

    `outside_s` is wall time that the caller spends around this, which a live budget must cover.
    """
    with opened_run("tune", spec, cluster, out, stop, on_progress, outside_s) as run:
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
) -> Iterator[Opened | None]:
    """Hold a run folder and a backend, ready to measure. A finished run gives None."""
    folder = RunFolder(out)
    backend = backend_for(spec, cluster, folder.work_path)
    weights = cells_to_tune(backend, spec, cluster)
    cells = list(weights)
    earlier = RunFolder(spec.start_from).read_run() if spec.start_from else []
    if not folder.has_run():
        folder.check_is_free()
    with _removed_if_unused(folder), folder.locked(), closing(backend), _explained(folder):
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
        backend.is_stopped = lambda: bool(stop and stop.reason)
        session = _open_session(backend, folder, record, kind, spec, cells)
        session.stop, session.on_progress = stop or Stop(), on_progress
        _fit_into_allocation(session)
        session.budget_s -= 0 if spec.replay else outside_s
        session.costs.start_from(earlier)
        yield Opened(session, weights, earlier)


def cells_to_tune(backend: Backend, spec: Spec, cluster: Cluster) -> dict[Cell, float]:
    """The run's cells in order, and how much each matters."""
    if spec.workload:
        # The trace readers take a while to import, and most runs need none.
        from autotune.tuning.workload_cells import weighted_cells

        weights = weighted_cells(backend, spec, cluster)
    else:
        weights = dict.fromkeys(backend.cells(), 1.0)
    cells = [c for c in sorted(weights) if not (spec.keep_reductions and c.collective in REDUCING)]
    if not cells:
        raise InputError("--keep-reductions leaves nothing to tune. Add other --collectives.")
    return {cell: weights[cell] for cell in cells}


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
    folder: RunFolder,
    record: Record | None,
    kind: Literal["tune", "bench"],
    spec: Spec,
    cells: list[Cell],
) -> Session:
    origin_s = backend.clock_s()
    system = backend.open()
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
            notes=backend.notes,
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
