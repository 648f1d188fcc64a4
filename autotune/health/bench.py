"""A health check: the default alone, in several launches, with enough calls to show its tails."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from autotune.backends.base import Trial
from autotune.core.cell import Cell
from autotune.core.config import DEFAULT
from autotune.core.errors import plural
from autotune.core.measurement import Measurement, Phase
from autotune.core.spec import Spec
from autotune.health.diagnosis.tails import SAMPLES_FOR_P99
from autotune.launchers.cluster import Cluster
from autotune.runs.session import Progress, Session, Stop
from autotune.tuning.job import opened_run

ROUNDS = 5
_CALLS_WANTED = 5 * SAMPLES_FOR_P99
_MOST_REPEATS = 20
_SHARE_PLANNED = 0.8
# The default in fresh launches, measured as thoroughly as a rule's baseline.
_PHASE = Phase.CONFIRM


def run_bench(
    spec: Spec,
    cluster: Cluster,
    out: Path,
    *,
    stop: Stop | None = None,
    on_progress: Callable[[Progress], None] = lambda progress: None,
    outside_s: float = 0.0,
) -> None:
    """Measure into a new run folder, or continue the run that is in it. It may end early."""

    def show(progress: Progress) -> None:
        on_progress(replace(progress, phase="bench") if progress.phase == _PHASE else progress)

    with opened_run("bench", spec, cluster, out, stop, show, outside_s) as run:
        if run:
            _measure(run.session)


def _measure(session: Session) -> None:
    record = session.record
    while (done := record.checkpoint.get("rounds", 0)) < ROUNDS:
        trials, stored = _next_round(session, ROUNDS - done), session.stored()
        session.run_round(_PHASE, trials)
        if session.stop.reason or session.stored() == stored:
            break
        record.checkpoint["rounds"] = done + 1
    record.finished = not session.stop.reason
    if record.finished:
        # If it is given a larger budget, it makes all its rounds again.
        record.checkpoint.pop("rounds", None)
        _note_what_the_budget_left(session)
    session.save()


def _next_round(session: Session, rounds_left: int) -> list[Trial]:
    """Every cell once, then more often while time allows, the cheapest first."""
    failed = {m.cell for m in session.measurements if m.status.is_fault}
    timed = _timed(session)
    cost_s = {
        cell: session.costs.seconds(cell, thorough=True)
        for cell in session.record.cells
        if cell not in failed
    }
    once_s = session.launch_cost_s(list(cost_s)) + sum(cost_s.values())
    spare_s = _SHARE_PLANNED * session.seconds_left() / rounds_left - once_s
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
    timed = defaultdict(list)
    for m in session.measurements:
        if m.time_us:
            timed[m.cell].append(m)
    return timed


def _note_what_the_budget_left(session: Session) -> None:
    timed = _timed(session)
    failed = {m.cell for m in session.measurements if m.status.is_fault}
    launches = [len({m.launch for m in timed[c]}) for c in session.record.cells if c not in failed]
    for count, lack in (
        (0, "unmeasured"),
        (1, "with one launch only, which may have been unusual"),
    ):
        if count in launches:
            session.note(f"The budget left {plural(launches.count(count), 'cell')} {lack}.")
