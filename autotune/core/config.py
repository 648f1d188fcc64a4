"""A configuration: values for some knobs, leaving the rest to the library."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Union

from autotune.core.errors import InputError
from autotune.core.units import format_size

Value = Union[int, str]
# These name a choice, so they are written first. Any other knob is shown by its name and value.
_LEADING_KNOBS = {"algorithm": 0, "protocol": 1}


class Config(Mapping[str, Value]):
    """Immutable and hashable. The empty configuration is the site's default."""

    __slots__ = ("_hash", "_values")

    def __init__(self, values: Mapping[str, Value] | None = None) -> None:
        items = sorted((values or {}).items(), key=lambda kv: (_LEADING_KNOBS.get(kv[0], 2), kv))
        self._values = dict(items)
        self._hash = hash(tuple(items))

    @classmethod
    def parse(cls, text: str) -> Config:
        """Read `default` or `knob=value;knob=value`."""
        if text.strip().lower() == "default":
            return DEFAULT
        values: dict[str, Value] = {}
        for part in text.strip().rstrip(";").split(";"):
            knob, _, value = (field.strip() for field in part.partition("="))
            # A second "=" means that knobs were separated by something other than ";".
            is_plain = "=" not in value and (knob + value).isprintable()
            if not knob or not value or knob in values or not is_plain:
                raise InputError(
                    f'"{text}" is not a configuration. Write "default" or "knob=value;knob=value".'
                )
            values[knob] = as_value(value)
        return cls(values)

    def label(self) -> str:
        """A short form for tables and legends, such as `chain, fanout 2, 64 KiB segments`."""
        return ", ".join(_label(knob, value) for knob, value in self.items()) or "default"

    def __getitem__(self, knob: str) -> Value:
        return self._values[knob]

    def __contains__(self, knob: object) -> bool:
        return knob in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[type[Config], tuple[dict[str, Value]]]:
        # Text hashes differently in each process, so the stored hash must not travel.
        return Config, (self._values,)

    def __eq__(self, other: object) -> bool:
        return self._values == (other._values if isinstance(other, Config) else other)

    def __str__(self) -> str:
        return ";".join(f"{knob}={value}" for knob, value in self.items()) or "default"

    def __repr__(self) -> str:
        return f"Config({self._values!r})"


def as_value(text: str) -> Value:
    return int(text) if re.fullmatch(r"0|[1-9][0-9]{0,18}", text) else text


def _label(knob: str, value: Value) -> str:
    if knob in _LEADING_KNOBS:
        return str(value)
    if knob.islower() and isinstance(value, int):
        if knob.endswith("_bytes"):
            return f"{format_size(value) if value else 'no'} {knob.removesuffix('_bytes')}s"
        if knob.endswith("_percent") and value:
            return f"{value}% {knob.removesuffix('_percent')}s"
        return f"{knob} {value or 'auto'}"
    return f"{knob} {value}" if knob.islower() else f"{knob}={value}"


DEFAULT = Config()
