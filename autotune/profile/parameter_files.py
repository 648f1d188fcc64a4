"""Files of `name = value` lines, as Open MPI and UCX read them. Exports render the same list."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from autotune.profile.precedence import Environment, FileSetting, read_head

# A section of ucx.conf that tests one of these holds only on some hardware.
HARDWARE_TESTS = ("CPU", "Product")
_SECTION = re.compile(r"^\[", re.MULTILINE)
_HARDWARE_TEST = re.compile(rf"^[ \t]*({'|'.join(HARDWARE_TESTS)}) ", re.MULTILINE)
_ASSIGNMENT = re.compile(r"^[ \t]*(\w+)[ \t]*=(.*)", re.MULTILINE)


class ParameterFile(NamedTuple):
    prefix: str
    """What a variable's name has in front of the name in the file."""
    path: str
    variable: str = ""
    """The path is under the folder that this names."""
    program: str = ""
    """The path is under the folder in which PATH has this."""
    beats_environment: bool = False

    def located(self, site: Environment) -> Path | None:
        if self.program:
            found = shutil.which(self.program, path=site.get("PATH"))
            return Path(found).parent / self.path if found else None
        folder = site.get(self.variable) if self.variable else "."
        return Path(folder, self.path) if folder else None


def read_parameters(files: Iterable[ParameterFile], site: Environment) -> dict[str, FileSetting]:
    """Each variable's value, from the last line of the first file that has it."""
    found: dict[str, FileSetting] = {}
    for file in files:
        if (path := file.located(site)) and os.path.isfile(path):
            for name, value in dict(assignments(read_head(path, 2**20))).items():
                found.setdefault(file.prefix + name, FileSetting(value, path.resolve()))
    return found


def assignments(text: str) -> Iterator[tuple[str, str]]:
    for section in _SECTION.split(text):
        if not _HARDWARE_TEST.search(section):
            yield from ((name, value.strip()) for name, value in _ASSIGNMENT.findall(section))
