"""What the commands that measure have in common."""

import signal
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

if TYPE_CHECKING:
    from autotune.core.spec import Spec
    from autotune.tuning.session import Stop


def option(metavar: str, text: str, panel: str | None = None) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


def flag(name: str, text: str, panel: str | None = None) -> Any:
    return typer.Option(name, help=text, rich_help_panel=panel)


def spec_from(options: Mapping[str, Any]) -> "Spec":
    """The spec that the options of `tune` describe."""
    from autotune.core.spec import Spec, build_spec

    given = {k: v for k, v in options.items() if k in Spec.model_fields and v not in (None, False)}
    return build_spec(options["spec"], given, lambda key: f"--{key.replace('_', '-')}")


def new_run_folder() -> Path:
    return Path("runs", datetime.now().strftime("%Y-%m-%d-%H%M%S"))


def write_run_report(path: Path) -> Path:
    from autotune.analysis.summarise import summarise
    from autotune.report.html import write_report
    from autotune.store.folder import RunFolder

    folder = RunFolder(path)
    write_report(summarise(folder), folder.report_path)
    return folder.report_path


@contextmanager
def stopped_by_signals(stop: "Stop") -> Iterator[None]:
    def request(number: int, _: object) -> None:
        stop.reason = signal.Signals(number).name

    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)
    before = {number: signal.signal(number, request) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
