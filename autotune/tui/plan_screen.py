"""What a run would do, before it is started."""

import shlex
from pathlib import Path
from typing import ClassVar

from rich.table import Table
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.containers import VerticalScroll
from textual.screen import Screen
from textual.widgets import Footer, Static

from autotune.report.terminal import COLUMNS, FIGURE_COLUMNS, scale_rows
from autotune.runs.folder import RunFolder
from autotune.tui.dialogs import ask_to_save
from autotune.tui.request import TuneRequest
from autotune.tui.wording import facts, plain
from autotune.tuning.plan import Plan, describe


class PlanScreen(Screen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        ("r", "app.start", "Start the run"),
        ("s,ctrl+s", "save", "Save spec"),
        ("escape", "dismiss", "Back"),
        ("q", "app.quit", "Quit"),
    ]

    def __init__(self, request: TuneRequest, plan: Plan, spec_path: Path) -> None:
        super().__init__()
        self.request, self._plan, self._spec_path = request, plan, spec_path

    def compose(self) -> ComposeResult:
        plan, out = self._plan, self.request.out
        yield Static(plain(f"autotune: plan {plan.title()}"), classes="title")
        with VerticalScroll(classes="page"):
            yield Static(_scales(plan), classes="block")
            for line in describe(plan):
                yield Static(plain(line))
            continued = " (its run is continued)" if RunFolder(out).has_run() else ""
            rows = [("Run folder", f"{out}{continued}")]
            rows += [("Launch", shlex.join(command)) for command in plan.commands()]
            yield Static(facts(rows), id="where")
        yield Footer()

    def action_save(self) -> None:
        ask_to_save(self.app, self.request.spec, self._spec_path)


def _scales(plan: Plan) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold underline")
    for name in COLUMNS:
        table.add_column(name, justify="right" if name in FIGURE_COLUMNS else "left")
    for row in scale_rows(plan):
        table.add_row(*row)
    return table
