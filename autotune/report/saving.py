"""Write a run as a page, as figures or as tables."""

from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from autotune.core.errors import AutotuneError, InputError, not_known
from autotune.core.files import write_output
from autotune.report.figures import figures, render
from autotune.report.html import report_page, write_report
from autotune.report.tables import tables
from autotune.report.view.summary import Summary, summarise
from autotune.runs.folder import RunFolder

# Where in the run folder each format goes, unless the user says.
_FOLDERS = {"html": "", "png": "figures", "svg": "figures", "pdf": "figures", "csv": "tables"}


def save(summary: Summary, format_name: str | None = None, out: Path | None = None) -> list[Path]:
    """Write all of a format's files into the folder `out`, or the main one if it is a file."""
    suffix = out.suffix[1:].lower() if out and not out.is_dir() else ""
    chosen = (format_name or (suffix if suffix in _FOLDERS else "html")).lower()
    if chosen not in _FOLDERS:
        raise InputError(f"--format: {not_known('format', chosen, _FOLDERS)}")
    if out and suffix != chosen and (suffix.isalpha() or out.is_file()):
        raise InputError(f"--out {out} is no .{chosen} file. Name one, or give a folder.")
    place, is_one_file = out or summary.folder / _FOLDERS[chosen], suffix == chosen
    files = {
        place if is_one_file else place / f"{stem}.{chosen}": content
        for stem, content in islice(_contents(summary, chosen), 1 if is_one_file else None)
    }
    if not files:
        raise InputError(f"{summary.folder} has no times to show. Measure or import some first.")
    for path, content in files.items():
        write_output(path, content, "--out")
    return list(files)


def _contents(summary: Summary, format_name: str) -> Iterator[tuple[str, str | bytes]]:
    if format_name == "html":
        yield "report", report_page(summary)
    elif format_name == "csv":
        yield from tables(summary)
    else:
        yield from ((stem, render(figure, format_name)) for stem, figure in figures(summary))


def conclude(
    folder: RunFolder, *, with_report: bool, show: Callable[[Summary], None] = lambda _: None
) -> Summary:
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
    return summary


def write_run_report(path: Path) -> Path:
    folder = RunFolder(path)
    write_report(summarise(folder), folder.report_path)
    return folder.report_path
