"""What a run would do with its budget, worked out without starting a rank."""

import tempfile
from collections.abc import Container
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from autotune.core.cell import AVERAGE_OF, Cell, Scale, scales_text
from autotune.core.errors import plural
from autotune.core.grouping import grouped
from autotune.core.library import traits_of
from autotune.core.spec import Spec
from autotune.core.units import format_duration, format_node_hours, format_size
from autotune.launchers.cluster import Cluster
from autotune.launchers.registry import launcher_for
from autotune.runs.allocation import RoundTime
from autotune.runs.averages import by_reduction
from autotune.runs.budget import LEAST_CONFIRM_ROUNDS, Budget, CostEstimator, Schedule
from autotune.runs.folder import RunFolder
from autotune.runs.inheritance import decided_scales, obstacle_to_inheriting
from autotune.runs.lifecycle import check_can_open
from autotune.runs.record import RunKind, recorded_spec
from autotune.runs.scope import Scope, scope_of
from autotune.runs.submission import check_size_is_given

# A cell is searched once and confirmed twice, each time beside the default.
_LEAST_MEASUREMENTS = 2 * (1 + LEAST_CONFIRM_ROUNDS)
_MOST_LISTED, _MOST_COMMANDS = 10, 3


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
    allocated_nodes: int
    scales: list[ScalePlan]
    """Those to measure, or some of them if they are many. In a range they are the first ones."""
    measured: int
    dropped: set[Scale]
    inherited: list[Scale]
    other_scales: int
    """The rest of a range."""
    waves: int
    round_s: float
    """One launch at each scale that is kept, with a measurement in each cell."""
    schedule: Schedule
    out_of_reach: list[Cell]
    """Cells that the budget is unlikely to reach."""
    launch_knobs: list[str]
    """Those that may be searched, if they turn out to matter on the transport in use."""
    launch_knobs_need_s: float | None
    """The budget that they need, if this one is too small."""
    launch_trials: int
    """How many settings of them the budget is likely to try."""
    notes: list[str]

    def title(self) -> str:
        return f"for {self.backend} within {self.cost(self.budget_s)}. Times are guesses."

    def cost(self, seconds: float) -> str:
        if self.allocated_nodes == 1:
            return format_duration(seconds)
        return f"{format_duration(seconds)} ({format_node_hours(self.node_hours(seconds))})"

    def node_hours(self, seconds: float) -> float:
        return self.allocated_nodes * seconds / 3600

    def commands(self) -> list[list[str]]:
        """The launches of the scales that are kept. Of many, the smallest stands for all."""
        commands = [
            scale.command for scale in self.scales if scale.command and not scale.is_dropped
        ]
        return commands if len(commands) <= _MOST_COMMANDS else commands[:1]

    def document(self) -> dict[str, Any]:
        return {
            "backend": self.backend,
            "budget_s": self.budget_s,
            "nodes": self.allocated_nodes,
            "node_hours": self.node_hours(self.budget_s),
            "scales": [
                {
                    **asdict(each.scale),
                    "cells": each.cells,
                    "candidates": each.candidates,
                    "sweep_s": each.sweep_s,
                    "launch_s": each.launch_s,
                    "dropped": each.is_dropped,
                    "command": each.command,
                }
                for each in self.scales
            ],
            "out_of_reach": list(map(asdict, self.out_of_reach)),
            "launch_knobs": self.launch_knobs,
            "launch_knobs_need_s": self.launch_knobs_need_s if self.launch_knobs else None,
            "notes": describe(self),
        }


def plan_for(spec: Spec, cluster: Cluster, out: Path, *, lists_all: bool = False) -> Plan:
    if launcher_for(cluster).is_submitted_later and not spec.replay:
        check_size_is_given(spec, cluster)
    check_can_open(RunFolder(out), RunKind.TUNE, spec)
    with tempfile.TemporaryDirectory() as scratch:
        scope = scope_of(spec, cluster, Path(scratch))
        backend, work = scope.backend, str(RunFolder(out).work_path.absolute())
        inherited = _inherited_scales(spec, scope)
        new = [cell for cell in scope.cells if cell.scale not in inherited]
        cells = grouped(new, lambda cell: cell.scale)
        forecasts = {scale: backend.forecast(scale) for scale in sorted(cells)}
    budget = Budget(
        total_s=min(spec.budget, backend.seconds_allowed()),
        costs=CostEstimator(backend.cost_s, (), scope.earlier, backend.bytes_per_s),
        launch_s=lambda scale: forecasts[scale].launch_s,
        allocation=scope.allocation(spec),
    )
    promises = scope.promises(new)
    dropped = budget.dropped_scales(promises)
    kept = [cell for cell in new if cell.scale not in dropped]
    schedule, round_s = budget.schedule(budget.total_s, kept), budget.round_s(kept)
    affords_knobs = budget.affords_knobs(round_s, any(promises.values()))
    listed = list(forecasts) if lists_all else _listed(list(forecasts), dropped)

    def scale_plan(scale: Scale) -> ScalePlan:
        counts = {cell: backend.most_candidates(cell) for cell in cells[scale]}
        return ScalePlan(
            scale=scale,
            cells=len(counts),
            candidates=sum(counts.values()),
            sweep_s=sum((n + 1) * budget.costs.seconds(cell) for cell, n in counts.items()),
            launch_s=forecasts[scale].launch_s,
            command=[word.replace(scratch, work) for word in forecasts[scale].command],
            is_dropped=scale in dropped,
        )

    return Plan(
        backend=backend.name,
        budget_s=budget.total_s,
        allocated_nodes=backend.allocated_hosts(),
        scales=list(map(scale_plan, listed)),
        measured=len(forecasts) - len(dropped),
        dropped=dropped,
        other_scales=len(scope.scales) - len(forecasts) - len(inherited),
        inherited=inherited,
        waves=len(budget.waves(cell.scale for cell in kept)),
        round_s=round_s,
        schedule=schedule,
        out_of_reach=_out_of_reach(budget, schedule, kept),
        launch_knobs=list(dict.fromkeys(n for f in forecasts.values() for n in f.launch_knobs)),
        launch_knobs_need_s=None if affords_knobs else budget.least_for_knobs_s(round_s),
        launch_trials=_launch_trials(budget, kept, any(promises.values())),
        notes=[*scope.notes, *_averages_note(scope, kept)],
    )


