"""A run folder: watched while it fills, and browsed afterwards."""

import asyncio
import os
import time
from pathlib import Path
from typing import ClassVar

from rich.console import RenderableType
from rich.text import Text
from textual import on, work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import VerticalScroll
from textual.screen import Screen
from textual.widgets import DataTable, Footer, Static, TabbedContent, TabPane

from autotune.core.errors import InputError
from autotune.core.text import printable
from autotune.evidence.cell_results import Basis
from autotune.launchers import slurm
from autotune.profile.model import RULE_COLUMNS, Rule, in_order
from autotune.profile.overview import contents_in_words
from autotune.report.verdict import verdict
from autotune.report.view.summary import Summary
from autotune.tui.dialogs import Question
from autotune.tui.heatmap import Heatmap, legend
from autotune.tui.tuner import Tuner
from autotune.tui.watching import Pause, Snapshot, Watcher
from autotune.tui.wording import cell_evidence, facts, plain, rule_evidence, run_verdict

_TICK_S = 0.25
_NOT_YET = "Nothing counts until it is confirmed in fresh launches, at the end of the run."


class RunScreen(Screen[None]):
    AUTO_FOCUS = "Heatmap"
    BINDINGS: ClassVar[list[BindingType]] = [
        *(
            Binding(str(number), f"show('{name}')", show=False)
            for number, name in enumerate(("cells", "rules", "verdict", "output"), 1)
        ),
        Binding("b", "switch", "Confirmed/best seen"),
        Binding("x", "stop", "Stop the run"),
        Binding("o", "app.open", "Open a run"),
        Binding("escape", "dismiss", "Back"),
        Binding("q", "app.quit", "Quit"),
    ]

    def __init__(self, path: Path, tuner: Tuner | None = None) -> None:
        super().__init__()
        self.path, self._tuner = path, tuner
        self.snapshot = Snapshot(state="reading", is_active=True)
        self._rules: list[Rule] = []
        self._shows_best = False

    def compose(self) -> ComposeResult:
        yield Static(plain(f"autotune: {self.path}"), id="title", classes="title")
        yield Static("Reading...", id="state")
        with TabbedContent():
            with TabPane("1 Cells", id="cells"):
                yield Heatmap()
                yield Static(id="legend")
                with VerticalScroll(classes="evidence"):
                    yield Static(id="cell-evidence")
            with TabPane("2 Rules", id="rules"):
                yield Static(id="rules-note")
                yield DataTable(id="rule-table", cursor_type="row")
                with VerticalScroll(classes="evidence"):
                    yield Static(id="rule-evidence")
            with TabPane("3 Verdict", id="verdict"), VerticalScroll():
                yield Static(_NOT_YET, id="verdict-text")
            if self._tuner:
                with TabPane("4 Output", id="output"), VerticalScroll():
                    yield Static(id="output-text")
        yield Footer()

    def on_mount(self) -> None:
        self._follow()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        is_running = bool(self._tuner and self._tuner.is_running)
        if action == "switch":
            return bool(self.snapshot.summary and self.snapshot.summary.has_best_seen)
        if action == "stop":
            return is_running or bool(self.snapshot.job_id)
        return not (is_running and action == "dismiss")

    def action_show(self, name: str) -> None:
        for pane in self.query(f"TabPane#{name}"):
            self.set_focus(None)  # A focused table would bring its own pane back.
            self.query_one(TabbedContent).active = name
            self.call_after_refresh(pane.query("DataTable, VerticalScroll").first().focus)

    def action_switch(self) -> None:
        self._shows_best = not self._shows_best
        if summary := self.snapshot.summary:
            self._show_cells(summary)

    def action_stop(self) -> None:
        kept = "What is measured is kept, and the run can be continued."
        if job_id := self.snapshot.job_id:
            question = Question(f"Cancel job {job_id}? {kept}", lambda: self._cancel(job_id))
            self.app.push_screen(question)
        elif self._tuner:
            self.app.push_screen(Question(f"Stop the run? {kept}", self._tuner.stop))

    @work
    async def _cancel(self, job_id: str) -> None:
        try:
            await asyncio.to_thread(slurm.ask, ["scancel", job_id], os.environ)
        except InputError as error:
            self.notify(printable(error), severity="error", markup=False)
        else:
            self.notify(printable(f"Slurm is ending job {job_id}."), markup=False)

    @work
    async def _follow(self) -> None:
        watcher = Watcher(self.path, self._tuner)
        while self.snapshot.is_active:
            before, pause = self._tuner_state(), Pause()
            snapshot = await asyncio.to_thread(pause.count, watcher.poll)
            pause.count(self._show, snapshot)
            until = time.monotonic() + pause.seconds
            while self.snapshot.is_active and time.monotonic() < until:
                await asyncio.sleep(_TICK_S)
                if self._tuner_state() != before:
                    break

    def _tuner_state(self) -> object:
        return self._tuner and (self._tuner.is_running, self._tuner.was_stopped)

    def _show(self, snapshot: Snapshot) -> None:
        self.snapshot, summary = snapshot, snapshot.summary
        self.refresh_bindings()
        state, detail = snapshot.state, snapshot.detail
        if not detail and not snapshot.is_active:
            detail = verdict(summary).headline if summary else "Nothing was measured."
        self._write("state", plain(f"{state[0].upper()}{state[1:]}. ", "bold") + plain(detail))
        if self._tuner:
            self._write("output-text", Text("\n").join(map(plain, self._tuner.output())))
        if summary is None:
            if not snapshot.is_active:
                self._write("verdict-text", facts([("Continue it", snapshot.resume_with or "-")]))
            return
        basis = "" if summary.basis is Basis.MEASURED else f", {summary.basis}"
        self._write("title", plain(f"autotune ({summary.system.backend}{basis}): {self.path}"))
        self._show_cells(summary)
        if snapshot.is_active:
            self._write("rules-note", _NOT_YET)
        else:
            self._show_rules(summary)
            self._write("verdict-text", run_verdict(summary, snapshot.resume_with))

    def _show_cells(self, summary: Summary) -> None:
        self.query_one(Heatmap).show(summary, self._shows_best)
        self._write("legend", legend(summary, self._shows_best))
        self._show_cell()

    def _show_rules(self, summary: Summary) -> None:
        self._rules = in_order(summary.profile.rules)
        notes = [f"For the whole job: {k}={v}" for k, v in summary.profile.env.items()]
        if summary.profile.side_effects:
            notes.append(f"Side effects: {summary.profile.side_effects}")
        if summary.profile.bridges:
            notes.append(f"{contents_in_words(summary.profile)}. `autotune show` lists those.")
        notes += [] if self._rules else ["No rules: the library's own choice is kept."]
        self._write("rules-note", Text("\n").join(map(plain, notes)))
        self.query_one("#rules-note").display = bool(notes)
        table = self.query_one("#rule-table", DataTable)
        for part in self.query("#rules > DataTable, #rules > .evidence"):
            part.display = bool(self._rules)
        if self._rules:
            table.add_columns(*RULE_COLUMNS[:-1], "speedup", RULE_COLUMNS[-1])
        for rule in self._rules:
            unmeasured = "predicted" if rule.predicted else "unconfirmed"
            speedup = f"{rule.gain.speedup:.2f}x" if rule.gain else unmeasured
            *where, config = rule.row()
            table.add_row(*map(plain, (*where, speedup, config)))

    def on_data_table_row_highlighted(self, event: DataTable.RowHighlighted) -> None:
        if self._rules and (summary := self.snapshot.summary):
            self._write("rule-evidence", rule_evidence(summary, self._rules[event.cursor_row]))

    @on(DataTable.CellHighlighted)
    def _show_cell(self) -> None:
        summary, result = self.snapshot.summary, self.query_one(Heatmap).chosen
        evidence = cell_evidence(summary, result) if summary and result else "Not in this run."
        self._write("cell-evidence", evidence)

    def _write(self, name: str, content: RenderableType) -> None:
        self.query_one(f"#{name}", Static).update(content)
