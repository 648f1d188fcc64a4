"""Commands that read a run folder."""

from pathlib import Path
from typing import Annotated

import typer

RunArgument = Annotated[Path, typer.Argument(metavar="DIR", help="A run folder.")]


def report(path: RunArgument) -> None:
    """Build a run's report.html again from its measurements."""
    from autotune.analysis.summarise import summarise
    from autotune.report.html import write_report
    from autotune.store.folder import RunFolder

    folder = RunFolder(path)
    write_report(summarise(folder), folder.report_path)
    print(folder.report_path)
