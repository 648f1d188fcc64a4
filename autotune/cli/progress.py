"""A run's phase and time left: a bar on a terminal, and plain lines in a log."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich import progress

from autotune.cli.output import console
from autotune.core.errors import plural
from autotune.core.units import format_duration
from autotune.runs.session import Progress

_LINES_PER_RUN = 10


@contextmanager
def show_progress(simulated: bool) -> Iterator[Callable[[Progress], None]]:
    last_step = None

    def status(now: Progress) -> str:
        left = format_duration(max(now.budget_s - now.spent_s, 0))
        clock = " (simulated)" if simulated else ""
        return f"{left} left{clock}, {plural(now.measurements, 'measurement')}"

    def print_line(now: Progress) -> None:
        nonlocal last_step
        step = (now.phase, int(_LINES_PER_RUN * now.spent_s / max(now.budget_s, 1e-9)))
        if step != last_step:
            last_step = step
            print(f"{now.phase}: {status(now)}", file=sys.stderr, flush=True)

    def update_bar(now: Progress) -> None:
        bar.update(task, description=now.phase, status=status(now))
        bar.update(task, total=now.budget_s, completed=now.spent_s)

    if not sys.stderr.isatty():
        yield print_line
        return
    columns = (
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description:<12}"),
        progress.BarColumn(),
        progress.TextColumn("{task.fields[status]}"),
    )
    # Drawing takes processor time from ranks on the same machine, so it is done seldom.
    with progress.Progress(
        *columns, console=console(stderr=True), transient=True, refresh_per_second=2
    ) as bar:
        task = bar.add_task("start", status="")
        yield update_bar
