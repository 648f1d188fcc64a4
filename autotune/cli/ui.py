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
    if not (sys.stdin.isatty() and sys.stdout.isatty()) or os.environ.get("TERM") == "dumb":
        raise InputError(
            "ui needs an interactive terminal. Over SSH, use ssh -t. "
            "In a script, use autotune plan, tune, status and show."
        )
    raise typer.Exit(run_ui(AutotuneApp(path, cluster, spec, new_run_folder)))