def _launch_trials(budget: Budget, cells: list[Cell], has_per_call: bool) -> int:
    """The survey gets the launch knobs' share, less the time to confirm and screen its winner."""
    if not cells:
        return 0
    until_s, comparisons = budget.knobs_until_s(has_per_call), 1 + has_per_call
    pairs = comparisons * budget.pairs_for_each(comparisons, cells, until_s)
    until_s -= pairs * budget.pair_s(cells)
    return budget.survey_trials(cells, until_s - budget.side_effects_s(cells, until_s))


def _averages_note(scope: Scope, cells: list[Cell]) -> list[str]:
    apart = {cell.series for cell in cells if cell.collective in AVERAGE_OF}
    twins = by_reduction(dict.fromkeys(cells, 1.0), apart, scope.backend.known_sums).keys() - cells
    if not (twins and scope.backend.times_averages()):
        return []
    return [
        f"Averages add up to {plural(len(twins), 'cell')}, where they are offered other "
        "algorithms than sums."
    ]


def _inherited_scales(spec: Spec, scope: Scope) -> list[Scale]:
    if not (spec.has_range and spec.start_from):
        return []
    theirs = RunFolder(spec.start_from).read_record()
    is_usable = not obstacle_to_inheriting(recorded_spec(spec), theirs)
    return decided_scales(scope, theirs) if is_usable else []


def _listed(scales: list[Scale], dropped: Container[Scale]) -> list[Scale]:
    """As many as fit on a screen, spread evenly over those that are kept."""
    if len(scales) <= _MOST_LISTED:
        return scales
    kept = [scale for scale in scales if scale not in dropped]
    return sorted(
        {kept[round(n * (len(kept) - 1) / (_MOST_LISTED - 1))] for n in range(_MOST_LISTED)}
    )


def _out_of_reach(budget: Budget, schedule: Schedule, cells: list[Cell]) -> list[Cell]:
    rounds = schedule.search_rounds + schedule.confirm_rounds
    left_s = budget.total_s - rounds * budget.overhead_s(cells)
    time, beyond = RoundTime(budget.waves(cell.scale for cell in cells)), []
    for cell in sorted(cells, key=budget.costs.seconds):
        left_s -= time.add(cell.scale, _LEAST_MEASUREMENTS * budget.costs.seconds(cell))
        if left_s < 0:
            beyond.append(cell)
    return beyond


def describe(found: Plan) -> list[str]:
    """What fits and what does not, in sentences."""
    searches = plural(found.schedule.search_rounds, "launch")
    confirmations = found.schedule.confirm_rounds
    lines = [f"At each scale: up to {searches} to search and {confirmations} to confirm."]
    if not traits_of(found.backend).takes_rules:
        lines = ["Only launch knobs are searched, and each round of values takes a launch."]
    if found.measured > len(found.scales):
        lines.insert(
            0, f"Those are {len(found.scales)} of the {found.measured} scales to measure."
        )
    if found.waves < found.measured:
        waves, cost = plural(found.waves, "wave"), found.cost(found.round_s)
        lines.append(f"Side by side, a round of all scales takes {waves} and {cost}.")
    if found.inherited:
        lines.append(f"Taken over, if the system is the same: {scales_text(found.inherited)}.")
    if found.other_scales:
        lines.append(
            f"The range has {plural(found.other_scales, 'more scale')}. Some are measured if "
            "there is time, and the rest are bridged."
        )
    is_tight = bool(found.launch_knobs) and found.launch_trials <= len(found.launch_knobs)
    if names := ", ".join(found.launch_knobs):
        if found.launch_knobs_need_s is None:
            lines.append(f"Launch knobs, where they matter on your transport: {names}.")
            if is_tight:
                tried = max(found.launch_trials - 1, 1)
                lines.append(f"There is time for about {tried} of those that do, in that order.")
        else:
            need = found.cost(found.launch_knobs_need_s)
            lines.append(f"Dropped: launch knobs ({names}). They need a budget of about {need}.")
    if found.dropped:
        lines.append(
            f"Dropped: {scales_text(found.dropped)}. Their launches alone would use the budget."
        )
    if found.out_of_reach:
        smallest = format_size(min(cell.bytes for cell in found.out_of_reach))
        lines.append(
            f"Likely out of reach: {plural(len(found.out_of_reach), 'cell')}, from {smallest} up."
        )
    if not (
        found.dropped or found.out_of_reach or is_tight or (names and found.launch_knobs_need_s)
    ):
        lines.append("Nothing is dropped.")
    return lines + found.notes
