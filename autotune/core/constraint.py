"""Limits that one launch knob puts on another, for the search and for deployment alike."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

_Variables = Mapping[str, str]
_POWERS_OF_TWO = [2**power for power in range(12, 31)]
_C_INTEGER = r"(?i)\s*([-+]?)(?:0x([0-9a-f]{1,99})|(0[0-7]{0,99})|([0-9]{1,99}))"


class Constraint(NamedTuple):
    """`times` the smallest of some variables may not exceed another variable."""

    smallest_of: tuple[str, ...]
    at_most: str
    times: int
    harm: str
    """What happens otherwise, as a clause."""

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.smallest_of, self.at_most)

    def breach(self, ours: _Variables, site: _Variables, defaults: _Variables) -> str | None:
        """Why `ours` may not be set on top of `site`. A site's own breach is not held against it.

        `defaults` stand for what neither sets. A variable without any value limits nothing.
        """
        known = {**site, **ours}
        given = {n: number for n in self.names if (number := _number(known.get(n))) is not None}
        values = {n: int(defaults[n]) for n in self.names if n in defaults} | given
        limited = [name for name in self.smallest_of if name in values]
        if ours.keys().isdisjoint(self.names) or not limited or self.at_most not in values:
            return None
        smallest = min(limited, key=values.__getitem__)
        if self.times * values[smallest] <= values[self.at_most]:
            return None

        def named(name: str) -> str:
            if name not in given:
                return f"{name} (taken to be {values[name]})"
            is_plain = name in ours and ours[name] == str(values[name])
            return name if is_plain else f"{name} (read as {values[name]})"

        times = f"{self.times} times " if self.times > 1 else ""
        return f"{named(self.at_most)} must be at least {times}{named(smallest)}, or {self.harm}"

    def tightened_by(self, ours: _Variables, defaults: _Variables) -> list[str]:
        """Those of `ours` that leave the other side less room than their defaults do."""

        def is_tighter(name: str, value: int) -> bool:
            default = int(defaults.get(name, 0))
            return value < default if name == self.at_most else value > default

        return [n for n in self.names if (v := _number(ours.get(n))) and is_tighter(n, v)]


def breaches(
    constraints: Iterable[Constraint], ours: _Variables, site: _Variables, defaults: _Variables
) -> dict[str, str]:
    """The variables of `ours` that must stay unset, and why."""
    constraints, found = list(constraints), dict[str, str]()
    while True:  # Leaving one out can expose another.
        left = {name: value for name, value in ours.items() if name not in found}
        reasons = ((each, each.breach(left, site, defaults)) for each in constraints)
        more = {name: why for each, why in reasons if why for name in each.names if name in left}
        if not more:
            return found
        found |= more


def harmless_values(
    constraints: Iterable[Constraint], ours: _Variables, defaults: _Variables
) -> dict[str, tuple[str, ...]]:
    """For each variable that `ours` is tied to, values that a job may give it in any mix.

    A shell compares them as text, so only powers of two are listed.
    """
    numbers = {name: n for name, text in ours.items() if (n := _number(text)) is not None}
    allowed: dict[str, list[int]] = {}
    for each in constraints:
        if numbers.keys().isdisjoint(each.names):
            continue
        most = numbers.get(each.at_most, int(defaults.get(each.at_most, 0))) // each.times
        for name in each.smallest_of:
            allowed[name] = [n for n in allowed.get(name, _POWERS_OF_TWO) if n <= most]
            if name in numbers:
                least, limit = numbers[name] * each.times, each.at_most
                allowed[limit] = [n for n in allowed.get(limit, _POWERS_OF_TWO) if n >= least]
    return {
        name: tuple(dict.fromkeys([ours.get(name, ""), *map(str, values)]))
        for name, values in allowed.items()
    }


def _number(text: str | None) -> int | None:
    """Read a value as C's strtoll does, so "4M" is 4. Empty and negative ones mean unset."""
    if not text:
        return None
    if not (found := re.match(_C_INTEGER, text)):
        return 0
    sign, hexadecimal, octal, decimal = found.groups()
    number = int(hexadecimal, 16) if hexadecimal else int(octal, 8) if octal else int(decimal)
    return None if sign == "-" else number
