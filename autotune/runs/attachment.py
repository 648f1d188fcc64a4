"""Results that other commands add to a run folder, such as phase timings."""

import json
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from pydantic import TypeAdapter

from autotune.core.errors import InputError
from autotune.core.files import read_text, write_atomically
from autotune.runs.folder import RunFolder

T = TypeVar("T")
FORMAT = 1
_MAX_FILE_BYTES = 256 * 2**20


@dataclass(frozen=True)
class Attachment(Generic[T]):
    file_name: str
    entries: TypeAdapter[list[T]]
    key: Callable[[T], Hashable]
    """What makes a new entry replace an old one."""

    def read(self, folder: RunFolder) -> list[T]:
        path = folder.path / self.file_name
        if not path.exists():
            return []
        try:
            document = json.loads(read_text(path, "result file", _MAX_FILE_BYTES))
            if document["format"] > FORMAT:
                raise InputError(f"{path} was written by a newer release. Upgrade autotune.")
            return self.entries.validate_python(document["entries"])
        except (ValueError, KeyError, TypeError, RecursionError):
            raise InputError(f"{path} is damaged. Delete it to go on without it.") from None

    def add(self, folder: RunFolder, new: Iterable[T]) -> None:
        merged = {self.key(entry): entry for entry in (*self.read(folder), *new)}
        entries = self.entries.dump_python(list(merged.values()), mode="json")
        document = json.dumps({"format": FORMAT, "entries": entries})
        write_atomically(folder.path / self.file_name, document + "\n")
