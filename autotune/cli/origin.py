"""Running a measuring command, here or by Slurm, and keeping the line that runs it again."""

import shlex
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from autotune.cli.options import new_run_folder, spec_from, stopped_by_signals
from autotune.core.errors import plural
from autotune.core.units import format_duration

if TYPE_CHECKING:
    from autotune.core.spec import Spec
    from autotune.launchers.cluster import Cluster
    from autotune.runs.folder import RunFolder
    from autotune.runs.session import Progress, Stop


_REPORT_S = 1.5


def run_or_submit(
    command: Literal["tune", "bench"], options: Mapping[str, Any]
) -> tuple["RunFolder", "Stop"] | None:
    """Measure into the run folder. Gives None where that is left to a job in Slurm's queue."""
    started = time.monotonic()
    spec = spec_from(options)
    from autotune.cli.progress import show_progress
    from autotune.health.bench import run_bench
    from autotune.launchers.cluster import load_cluster
    from autotune.runs.folder import RunFolder
    from autotune.runs.session import Stop
    from autotune.runs.submission import needs_submission
    from autotune.tuning.job import run_job

    out, cluster = options["out"] or new_run_folder(), load_cluster(options["cluster"])
    arguments = arguments_for(command, {**options, "out": out})
    if needs_submission(spec, cluster, out, command):
        _submit_to_queue(spec, cluster, out, arguments)
        return None
    run, stop = run_job if command == "tune" else run_bench, Stop()
    with stopped_by_signals(stop), show_progress(simulated=bool(spec.replay)) as on_progress:
        run(
            spec,
            cluster,
            out,
            stop=stop,
            on_progress=_noting_origin(on_progress, out, arguments),
            outside_s=time.monotonic() - started + _REPORT_S * (not options["no_report"]),
        )
    return RunFolder(out), stop


def arguments_for(command: str, options: Mapping[str, Any]) -> list[str]:
    """The command line that gives a command these options again."""
    words = [command]
    for key, given in options.items():
        name = "--from" if key == "start_from" else f"--{key.replace('_', '-')}"
        for value in given if isinstance(given, list) else [given]:
            if key != "spec" and value is not None and value is not False:
                words += [name] if value is True else [name, str(value)]
    return [*words, "--", str(options["spec"])] if options["spec"] else words


def _submit_to_queue(spec: "Spec", cluster: "Cluster", out: Path, arguments: list[str]) -> None:
    from autotune.runs.submission import submit

    job = submit(spec, cluster, out, arguments)
    size = f"{plural(job.nodes, 'node')} for at most {format_duration(job.limit_s)}"
    print(f"Submitted job {job.job_id}: {size}, from {job.script}")
    print(f"Follow it with: autotune status {shlex.quote(str(out))}")


def _noting_origin(
    on_progress: Callable[["Progress"], None], out: Path, arguments: list[str]
) -> Callable[["Progress"], None]:
    """By the first progress the folder is ours, so `status` can be told how to continue it."""
    from autotune.runs.status import note_origin, own_job_id

    @cache
    def note_once() -> None:
        with suppress(OSError):
            note_origin(out, ["autotune", *arguments], own_job_id())

    def report(progress: "Progress") -> None:
        note_once()
        on_progress(progress)

    return report
