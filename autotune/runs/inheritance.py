"""`tune --from` with a wider range: take over what the earlier run has settled."""

from dataclasses import replace

from autotune.core.grouping import grouped
from autotune.runs import journal
from autotune.runs.folder import RunFolder
from autotune.runs.record import NoteKind, Record, RunKind
from autotune.runs.scope import Scope
from autotune.runs.state import SearchStage, TuneStages

# Settings that change neither what a measurement means nor what may ship.
_MAY_DIFFER = {
    *("nodes", "ranks", "budget", "start_from", "seed", "strategy", "sampler", "keep"),
    *("one_at_a_time", "launch_cost"),
}


def inherit(folder: RunFolder, record: Record, scope: Scope, earlier: RunFolder) -> None:
    """Give a new run the earlier run's decisions and measurements at their common scales."""
    if not record.launches:
        _take_decisions(record, scope, earlier.read_record())
        folder.write_record(record)
    # After `kill -9` between the two steps, only this one is repeated.
    if record.inherited_scales and not journal.count_lines(folder.journal_path):
        in_range = {cell.scale for cell in scope.weights}
        shared = (m for m in journal.read(earlier.journal_path) if m.cell.scale in in_range)
        journal.append(folder.journal_path, (replace(m, at_s=0.0) for m in shared))


def _take_decisions(record: Record, scope: Scope, theirs: Record) -> None:
    if obstacle := _obstacle(record, theirs):
        text = f"The earlier run only guides this one, which measures every scale: {obstacle}."
        record.note(NoteKind.SETUP, text)
        return
    ours = grouped(scope.weights, lambda cell: cell.scale)
    asked = grouped([*theirs.cells, *theirs.added_cells], lambda cell: cell.scale)
    searched = {m.cell.scale for m in scope.earlier if m.config and not m.variant}
    scales = [s for s, cells in asked.items() if s in searched and cells == ours.get(s)]
    if not scales:
        return
    first = {cell.scale for cell in record.cells}
    record.inherited_scales, record.launches = sorted(scales), theirs.launches
    record.inherited_launches = theirs.launches
    record.added_cells = [cell for s in scales if s not in first for cell in ours[s]]
    record.edge_cells = [cell for cell in theirs.edge_cells if cell.scale in scales]
    knobs = theirs.tune.launch_knobs
    record.tune = TuneStages(
        launch_knobs=knobs,
        search=SearchStage(
            choices=[c for c in theirs.tune.search.choices if c.cell.scale in scales]
        ),
        side_effects=theirs.tune.side_effects,
    )


def _obstacle(record: Record, theirs: Record) -> str:
    if theirs.kind is not RunKind.TUNE or not theirs.finished or theirs.settings.keep == "none":
        return "it is no finished tuning with its measurements"
    if theirs.system.fingerprint != record.system.fingerprint:
        return "it was measured on another system"
    differing = (
        k
        for k in sorted({*theirs.spec, *record.spec} - _MAY_DIFFER)
        if theirs.spec.get(k) != record.spec.get(k)
    )
    return next((f'its "{key}" differs' for key in differing), "")
