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


def _status(update: Progress, simulated: bool) -> str:
    left = format_duration(max(update.budget_s - update.spent_s, 0))
    clock = " (simulated)" if simulated else ""
    return f"{left} left{clock}, {plural(update.measurements, 'measurement')}"


@contextmanager
def show_progress(simulated: bool) -> Iterator[Callable[[Progress], None]]:
    if not sys.stderr.isatty():
        yield _Lines(simulated)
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

        def update(now: Progress) -> None:
            status = _status(now, simulated)
            bar.update(
                task,
                description=now.phase,
                total=now.budget_s,
                completed=now.spent_s,
                status=status,
            )

        yield update


class _Lines:
    def __init__(self, simulated: bool) -> None:
        self._simulated = simulated
        self._last: tuple[str, int] | None = None

    def __call__(self, update: Progress) -> None:
        step = (update.phase, int(_LINES_PER_RUN * update.spent_s / max(update.budget_s, 1e-9)))
        if step != self._last:
            self._last = step
            print(
                f"{update.phase}: {_status(update, self._simulated)}", file=sys.stderr, flush=True
            )
