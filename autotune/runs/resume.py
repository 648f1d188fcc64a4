"""Whether a run folder may be continued by this command on this machine."""

import hashlib
from pathlib import Path
from typing import Any

from autotune.core.cell import Cell
from autotune.core.errors import InputError
from autotune.core.spec import Spec
from autotune.core.system import System
from autotune.runs.folder import Record, RunFolder


def describe(spec: Spec) -> dict[str, Any]:
    """The spec as it is recorded. A file counts by its content, wherever it lies."""
    files = {key: _digest(value) for key, value in spec if isinstance(value, Path)}
    # Traces can be huge, so they count by the cells that they give.
    files |= {"workload": "given"} if spec.workload else {}
    return spec.model_dump(mode="json", exclude_defaults=True) | files


def _digest(path: Path) -> str:
    with (RunFolder(path).journal_path if path.is_dir() else path).open("rb") as file:
        return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()[:16]}"


def check_same_kind(record: Record, kind: str, out: Path) -> None:
    if record.kind != kind:
        start_from = f" To start from its times, add --from {out}." * (kind == "tune")
        raise InputError(
            f"{out} holds a run of `autotune {record.kind}`, which `autotune {kind}` cannot "
            f"continue. Choose another --out.{start_from}"
        )


def check_same_request(record: Record, spec: Spec, out: Path) -> None:
    """A run may be given another budget. Nothing else may differ."""
    asked = describe(spec)
    for key in sorted({*asked, *record.spec}):
        if asked.get(key) != record.spec.get(key) and key != "budget":
            raise InputError(
                f'{out} holds a run with another "{key}" ({record.spec.get(key, "not set")}), and '
                "is never overwritten. Choose another --out, or repeat that run's command."
            )


def check_same_cells(record: Record, cells: list[Cell], out: Path) -> None:
    if cells != record.cells:
        raise InputError(
            f"{out} holds a run of other sizes or scales than this workload and cluster give. "
            "Go back to those, or choose another --out."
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
    # Without its measurements the run could only lose the rules that it has.
    if spec.budget <= record.checkpoint["budget_s"] or spec.keep == "none":
        return False
    record.finished, record.checkpoint["reopened"] = False, True
    record.notes = [note for note in record.notes if not note.startswith("The budget ")]
    for key in ("searched", "search", "per_call_s"):
        record.checkpoint.pop(key, None)
    record.checkpoint.get("launches_paired", {}).pop("with rules", None)
    return True
