"""A health check: the default alone, in several launches, with enough calls to show its tails."""

import math
from collections import Counter, defaultdict
from pathlib import Path

from autotune.backends.base import Trial
from autotune.core.cell import Cell
from autotune.core.config import DEFAULT
from autotune.core.errors import plural
from autotune.core.grouping import grouped
from autotune.core.measurement import Measurement, Phase
from autotune.core.spec import Spec
from autotune.health.diagnosis.tails import SAMPLES_FOR_P99
from autotune.launchers.cluster import Cluster
from autotune.runs.folder import RunFolder
from autotune.runs.lifecycle import open_run
from autotune.runs.record import NoteKind, RunKind
from autotune.runs.scope import scope_of
from autotune.runs.session import Control, Session

ROUNDS = 5
_CALLS_WANTED = 5 * SAMPLES_FOR_P99
_MOST_REPEATS = 20
_SHARE_PLANNED = 0.8
# The default in fresh launches, measured as thoroughly as a rule's baseline.
_PHASE = Phase.CONFIRM


def run_bench(spec: Spec, cluster: Cluster, out: Path, control: Control | None = None) -> None:
    """Measure into a new run folder, or continue the run that is in it."""
    folder = RunFolder(out)
    scope = scope_of(spec, cluster, folder.work_path)
    with open_run(folder, RunKind.BENCH, spec) as run:
        run.measure(scope, control, _measure)


def _measure(session: Session) -> None:
    stage = session.record.bench
    while stage.rounds < ROUNDS and session.run_round(
        _PHASE, _next_round(session, ROUNDS - stage.rounds)
    ):
        stage.rounds += 1
    timed = _timed(session)
    launches = Counter(len({m.launch for m in timed[cell]}) for cell in _working_cells(session))
    for count, lack in enumerate(("unmeasured", "with one launch only, which may be unusual")):
        if launches[count]:
            text = f"The budget left {plural(launches[count], 'cell')} {lack}."
            session.record.note(NoteKind.BUDGET, text)


def _working_cells(session: Session) -> list[Cell]:
    failed = {m.cell for m in session.measurements.faults}
    return [cell for cell in session.record.cells if cell not in failed]


def _next_round(session: Session, rounds_left: int) -> list[Trial]:
    """Every cell once, then more often while time allows, the cheapest first."""
    budget, timed, cells = session.budget, _timed(session), _working_cells(session)
    cost_s = {cell: budget.costs.seconds(cell, thorough=True) for cell in cells}
    spare_s = _SHARE_PLANNED * budget.left_s() / rounds_left - budget.round_s(cells, thorough=True)
    trials = []
    for cell in sorted(
        cost_s, key=lambda cell: (len({m.launch for m in timed[cell]}), cost_s[cell])
    ):
        affordable = int(max(spare_s, 0) / cost_s[cell])
        extra = min(_repeats_wanted(timed[cell], rounds_left) - 1, affordable)
        spare_s -= extra * cost_s[cell]
        trials.append(
            Trial(cell=cell, candidates=(DEFAULT,) * extra, expected_s=(1 + extra) * cost_s[cell])
        )
    return trials


def _repeats_wanted(earlier: list[Measurement], rounds_left: int) -> int:
    # A replay has one time for each cell, and no calls to count.
    if not earlier or earlier[-1].n_samples <= 1:
        return 1
    lacking = _CALLS_WANTED - sum(m.n_samples for m in earlier)
    return min(max(math.ceil(lacking / rounds_left / earlier[-1].n_samples), 1), _MOST_REPEATS)


def _timed(session: Session) -> dict[Cell, list[Measurement]]:
    timed = (m for m in session.measurements if m.time_us)
    return defaultdict(list, grouped(timed, lambda m: m.cell))
