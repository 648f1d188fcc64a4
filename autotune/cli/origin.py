"""The command line of a measuring command, kept so that Slurm or the user can run it again."""

import shlex
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from autotune.core.errors import plural
from autotune.core.units import format_duration

if TYPE_CHECKING:
    from autotune.core.spec import Spec
    from autotune.launchers.cluster import Cluster
    from autotune.tuning.session import Progress


def arguments_for(command: str, options: Mapping[str, Any]) -> list[str]:
    """The command line that gives a command these options again."""
    words = [command]
    for key, given in options.items():
        name = "--from" if key == "start_from" else f"--{key.replace('_', '-')}"
        for value in given if isinstance(given, list) else [given]:
            if key != "spec" and value is not None and value is not False:
                words += [name] if value is True else [name, str(value)]
    return [*words, "--", str(options["spec"])] if options["spec"] else words


def submit_to_queue(spec: "Spec", cluster: "Cluster", out: Path, arguments: list[str]) -> None:
    from autotune.tuning.submission import submit

    job = submit(spec, cluster, out, arguments)
    size = f"{plural(job.nodes, 'node')} for at most {format_duration(job.limit_s)}"
    print(f"Submitted job {job.job_id}: {size}, from {job.script}")
    print(f"Follow it with: autotune status {shlex.quote(str(out))}")


def noting_origin(
    on_progress: Callable[["Progress"], None], out: Path, arguments: list[str]
) -> Callable[["Progress"], None]:
    """By the first progress the folder is ours, so `status` can be told how to continue it."""
    from autotune.tuning.status import note_origin, own_job_id

    @cache
    def note_once() -> None:
        with suppress(OSError):
            note_origin(out, ["autotune", *arguments], own_job_id())

    def report(progress: "Progress") -> None:
        note_once()
        on_progress(progress)

    return report
