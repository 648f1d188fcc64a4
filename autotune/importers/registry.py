"""Find the files to import, and tell their kinds apart by content."""

import glob
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from autotune.core.cell import MAX_RANKS, parse_collective
from autotune.core.config import Config
from autotune.core.errors import InputError
from autotune.core.files import read_text
from autotune.core.labels import parse_label
from autotune.importers import imb, landscape, nccl_json, nccl_text, osu, rccl_json
from autotune.importers.job_log import read_job_log, with_log_facts
from autotune.importers.model import BenchmarkRun, Hints

READERS = {
    "nccl-json": nccl_json.READER,
    "rccl-json": rccl_json.READER,
    "landscape": landscape.READER,
    "nccl-tests": nccl_text.READER,
    "osu": osu.READER,
    "imb": imb.READER,
}
MAX_FILE_BYTES = 256 * 2**20


def read_file(path: Path, hints: Hints) -> list[BenchmarkRun | InputError]:
    """Each test in a file, or why it cannot be read. A job's output may hold several kinds."""
    found: list[BenchmarkRun | InputError] = []
    try:
        text = read_text(path, "benchmark log", MAX_FILE_BYTES)
        if not text.strip():
            raise InputError(f"{path} is empty. Check that the benchmark started.")
        for reader in READERS.values():
            if reader.recognises(text):
                found += reader.read(text, path, hints)
                if reader.is_whole_file:
                    break
    except InputError as error:
        job = None if found else read_job_log(path, hints, "it is too large or not plain text")
        return [job or error]
    if found:
        found = with_log_facts(text, found)
        if all(isinstance(run, InputError) for run in found):
            job = read_job_log(path, hints, "its times could not be")
            if isinstance(job, BenchmarkRun) and job.network and job.network.fault:
                found.append(job)
        return found
    kinds = "; ".join(reader.name for reader in READERS.values())
    kinds += "; the output of a job on several nodes, under NCCL_DEBUG=INFO"
    refusal = InputError(f"{path} is no benchmark log. Give one of these: {kinds}.")
    return [read_job_log(path, hints, "it has no benchmark's times") or refusal]


def labelled_files(arguments: Iterable[str], hints: Hints) -> dict[Path, Hints]:
    """Expand folders and patterns into files with their hints. A file counts only once."""
    files: dict[str, tuple[Path, Hints]] = {}
    for argument in arguments:
        name, label = _split(argument)
        try:
            own = with_label(hints, label) if label else hints
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        for path in _expand(name):
            # So `*.log tree.log=algorithm=tree` labels one of many.
            if label or os.path.realpath(path) not in files:
                files[os.path.realpath(path)] = path, own
    return dict(files.values())


def with_label(hints: Hints, label: str) -> Hints:
    """Apply a label: a configuration that may also give `collective`, `ranks` and `nodes`."""
    values = dict(parse_label(label))
    is_default = not values
    if "collective" in values:
        hints = replace(hints, collective=parse_collective(str(values.pop("collective"))))
    ranks, nodes = (_count(key, values.pop(key, None)) for key in ("ranks", "nodes"))
    return replace(
        hints,
        ranks=ranks or hints.ranks,
        nodes=nodes or hints.nodes,
        config=Config(values) if values or is_default else hints.config,
    )


def _count(key: str, value: int | str | None) -> int | None:
    if value is None or (isinstance(value, int) and 1 <= value <= MAX_RANKS):
        return value
    raise InputError(f'"{key}" must be a whole number from 1 to {MAX_RANKS}.')


def _split(argument: str) -> tuple[str, str]:
    """Split a path from its label. A path may contain "=", so the longest that exists wins."""
    cuts = [place for place, char in enumerate(argument) if char == "="]
    for cut in (len(argument), *reversed(cuts)):
        if os.path.lexists(argument[:cut]) or glob.glob(argument[:cut]):
            return argument[:cut], argument[cut + 1 :]
    return argument, ""


def _expand(name: str) -> list[Path]:
    if os.path.isdir(name):
        found = glob.glob(os.path.join(glob.escape(name), "**"), recursive=True)
    else:
        found = [] if os.path.lexists(name) else glob.glob(name)
    return [Path(path) for path in sorted(found) if os.path.isfile(path)] or [Path(name)]
