"""Continuing a run folder: whether this command and machine may, and from what."""

import hashlib
from collections import deque
from collections.abc import Iterable
from itertools import chain
from pathlib import Path
from typing import Any

from autotune.core.config import DEFAULT, Config
from autotune.core.errors import InputError
from autotune.core.measurement import Measurement, Phase, Status
from autotune.core.spec import Spec
from autotune.core.system import System
from autotune.store.folder import Record, RunFolder

_REPEATS_KEPT = 2


def describe(spec: Spec) -> dict[str, Any]:
    """The spec as it is recorded. A file counts by its content, wherever it lies."""
    files = {key: _digest(value) for key, value in spec if isinstance(value, Path)}
    return spec.model_dump(mode="json", exclude_defaults=True) | files


def _digest(path: Path) -> str:
    with (RunFolder(path).journal_path if path.is_dir() else path).open("rb") as file:
        return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()[:16]}"


def check_same_request(record: Record, spec: Spec, out: Path) -> None:
    """A run may be given another budget. Nothing else may differ."""
    asked = describe(spec)
    for key in sorted({*asked, *record.spec}):
        if asked.get(key) != record.spec.get(key) and key != "budget":
            raise InputError(
                f'{out} holds a run with another "{key}" ({record.spec.get(key, "not set")}), and '
                "is never overwritten. Choose another --out, or repeat that run's command."
            )


def check_same_system(record: Record, system: System, out: Path) -> None:
    then, now = record.system.fingerprint, system.fingerprint
    for key in sorted({*then, *now}):
        if then.get(key) != now.get(key):
            raise InputError(
                f"{out} was measured with {key} {then.get(key)}, but {now.get(key)} is here. "
                "Their times cannot be mixed: go back to that setup, or choose another --out."
            )


def reopen(record: Record, spec: Spec) -> bool:
    """Let a finished run search on, if it now has more time than it had."""
    if spec.budget <= record.checkpoint["budget_s"]:
        return False
    record.finished = False
    record.notes = [note for note in record.notes if not note.startswith("The budget ")]
    for key in ("searched", "search", "per_call_s"):
        record.checkpoint.pop(key, None)
    record.checkpoint.get("launches_paired", {}).pop("with rules", None)
    return True


def working_set(stored: Iterable[Measurement]) -> tuple[list[Measurement], int]:
    """What a resumed run keeps in memory, and how many measurements there are in all.

    The search gains little from a pair's older repeats, so a long record need not slow it down.
    """
    kept: list[tuple[int, Measurement]] = []
    latest: dict[tuple[int, int, Config | None], deque[list[tuple[int, Measurement]]]] = {}
    defaults: list[tuple[int, Measurement]] = []
    count = 0
    for count, m in enumerate(stored, start=1):
        if m.phase is not Phase.SEARCH or m.status is not Status.OK:
            kept.append((count, m))
            continue
        if m.config is DEFAULT:
            # A trial is stored in one piece, with its default first and its control next.
            defaults = defaults if m.control else []
            defaults.append((count, m))
        # The journal gives one object for each cell and configuration, and ids hash fastest.
        key = (id(m.cell), id(m.config), None if m.env is DEFAULT else m.env)
        if (repeats := latest.get(key)) is None:
            repeats = latest[key] = deque(maxlen=_REPEATS_KEPT)
        repeats.append([*defaults, (count, m)])
    numbered = dict(chain(kept, *(trial for repeats in latest.values() for trial in repeats)))
    return [numbered[number] for number in sorted(numbered)], count
