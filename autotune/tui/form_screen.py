"""The form for choosing what to tune."""

import asyncio
from collections.abc import Callable
from pathlib import Path
from typing import ClassVar

from textual import on, work
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, VerticalScroll
from textual.screen import Screen
from textual.widgets import Footer, Input, Label, Select, Static

from autotune.core.errors import AutotuneError, InputError
from autotune.core.library import LIBRARIES
from autotune.core.spec import Spec
from autotune.tui.dialogs import ask_to_save
from autotune.tui.plan_screen import PlanScreen
from autotune.tui.request import TuneRequest, edited, problem_with, settings_of, typed_path
from autotune.tui.wording import plain

_REPLAY = "replay"
# By key: the label, what an empty field means, and a hint.
_FIELDS = {
    "replay": ("Landscape", "", "A CSV of recorded times."),
    "collectives": ("Collectives", "all", "Such as allreduce,allgather."),
    "sizes": ("Sizes", "to suit the library", "Such as 32B:16MiB or 1KiB,3MiB."),
    "ranks": ("Ranks", "to suit the machine", "In all, such as 2,4 or 2:48."),
    "nodes": ("Nodes", "to suit the machine", "Such as 1,2, or all of 2:64."),
    "budget": ("Budget", "60s", "Such as 90s, 10m or 2h."),
    "out": ("Run folder", "runs/<time>", "An unfinished run is continued."),
}


class FormScreen(Screen[None]):
    AUTO_FOCUS = "Select"
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("ctrl+r", "plan", "Plan"),
        Binding("ctrl+s", "save", "Save spec"),
        Binding("ctrl+o", "app.open", "Open a run"),
        Binding("ctrl+q", "app.quit", "Quit"),
        Binding("down", "app.focus_next", show=False),
        Binding("up", "app.focus_previous", show=False),
    ]

    def __init__(
        self, base: Spec, spec_path: Path, cluster: Path | None, new_folder: Callable[[], Path]
    ) -> None:
        super().__init__()
        self._base, self._spec_path = base, spec_path
        self._cluster, self._new_folder = cluster, new_folder

    def compose(self) -> ComposeResult:
        given = settings_of(self._base, Path())
        libraries = [
            ("whichever is found", ""),
            *((name, name) for name in LIBRARIES),
            ("replay a landscape", _REPLAY),
        ]
        library = _REPLAY if self._base.replay else self._base.backend or ""
        yield Static("autotune: what to tune", classes="title")
        with VerticalScroll(id="fields", can_focus=False):
            with Horizontal(classes="field"):
                yield Label("Library")
                yield Select(libraries, value=library, allow_blank=False, compact=True)
                yield Static("Enter opens the list.", classes="hint")
            for key, (label, placeholder, hint) in _FIELDS.items():
                value = given.get(key, "")
                text = ",".join(map(str, value)) if isinstance(value, list) else value
                with Horizontal(classes="field", id=f"{key}-row"):
                    yield Label(label)
                    yield Input(text, placeholder, id=key, compact=True)
                    yield Static(hint, id=f"{key}-hint", classes="hint")
            notes = [f"Cluster file: {self._cluster or 'none, so ranks start here'}."]
            if others := [key for key in given if key not in (*_FIELDS, "backend")]:
                notes.append(f"Kept from {self._spec_path}: {', '.join(others)}.")
            notes.append("Tab moves on. Enter in a field shows the plan, and starts nothing.")
            for note in notes:
                yield Static(plain(note), classes="note")
            yield Static(id="message")
        yield Footer()

    def on_descendant_focus(self) -> None:
        for row in self.query(".field"):
            row.set_class(row.has_focus_within, "current")

    def on_select_changed(self, event: Select.Changed) -> None:
        self.query_one("#replay-row").display = event.value == _REPLAY

    def on_input_changed(self, event: Input.Changed) -> None:
        """Clear a field's error once it is fixed. Half-typed text raises no new one."""
        key = str(event.input.id)
        if not self._problem(key):
            self._mark(key, None)

    def on_input_blurred(self, event: Input.Blurred) -> None:
        key = str(event.input.id)
        if problem := self._problem(key):
            self._mark(key, problem)

    def action_save(self) -> None:
        if spec := self._spec():
            ask_to_save(self.app, spec, self._spec_path)

    @on(Input.Submitted)
    def action_plan(self) -> None:
        if spec := self._spec():
            out = self._text("out")
            folder = typed_path(out) if out else self._new_folder()
            self._plan(TuneRequest(spec=spec, cluster=self._cluster, out=folder))

    @work(exclusive=True)
    async def _plan(self, request: TuneRequest) -> None:
        message = self.query_one("#message", Static)
        message.update("Working out the plan...")
        try:
            plan = await asyncio.to_thread(request.plan)
        except (AutotuneError, OSError) as error:
            key = error.key if isinstance(error, InputError) and error.key in _FIELDS else None
            message.update("" if key else plain(f"! {error}", "bold"))
            if key:
                self._mark(key, str(error))
                self.query_one(f"#{key}").focus()
        else:
            message.update("")
            self.app.push_screen(PlanScreen(request, plan, self._spec_path))

    def _spec(self) -> Spec | None:
        problems = {key: self._problem(key) for key in _FIELDS}
        for key, problem in problems.items():
            self._mark(key, problem)
        if wrong := [key for key, problem in problems.items() if problem]:
            self.query_one(f"#{wrong[0]}").focus()
            return None
        fields = {key: self._text(key) for key in _FIELDS if key != "out"}
        library = self._library()
        fields |= {"backend": ""} if library == _REPLAY else {"backend": library, "replay": ""}
        return edited(self._base, fields)

    def _library(self) -> str:
        return str(self.query_one(Select).value)

    def _text(self, key: str) -> str:
        return self.query_one(f"#{key}", Input).value.strip()

    def _problem(self, key: str) -> str | None:
        if key == "replay" and self._library() == _REPLAY and not self._text(key):
            return "Give the path of a landscape CSV."
        return None if key in ("out", "replay") else problem_with(key, self._text(key))

    def _mark(self, key: str, problem: str | None) -> None:
        hint = self.query_one(f"#{key}-hint", Static)
        hint.update(plain(f"! {problem}" if problem else _FIELDS[key][2]))
        hint.set_class(bool(problem), "error")
