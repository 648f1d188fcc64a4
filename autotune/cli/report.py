"""`autotune report`."""

from pathlib import Path
from typing import Annotated

import typer

from autotune.cli.options import RunArgument
from autotune.evidence.decision import restore_profile
from autotune.report.saving import save
from autotune.report.view.summary import summarise
from autotune.runs.folder import RunFolder
from autotune.tuning.trials import restore_study


def report(
    path: RunArgument,
    format_name: Annotated[
        str | None,
        typer.Option(
            "--format",
            metavar="html|png|svg|pdf|csv",
            help="The page, figures or tables. By default, what --out ends in, or html.",
        ),
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="A folder for all files, or a file for the main one."),
    ] = None,
) -> None:

    for written in save(summarise(RunFolder(path)), format_name, out):
        print(written)
    restore_profile(RunFolder(path))
    restore_study(RunFolder(path))
