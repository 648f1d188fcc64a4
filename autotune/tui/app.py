"""The terminal interface: its screens, and the one tuner that they may start."""

import asyncio
import logging
import shlex
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import ClassVar

from textual import work
from textual.app import App
from textual.binding import Binding, BindingType

from autotune.core.errors import InputError
from autotune.core.spec import build_spec
from autotune.core.text import printable
from autotune.launchers.cluster import load_cluster
from autotune.runs.folder import RunFolder
from autotune.runs.status import has_status
from autotune.tui.dialogs import PathPrompt, Question
from autotune.tui.form_screen import FormScreen
from autotune.tui.plan_screen import PlanScreen
from autotune.tui.run_screen import RunScreen
from autotune.tui.tuner import Tuner


class AutotuneApp(App[None]):
    CSS_PATH = "app.tcss"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+c", "quit", show=False, priority=True),
        Binding("ctrl+q", "quit", show=False),
    ]

    def __init__(
        self,
        path: Path | None,
        cluster: Path | None,
        spec: Path | None,
        new_folder: Callable[[], Path],
    ) -> None:
        """Refuse bad arguments before the terminal is taken over."""
        super().__init__()
        load_cluster(cluster)
        if path:
            _check_is_run(path)
        base = build_spec(spec, {}, str)
        self._form = FormScreen(base, spec or Path("spec.yaml"), cluster, new_folder)
        self._first_path = path
        self.animation_level = "none"
        self.tuner: Tuner | None = None

    def on_mount(self) -> None:
        self.push_screen(self._form)
        self._browse(self._first_path)

    def on_unmount(self) -> None:
        if self.tuner:
            self.tuner.stop()

    def action_start(self) -> None:
        if not isinstance(self.screen, PlanScreen):  # The key was pressed twice.
            return
        try:
            tuner = Tuner(self.screen.request)
        except (InputError, OSError) as error:
            self.notify(printable(error), severity="error", markup=False)
            return
        if self.tuner:
            self.tuner.close()
        self.tuner = tuner
        self.switch_screen(RunScreen(tuner.out, tuner))

    def action_open(self) -> None:
        newest = max(Path("runs").glob("*/run.json"), default=None)
        suggestion = self.tuner.out if self.tuner else newest.parent if newest else ""
        prompt = PathPrompt("Open the run folder:", str(suggestion), _check_is_run)
        self.push_screen(prompt, self._browse)

    async def action_quit(self) -> None:
        if not (self.tuner and self.tuner.is_running):
            self.exit()
        elif self.tuner.was_stopped:
            self._stop_and_exit()
        elif not isinstance(self.screen, Question):
            text = "Stop the run and quit? What is measured is kept, and the run can be continued."
            self.push_screen(Question(text, self._stop_and_exit))

    @work
    async def _stop_and_exit(self) -> None:
        assert self.tuner
        self.tuner.stop()
        self.notify("Waiting for the ranks to end.", timeout=60)
        while self.tuner.is_running:
            await asyncio.sleep(0.1)
        self.exit()

    def _browse(self, path: Path | None) -> None:
        if path:
            self.push_screen(RunScreen(path))


def _check_is_run(path: Path) -> None:
    if not has_status(path):
        RunFolder(path).read_record()


class _Notifier(logging.Handler):
    def __init__(self, app: AutotuneApp) -> None:
        super().__init__()
        self._app = app

    def emit(self, record: logging.LogRecord) -> None:
        self._app.notify(printable(record.getMessage()), severity="warning", markup=False)


def run_ui(app: AutotuneApp) -> int:
    """Run the interface. However it ends, stop the tuner that it started and wait for that."""

    def leave(number: int) -> None:
        if app.tuner:
            app.tuner.stop()  # First, since a terminal that hung up may block what follows.
        app.exit(return_code=128 + number)

    async def run() -> None:
        for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, leave, number)
        await app.run_async()

    log = logging.getLogger("autotune")
    handlers, log.handlers = log.handlers, [_Notifier(app)]
    try:
        asyncio.run(run())
    finally:
        log.handlers = handlers
        if app.tuner:
            app.tuner.close()
    if app.tuner and has_status(app.tuner.out):
        with suppress(OSError):
            folder = printable(shlex.quote(str(app.tuner.out)))
            print(f"See the run again with: autotune ui {folder}", file=sys.stderr)
    return app.return_code or 0
