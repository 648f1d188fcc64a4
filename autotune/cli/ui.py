"""`autotune ui`."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from autotune.cli.options import new_run_folder, option
from autotune.core.errors import InputError
from autotune.tui.app import AutotuneApp, run_ui


def ui(
    path: Annotated[
        Path | None, typer.Argument(metavar="DIR", help="A run folder to watch or browse.")
    ] = None,
    cluster: Annotated[Path | None, option("FILE", "How to launch. Default: here.")] = None,
    spec: Annotated[Path | None, option("FILE", "A spec file to fill the form from.")] = None,
) -> None:
    """This needs a terminal of 80 by 24, but neither mouse nor colour.

    Without DIR it opens a form, which keeps the keys of --spec that it does not show. Starting
    writes spec.yaml into the run folder and runs autotune tune on it, so an unfinished run
    continues and a Slurm cluster file submits a job. Quitting, or losing the terminal, stops a run
    that was started here in good order. A submitted job goes on until you press x.

    Each screen lists its keys. In a run, the arrows choose a cell or a rule, and 1 to 4 show the
    cells, rules, verdict and output.

    A cell shows its time over the default's. 0.80 is confirmed, 0.80r is confirmed in a replay,
    and 0.80p is predicted. 0.80? is only the best that was seen, which is no evidence of a gain.
    Confirmed figures appear when the run ends. New measurements are read at most every 2 seconds.
    """
    if not (sys.stdin.isatty() and sys.stdout.isatty()) or os.environ.get("TERM") == "dumb":
        raise InputError(
            "ui needs an interactive terminal. Over SSH, use ssh -t. "
            "In a script, use autotune plan, tune, status and show."
        )
    raise typer.Exit(run_ui(AutotuneApp(path, cluster, spec, new_run_folder)))
