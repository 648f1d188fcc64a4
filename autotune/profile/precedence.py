"""The terms in which a target says that the user's settings win.

They are data, so that `run` evaluates the same table that exports render as sh and Tcl.
"""

from __future__ import annotations

import os
import pwd
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

Environment = Mapping[str, str]
Guards = Mapping[str, tuple[str, ...]]
"""Harmless values, by variable. The profile gives way if the user has set any other value."""

ENABLED = ("", "0", "false", "no")
"""The values of AUTOTUNE_DISABLE, in any letter case, that leave a profile on."""


def is_disabled(site: Environment) -> bool:
    return site.get("AUTOTUNE_DISABLE", "").lower() not in ENABLED


def first_conflict(guards: Guards, site: Environment) -> str | None:
    """The first guarded variable that the user has set to a value that is not harmless."""
    return next((name for name in guards if name in site and site[name] not in guards[name]), None)


class Family(NamedTuple):
    """Variables that act together, so that a user who sets one has decided them all."""

    subject: str
    names: tuple[str, ...]
    hazard: str
    """What a mix of the user's values and a profile's can do."""


class Dormant(NamedTuple):
    """Settings that do nothing until a switch is on, as deployed rules need it to be."""

    switch: str
    names: tuple[str, ...]
    harmless: tuple[str, ...]
    """The last of these is what undoes a file's setting."""


class Plugin(NamedTuple):
    """A plugin of ours that replaces the user's, and passes it the calls that have no rule."""

    variable: str
    next_variable: str
    """Takes the user's value of `variable`."""
    own_names: tuple[str, ...]
    """Base names that mean our plugin, which must not be chained to itself."""

    def users_own(self, site: Environment) -> str | None:
        """The user's plugin, also where a profile has been applied already."""
        named = site.get(self.variable, "")
        is_ours = os.path.basename(named) in ("", *self.own_names)
        return (site.get(self.next_variable) if is_ours else named) or None


def read_head(path: Path, max_bytes: int = 2**16) -> str:
    """The start of a system file, or nothing if it cannot be read."""
    try:
        with path.open("rb") as file:
            return file.read(max_bytes).decode("utf-8-sig", errors="replace")
    except OSError:
        return ""


class FileSetting(NamedTuple):
    value: str
    path: Path


class ConfigFiles(NamedTuple):
    """Files of `NAME=value` lines, which a library reads for variables that are not set."""

    variable: str
    """Names a file to read in place of the one in the home."""
    in_home: str
    system: str

    def read(self, site: Environment) -> dict[str, FileSetting]:
        """Each variable's first assignment. Nothing is trimmed, so `A = 1` sets nothing."""
        found: dict[str, FileSetting] = {}
        for path in (*self._user_files(site), Path(self.system)):
            for line in read_head(path, 2**20).splitlines():
                name, equals, value = line.partition("=")
                if equals and name.isidentifier():
                    found.setdefault(name, FileSetting(value, path))
        return found

    def _user_files(self, site: Environment) -> list[Path]:
        if named := site.get(self.variable):
            return [Path(named)]
        # The library takes the home from the user database, which may differ where the job runs.
        homes = [site.get("HOME")]
        with suppress(KeyError):
            homes.insert(0, pwd.getpwuid(os.getuid()).pw_dir)
        return [Path(home, self.in_home) for home in dict.fromkeys(homes) if home]
