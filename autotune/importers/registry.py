"""The kinds of file that can be imported, told apart by their content."""

from pathlib import Path

from autotune.core.errors import InputError
from autotune.core.files import read_text
from autotune.importers import landscape, nccl_json, nccl_text, osu
from autotune.importers.model import BenchmarkRun, Hints

READERS = {
    "nccl-json": nccl_json.READER,
    "landscape": landscape.READER,
    "nccl-tests": nccl_text.READER,
    "osu": osu.READER,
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
        return [error]
    kinds = "; ".join(reader.name for reader in READERS.values())
    return found or [InputError(f"{path} is no benchmark log. Give one of these: {kinds}.")]
