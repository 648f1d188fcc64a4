"""A part of a JSON descriptor that remembers which of its keys were used."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from autotune.core.errors import InputError


class Part:
    """Keys match in any letter case. A missing one reads as empty."""

    def __init__(self, data: Any, file: Path, place: str = "") -> None:
        self.file, self.place = file, place
        self._data: dict[str, Any] = self._as(dict, "an object", data or {}, place)
        self._names = {name.lower(): name for name in self._data}
        self._used: set[str] = set()
        self._parts: list[Part] = []

    def __contains__(self, key: str) -> bool:
        return key.lower() in self._names

    def names(self) -> list[str]:
        return list(self._data)

    def skip(self, *keys: str) -> None:
        self._used.update(key.lower() for key in keys)

    def text(self, key: str) -> str:
        return str(self._as(str, "text or a number", self._take(key) or "", self._at(key)))

    def flag(self, key: str) -> bool:
        return self.text(key).lower() in ("true", "yes", "1")

    def counts(self, key: str) -> list[int]:
        found = self._take(key) or []
        values = found if isinstance(found, list) else [found]
        if not all(isinstance(v, str) and v.isdecimal() and len(v) < 20 for v in values):
            raise InputError(f'{self.file}: "{self._at(key)}" must be whole numbers. Correct it.')
        return [int(value) for value in values if int(value)]

    def part(self, key: str) -> "Part":
        self._parts.append(Part(self._take(key), self.file, self._at(key)))
        return self._parts[-1]

    def parts(self, key: str) -> list["Part"]:
        listed = self._as(list, "a list", self._take(key) or [], self._at(key))
        return [Part(item, self.file, f"{self._at(key)}[{n}]") for n, item in enumerate(listed)]

    def unused(self) -> Iterator[str]:
        """The paths of keys that have a value and were never read."""
        for name, value in self._data.items():
            if name.lower() not in (*self._used, "desc") and value and value != "false":
                yield self._at(name)
        for part in self._parts:
            yield from part.unused()

    def _take(self, key: str) -> Any:
        self.skip(key)
        return self._data.get(key if key in self._data else self._names.get(key.lower(), key))

    def _at(self, key: str) -> str:
        return f"{self.place}.{key}" if self.place else key

    def _as(self, kind: type, in_words: str, value: Any, place: str) -> Any:
        if not isinstance(value, kind):
            what = f'"{place}"' if place else "a descriptor"
            raise InputError(f"{self.file}: {what} must be {in_words}. Correct it.")
        return value
