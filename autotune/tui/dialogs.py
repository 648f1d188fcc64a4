"""Dialogs: a yes-or-no question, a prompt for a path, and saving a spec."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

from textual.app import App, ComposeResult
from textual.binding import BindingType
from textual.containers import Vertical
from textual.screen import ModalScreen
from textual.widgets import Input, Static

from autotune.core.errors import InputError
from autotune.core.files import write_atomically, write_new
from autotune.core.spec import Spec
from autotune.core.text import printable
from autotune.tui.request import spec_text, typed_path
from autotune.tui.wording import plain


class Question(ModalScreen[None]):
    """Ask for confirmation. Only `y` gives it, so that a second Enter cannot."""

    BINDINGS: ClassVar[list[BindingType]] = [("y,Y", "agree"), ("n,N,escape", "dismiss")]

    def __init__(self, text: str, on_yes: Callable[[], object]) -> None:
        super().__init__()
        self._text, self._on_yes = text, on_yes

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog"):
            yield Static(plain(self._text))
            yield Static("y: yes   n: no", classes="keys")

    def action_agree(self) -> None:
        self.dismiss()
        self._on_yes()


class PathPrompt(ModalScreen[Path]):
    """Ask for a path, until `check` accepts one."""

    BINDINGS: ClassVar[list[BindingType]] = [("escape", "dismiss")]

    def __init__(self, text: str, value: str, check: Callable[[Path], object]) -> None:
        super().__init__()
        self._text, self._value, self._check = text, value, check

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog"):
            yield Static(plain(self._text))
            yield Input(self._value, compact=True)
            yield Static(id="problem", classes="error")
            yield Static("Enter: go on   Esc: cancel", classes="keys")

    def on_input_submitted(self, event: Input.Submitted) -> None:
        path = typed_path(event.value)
        try:
            self._check(path)
        except (InputError, OSError) as error:
            self.query_one("#problem", Static).update(plain(f"! {error}"))
        else:
            self.dismiss(path)


def ask_to_save(app: App[Any], spec: Spec, suggestion: Path) -> None:
    def check(path: Path) -> None:
        if path.is_dir():
            raise InputError(f"{path} is a folder. Give a file's name, such as spec.yaml.")

    def write(path: Path, *, replace: bool) -> None:
        try:
            if replace:
                write_atomically(path.resolve(), spec_text(spec, path))
            else:
                write_new(path, spec_text(spec, path), "name")
        except (InputError, OSError) as error:
            app.notify(printable(f"Not saved: {error}"), severity="error", markup=False)
        else:
            app.notify(printable(f"Saved {path}"), markup=False)

    def chosen(path: Path | None) -> None:
        if path and os.path.lexists(path):
            text = f"{path} exists. Replace it? Its comments would be lost."
            app.push_screen(Question(text, lambda: write(path, replace=True)))
        elif path:
            write(path, replace=False)

    app.push_screen(PathPrompt("Save the spec as:", str(suggestion), check), chosen)
