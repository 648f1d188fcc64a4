"""The site's settings that bear on collectives, with secrets hidden."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from autotune.core.environment import RELEVANT, shown
from autotune.core.errors import InputError
from autotune.core.files import read_text
from autotune.libraries.nccl.site import conf_settings
from autotune.profile.target import Environment


class SiteSetting(NamedTuple):
    name: str
    value: str
    source: str


def site_settings(site: Environment, libmpi: Path | None) -> list[SiteSetting]:
    """Each one once, from the place that wins."""
    found: dict[str, SiteSetting] = {}
    for name, value, source in _everywhere(site, libmpi):
        if RELEVANT.fullmatch(name):
            found.setdefault(name, SiteSetting(name, shown(name, value), source))
    return sorted(found.values())


def _everywhere(site: Environment, libmpi: Path | None) -> Iterator[tuple[str, str, str]]:
    yield from ((name, value, "environment") for name, value in site.items())
    yield from (
        (name, found.value, str(found.path)) for name, found in conf_settings(site).items()
    )
    home = Path(site.get("HOME") or Path.home())
    if libmpi:
        in_usr = libmpi.parts[:2] == ("/", "usr") and libmpi.parts[2].startswith("lib")
        etc = Path("/etc/openmpi") if in_usr else libmpi.parent.parent / "etc"
        for path in (home / ".openmpi" / "mca-params.conf", etc / "openmpi-mca-params.conf"):
            yield from _assignments(path, "OMPI_MCA_")
    for folder in filter(None, (".", site.get("UCX_CONFIG_DIR"), str(home), "/etc/ucx")):
        yield from _assignments(Path(folder, "ucx.conf"), "")


def _assignments(path: Path, prefix: str) -> Iterator[tuple[str, str, str]]:
    try:
        text = read_text(path, "configuration file", 2**20)
    except InputError:
        return
    # What follows a [section] of UCX's holds only on some hardware. A later line wins.
    lines = re.findall(r"^[ \t]*(\w+)[ \t]*=(.*)", re.split(r"(?m)^\[", text)[0], re.MULTILINE)
    yield from ((prefix + name, value.strip(), str(path)) for name, value in reversed(lines))
