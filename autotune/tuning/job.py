"""A whole tuning job, from a spec to a profile in a run folder."""

import logging
import shutil
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from datetime import UTC, datetime
from pathlib import Path

from autotune.analysis.uniform import uniform_choices
from autotune.backends.base import Backend
from autotune.backends.registry import backend_for
from autotune.core.cell import REDUCING, Cell
from autotune.core.config import DEFAULT, Config
from autotune.core.errors import AutotuneError, InputError, plural
from autotune.core.spec import Spec
from autotune.launchers.cluster import Cluster
from autotune.profile.document import load_profile, save_profile
from autotune.profile.model import Cost, Profile, Rule
from autotune.search.costs import Costs
from autotune.search.registry import STRATEGIES
from autotune.search.state import SearchState
from autotune.store import journal
from autotune.store.folder import Record, RunFolder
from autotune.tuning import resume
from autotune.tuning.confirming import Confirmation
from autotune.tuning.proposal import Choice
from autotune.tuning.schedule import schedule_for
from autotune.tuning.searching import search
from autotune.tuning.session import Progress, Session, Stop

_LOG = logging.getLogger(__name__)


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
    folder = RunFolder(out)
    backend = backend_for(spec, cluster, folder.work_path)
    cells = _cells(backend, spec)
    if not folder.has_run():
        folder.check_is_free()
    with _removed_if_unused(folder), folder.locked(), closing(backend), _explained(folder):
        record = folder.read_record() if folder.has_run() else None
        if record:
            resume.check_same_request(record, spec, out)
            if record.finished:
                _LOG.warning("%s is already finished, so nothing was measured again.", out)
                return load_profile(folder.profile_path)
        on_progress(Progress(phase="start", spent_s=0, budget_s=spec.budget, measurements=0))
        session = _open_session(backend, folder, record, spec, cells)
        session.stop, session.on_progress = stop or Stop(), on_progress
        session.budget_s -= 0 if spec.replay else outside_s
        return _tune(session, spec)


def _cells(backend: Backend, spec: Spec) -> list[Cell]:
    cells = backend.cells()
    if spec.keep_reductions:
        cells = [cell for cell in cells if cell.collective not in REDUCING]
    if not cells:
        raise InputError("--keep-reductions leaves nothing to tune. Add other --collectives.")
    return cells


def _open_session(
    backend: Backend, folder: RunFolder, record: Record | None, spec: Spec, cells: list[Cell]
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
            spec=resume.describe(spec),
            system=system,
            cells=cells,
            notes=backend.notes,
        )
    folder.write_record(record)
    folder.journal_path.touch()
    journal.drop_torn_line(folder.journal_path)
    measurements = folder.read_measurements()
    if measurements:
        # After `kill -9` the journal is ahead of the record.
        record.launches = max(record.launches, measurements[-1].launch)
        record.spent_s = max(record.spent_s, measurements[-1].at_s)
    return Session(
        backend=backend,
        folder=folder,
        record=record,
        measurements=measurements,
        budget_s=spec.budget,
        origin_s=origin_s - record.spent_s,
        seed=spec.seed,
    )


def _tune(session: Session, spec: Spec) -> Profile:
    backend, record, checkpoint = session.backend, session.record, session.record.checkpoint
    state = SearchState(
        {cell: backend.candidates(cell) for cell in record.cells}, Costs(backend.cost_s)
    )
    state.add(session.measurements)
    schedule = schedule_for(session.budget_s, session.launch_cost_s(record.cells))
    if "choices" not in checkpoint:
        strategy = STRATEGIES[spec.strategy](spec.seed)
        found = search(session, state, strategy, schedule, margin=spec.margin, env=DEFAULT)
        if not session.stop.reason:
            index = {cell: number for number, cell in enumerate(record.cells)}
            checkpoint["choices"] = [[index[c.cell], str(c.config), c.log_gain] for c in found]
            session.save()
    choices = [
        Choice(record.cells[number], Config.parse(config), log_gain)
        for number, config, log_gain in checkpoint.get("choices", [])
    ]
    confirmation = Confirmation(session, state, choices, margin=spec.margin, env=DEFAULT)
    confirmation.run(schedule.confirm_rounds)
    record.finished = not session.stop.reason
    if record.finished:
        _note_what_the_budget_left(session, state, confirmation.unsettled())
    return _write_profile(session, confirmation.rules())


def _note_what_the_budget_left(session: Session, state: SearchState, unsettled: int) -> None:
    unmeasured = set(state.candidates()) - {m.cell for m in session.measurements if m.time_us}
    parts = [
        *([f"{plural(len(unmeasured), 'cell')} unmeasured"] if unmeasured else []),
        *([f"{plural(unsettled, 'possible gain')} unconfirmed"] if unsettled else []),
    ]
    if parts:
        session.note(f"The budget left {' and '.join(parts)}. A larger --budget reaches more.")


def _write_profile(session: Session, rules: list[Rule]) -> Profile:
    system = session.record.system
    profile = Profile(
        backend=system.backend,
        rules=tuple(rules),
        uniform=uniform_choices(session.measurements, rules),
        fingerprint=system.fingerprint,
        labels=system.labels,
        cost=Cost(
            measured_s=round(session.spent_s(), 3),
            launches=session.record.launches,
            measurements=len(session.measurements),
        ),
    )
    saved = save_profile(profile, session.folder.profile_path)
    session.save()
    return saved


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
