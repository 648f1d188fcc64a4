"""What follows a measuring run, whether the command line or the Python API started it."""

from collections.abc import Callable

from autotune.core.errors import AutotuneError
from autotune.report.html import write_report
from autotune.report.view.summarise import summarise
from autotune.report.view.summary import Summary
from autotune.runs.folder import RunFolder


def conclude(
    folder: RunFolder, *, with_report: bool, show: Callable[[Summary], None] = lambda _: None
) -> None:
    """Write the report, show the summary and apply `--keep none`. Fail if nothing was timed."""
    summary = summarise(folder)
    if with_report:
        write_report(summary, folder.report_path)
    show(summary)
    folder.discard_measurements()
    if folder.read_record().finished and folder.timed_nothing():
        see = f"See what failed with: autotune diagnose {folder.path}"
        raise AutotuneError(
            f"nothing could be measured. {see if summary.faults else 'Give a larger --budget.'}"
        )
