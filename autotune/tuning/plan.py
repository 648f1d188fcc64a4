"""What a run would do with its budget, worked out without starting a rank."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

from autotune.core.cell import Cell, Scale
from autotune.core.errors import plural
from autotune.core.spec import Spec
from autotune.core.units import format_duration, format_size
from autotune.launchers.cluster import Cluster
from autotune.launchers.registry import launcher_for
from autotune.runs.budget import LEAST_CONFIRM_ROUNDS, Budget, CostEstimator, Schedule
from autotune.runs.folder import RunFolder
from autotune.runs.lifecycle import check_can_open
from autotune.runs.record import RunKind
from autotune.runs.scope import scope_of
from autotune.runs.submission import check_size_is_given

# A cell is searched once and confirmed twice, each time beside the default.
_LEAST_MEASUREMENTS = 2 * (1 + LEAST_CONFIRM_ROUNDS)


@dataclass(frozen=True, kw_only=True)
class ScalePlan:
    scale: Scale
    cells: int
    candidates: int
    """At most: the library may not offer them all."""
    sweep_s: float
    launch_s: float
    command: list[str]
    is_dropped: bool


@dataclass(frozen=True, kw_only=True)
class Plan:
    """Every time in it is a guess, made before anything is measured."""

    backend: str
    budget_s: float
    scales: list[ScalePlan]
    schedule: Schedule
    out_of_reach: list[Cell]
    """Cells that the budget is unlikely to reach."""
    launch_knobs: list[str]
    """Those that may be searched, if they turn out to matter on the transport in use."""
    launch_knobs_need_s: float | None
    """The budget that they need, if this one is too small."""
    notes: list[str]


def plan_for(spec: Spec, cluster: Cluster, out: Path) -> Plan:
    if launcher_for(cluster).is_submitted_later and not spec.replay:
        check_size_is_given(spec, cluster)
    check_can_open(RunFolder(out), RunKind.TUNE, spec)
    with tempfile.TemporaryDirectory() as scratch:
        scope = scope_of(spec, cluster, Path(scratch))
        backend, cells, work = scope.backend, scope.cells, str(RunFolder(out).work_path.absolute())
        forecasts = {scale: backend.forecast(scale) for scale in sorted({c.scale for c in cells})}
        candidates = {cell: backend.most_candidates(cell) for cell in cells}
        budget_s = min(spec.budget, backend.seconds_allowed())
    costs = CostEstimator(backend.cost_s, earlier=scope.earlier)
    budget = Budget(
        total_s=budget_s,
        costs=costs,
        launch_s=lambda s: forecasts[s].launch_s,
        allocation=scope.allocation(spec),
    )
    dropped = budget.dropped_scales(scope.promises(cells))
    kept = [cell for cell in cells if cell.scale not in dropped]
    schedule = budget.schedule(budget_s, kept)
    left_s = budget_s - (schedule.search_rounds + schedule.confirm_rounds) * budget.overhead_s(
        kept
    )
    out_of_reach = []
    for cell in sorted(kept, key=costs.seconds):
        if (left_s := left_s - _LEAST_MEASUREMENTS * costs.seconds(cell)) < 0:
            out_of_reach.append(cell)
    round_s = budget.round_s(cells)
    affords_knobs = budget.affords_knobs(round_s, any(candidates.values()))
    return Plan(
        backend=backend.name,
        budget_s=budget_s,
        scales=[
            ScalePlan(
                scale=scale,
                cells=sum(cell.scale == scale for cell in cells),
                candidates=sum(n for cell, n in candidates.items() if cell.scale == scale),
                sweep_s=sum(
                    (n + 1) * costs.seconds(c) for c, n in candidates.items() if c.scale == scale
                ),
                launch_s=forecast.launch_s,
                command=[word.replace(scratch, work) for word in forecast.command],
                is_dropped=scale in dropped,
            )
            for scale, forecast in forecasts.items()
        ],
        schedule=schedule,
        out_of_reach=out_of_reach,
        launch_knobs=list(
            dict.fromkeys(name for f in forecasts.values() for name in f.launch_knobs)
        ),
        launch_knobs_need_s=None if affords_knobs else budget.least_for_knobs_s(round_s),
        notes=list(scope.notes),
    )


def describe(found: Plan) -> list[str]:
    """What fits and what does not, in sentences."""
    searches = plural(found.schedule.search_rounds, "launch")
    confirmations = found.schedule.confirm_rounds
    lines = [f"At each scale: up to {searches} to search and {confirmations} to confirm."]
    if names := ", ".join(found.launch_knobs):
        if found.launch_knobs_need_s is None:
            lines.append(f"Launch knobs, where they matter on your transport: {names}.")
        else:
            need = format_duration(found.launch_knobs_need_s)
            lines.append(f"Dropped: launch knobs ({names}). They need a budget of about {need}.")
    if dropped := [str(scale.scale) for scale in found.scales if scale.is_dropped]:
        lines.append(f"Dropped: {'; '.join(dropped)}. Their launches alone would use the budget.")
    if found.out_of_reach:
        smallest = format_size(min(cell.bytes for cell in found.out_of_reach))
        lines.append(
            f"Likely out of reach: {plural(len(found.out_of_reach), 'cell')}, from {smallest} up."
        )
    if not (dropped or found.out_of_reach or (names and found.launch_knobs_need_s)):
        lines.append("Nothing is dropped.")
    return lines + found.notes
