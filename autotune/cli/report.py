"""`autotune report`."""

from pathlib import Path
from typing import Annotated

import typer

from autotune.cli.options import RunArgument
from autotune.evidence.decision import restore_profile
from autotune.report.saving import save
from autotune.report.view.summary import summarise
from autotune.runs.folder import RunFolder
from autotune.runs.record import RunKind
from autotune.workloads.gc_disabled import gc_disabled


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
    with gc_disabled():
        summary = summarise(RunFolder(path))
        print(*save(summary, format_name, out), sep="\n")
    restore_profile(RunFolder(path))
    if summary.kind is RunKind.TUNE:
        from autotune.tuning.trials import restore_study  # It loads Optuna.

        restore_study(RunFolder(path))
