"""Results go to standard output, and progress and warnings to standard error."""

import logging
import re
import shutil
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table


class _TrimmingConsole(Console):
    """Strip the spaces that Rich pads rows with, which wrap in narrow windows and litter logs."""

    def print(self, *objects: Any, **options: Any) -> None:
        with self.capture() as captured:
            super().print(*objects, **options)
        self.file.write(re.sub(r"(?<! ) +\n", "\n", captured.get()))
        self.file.flush()


def console(*, stderr: bool = False) -> Console:
    """A console that takes users' text literally, and does not squeeze what goes into a pipe."""
    stream = sys.stderr if stderr else sys.stdout
    width = None if stream.isatty() else shutil.get_terminal_size((120, 24)).columns
    kind = Console if stderr else _TrimmingConsole
    return kind(stderr=stderr, markup=False, highlight=False, emoji=False, width=width)


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[str]], right: Sequence[str] = ()
) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for name in header:
        table.add_column(name, justify="right" if name in right else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    console().print(table)


class WarningPrinter(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError):  # A run must not end because its warnings go nowhere.
            print(f"warning: {record.getMessage()}", file=sys.stderr)
