"""Timing reference algorithms, with and without tags, beside the library's own."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from autotune.algorithms.phases import PHASES, Breakdown, breakdowns, library_twin, reference
from autotune.algorithms.traffic import reference_names
from autotune.backends.base import Batch, BrokenLaunchError, Runner, Trial
from autotune.backends.registry import backend_for
from autotune.core.errors import AutotuneError
from autotune.core.measurement import Measurement, Status
from autotune.core.spec import Spec
from autotune.core.system import System
from autotune.launchers.cluster import Cluster
from autotune.runs import journal
from autotune.runs.folder import RunFolder
from autotune.runs.lifecycle import open_run
from autotune.runs.record import RunKind

DEFAULT_SIZES = "1KiB:16MiB"
# No link is taken to be slower than this when a hang is told from a long call.
_SLOWEST_BYTES_PER_S = 1e7
# Limits on silence grow with the budget. This command has none, so it gets the longest.
_AMPLE_BUDGET = {"budget": 3600.0}


def time_phases(
    spec: Spec, cluster: Cluster, algorithms: list[str], out: Path
) -> tuple[list[Breakdown], System]:
    """Add the timings of the spec's one collective to the run in `out`, or start a run there."""
    algorithms = reference_names(spec.collectives[0], algorithms)
    # The smallest size of all shows what Python adds. The data is summed, so order is no matter.
    sizes = f"1B,{spec.sizes or DEFAULT_SIZES}"
    spec = spec.model_copy(update={"sizes": sizes, "assume_commutative": True})
    folder = RunFolder(out)
    backend = backend_for(spec.model_copy(update=_AMPLE_BUDGET), cluster, folder.work_path)
    cells = backend.cells()
    started_s = backend.clock_s()
    with open_run(folder, RunKind.PHASES, spec) as run, backend.start() as runner:
        system = runner.system
        run.check_same_system(system)
        found, defaults = [], []
        for scale in sorted({cell.scale for cell in cells}):
            own = [cell for cell in cells if cell.scale == scale]
            offered = {cell: runner.candidates(cell) for cell in own}
            twins = {(c, a): library_twin(c, a, offered[c]) for c in own for a in algorithms}
            trials = [
                Trial(
                    cell=cell,
                    candidates=(
                        *dict.fromkeys(filter(None, (twins[cell, a] for a in algorithms))),
                        *(
                            reference(a, tagged=tagged)
                            for a in algorithms
                            for tagged in (False, True)
                        ),
                    ),
                    expected_s=len(algorithms) * cell.bytes / _SLOWEST_BYTES_PER_S,
                )
                for cell in own
            ]
            results = _measure(runner, trials)
            found += breakdowns(results, algorithms, twins)
            defaults += [replace(trial[0], launch=1) for trial in results]
        if not run.record:  # The default was timed too, which makes a small run of its own.
            record = run.begin(system, [m.cell for m in defaults])
            record.launches, record.measurements = len({c.scale for c in cells}), len(defaults)
            record.spent_s, record.finished = backend.clock_s() - started_s, True
            journal.append(folder.journal_path, defaults)
        PHASES.add(folder, found)
    return found, system


def _measure(runner: Runner, trials: Sequence[Trial]) -> list[list[Measurement]]:
    batch = Batch(
        scale=trials[0].cell.scale, trials=trials, seconds_left=lambda: math.inf, thorough=True
    )
    try:
        results = list(runner.launch(batch))
    except BrokenLaunchError as broken:
        where = broken.cell or batch.scale
        raise AutotuneError(f"the launch {broken.status} at {where}: {broken.detail}") from None
    for m in (m for trial in results for m in trial if m.status is Status.WRONG):
        raise AutotuneError(f"{m.config.label()} gave wrong data for {m.cell}: {m.detail}.")
    return results
