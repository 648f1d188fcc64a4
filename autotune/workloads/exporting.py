"""A workload as files for other tools, or as a list to edit."""

from pathlib import Path

from autotune.core.errors import InputError
from autotune.profile.exporters.folder import write_folder
from autotune.workloads.call_list import write_list
from autotune.workloads.chakra.writer import write_chakra
from autotune.workloads.model import Workload

_STEM = "workload"


def export_workload(workload: Workload, name: str, out: str | None) -> tuple[str, list[str]]:
    """Give the text to print, which is the list or where the files went, and any warnings."""
    if not workload.calls:
        raise InputError(
            "the workload has no collective calls to export. Trace a distributed job."
        )
    warnings = list(workload.notes)
    if name == "workload":
        if not out:
            return write_list(workload), warnings
        is_file = out.lower().endswith((".yaml", ".yml"))
        path = Path(out) if is_file else Path(out, f"{_STEM}.yaml")
        files = {path.name: write_list(workload).encode()}
    elif not out:
        raise InputError("--format chakra writes a file for each rank. Add --out PREFIX or DIR/.")
    else:
        path = Path(out, _STEM) if out.endswith("/") or Path(out).is_dir() else Path(out)
        files, gaps = write_chakra(workload, path.name)
        warnings += gaps
    write_folder(files, path.parent)
    return f"{path}\n", warnings
