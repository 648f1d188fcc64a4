"""`autotune report`."""

from pathlib import Path
from typing import Annotated

import typer

from autotune.cli.options import RunArgument
from autotune.core.measurement_set import Measurements
from autotune.evidence.decision import restore_profile
from autotune.report.saving import save
from autotune.report.view.summary import summarise
from autotune.runs.folder import RunFolder
from autotune.runs.record import RunKind
from autotune.runs.study_file import has_every_trial
from autotune.workloads.gc_disabled import gc_disabled


@gc_disabled()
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
    """Prints the paths that it wrote. It also rebuilds a lost profile.json or optuna-journal.log.

    Figures go into DIR/figures: heatmaps (the main one), best-seen, regimes and curves-COLLECTIVE.
    Each carries the run's caveats.

    Tables go into DIR/tables: cells (the main one), rules, findings and faults, where they have
    rows. Times are in µs, rates in GB/s, and a speedup is default time over tuned time. The basis
    columns say whether a figure is measured, replayed, imported, unconfirmed, predicted or
    bridged. Text that a spreadsheet would run as a formula starts with an apostrophe.
    """
    folder = RunFolder(path)
    measurements = Measurements(folder.read_journal(whole=True, with_raw=True))
    summary = summarise(folder, measurements)
    print(*save(summary, format_name, out), sep="\n")
    restore_profile(folder)
    if summary.kind is RunKind.TUNE and not has_every_trial(folder.study_path, measurements):
        from autotune.tuning.trials import restore_study  # It loads Optuna.

        restore_study(folder)
