"""`autotune trace`: capture a workload from an unmodified job."""

import itertools
import os
import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from autotune.core.errors import plural
from autotune.workloads.tracing.capture import NO_TRACE, Capture
from autotune.workloads.tracing.foreground import run_in_foreground


def trace(
    command: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND", help="The job, with its launcher.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="A new folder that all nodes see. Default: trace."),
    ] = None,
    steps: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Steps to keep. Default: 5, or 100 with mpi4py."),
    ] = None,
    skip: Annotated[int, typer.Option(min=0, metavar="N", help="Steps to leave out first.")] = 2,
) -> None:
    names = (f"trace-{number}" if number > 1 else "trace" for number in itertools.count(1))
    folder = out or next(Path(name) for name in names if not os.path.lexists(name))
    with Capture(command, os.environ, folder, steps=steps, skip=skip) as capture:
        status = run_in_foreground(capture.command, {**os.environ, **capture.env})
        for line in capture.nccl_warnings():
            print(line, file=sys.stderr)
        captured = capture.collect()
    # Standard output is the job's.
    if captured is None:
        failed = f"the job ended with status {status} before it left a trace."
        print(f"error: {failed if status else NO_TRACE}", file=sys.stderr)
        raise typer.Exit(status or 1)
    for note in captured.notes:
        print(f"warning: {note}", file=sys.stderr)
    what = f"{plural(captured.steps, 'step')} of " if captured.steps else ""
    print(
        f"Traced {what}{plural(len(captured.files), 'rank')} ({captured.source}). "
        f"Next: autotune workload {shlex.quote(str(folder))}",
        file=sys.stderr,
    )
    raise typer.Exit(status)
