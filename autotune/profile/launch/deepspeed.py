"""Pass variables to the ranks that DeepSpeed's launcher starts on other nodes.

It passes on only names that start with NCCL, UCX and a few more, plus the lines of its
environment file, which win (deepspeed/launcher/runner.py, read at 0.20.3). accelerate appends
its whole environment to that file, so a copy also keeps our variables out of the user's own.
"""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from autotune.core.errors import InputError, os_error_as
from autotune.core.files import read_text, user_cache, user_home, write_atomically
from autotune.profile.launch.accelerate import deepspeed_launcher
from autotune.profile.launch.command_line import read_launch
from autotune.profile.ownership import why_replaceable
from autotune.profile.store import digest, temporary_places

ENV_FILE = "DS_ENV_FILE"
DEFAULT_HOSTFILE = "/job/hostfile"
# DeepSpeed puts double quotes around an unusual value. Only pdsh's shell takes them off again.
# Its file is read as text, so no launcher gets the bytes of a path that is not UTF-8.
_LOST_BY_PDSH = r'["$`\\\udc80-\udcff]'
_LOST_BY_OTHERS = r"[^\w@%+=:,./-]"


def remote_launcher(command: Sequence[str], site: Mapping[str, str]) -> str | None:
    """DeepSpeed's multi-node launcher, or None where its environment file plays no part."""
    layer = read_launch(command).layer("deepspeed", "accelerate")
    if layer is None:
        return None
    if layer.kind == "accelerate":
        return deepspeed_launcher(layer, site)
    has_hosts = os.path.isfile(layer.value("H", "hostfile") or DEFAULT_HOSTFILE)
    if layer.has("no_ssh") or not (has_hosts or layer.has("force_multi")):
        return None
    return (layer.value("launcher") or "pdsh").lower()


def settings_in_file(command: Sequence[str], site: Mapping[str, str]) -> dict[str, str]:
    """The variables in the user's environment files, if this command reads those."""
    return {name: value.strip('"') for name, value in _own_lines(command, site).items()}


def _own_lines(command: Sequence[str], site: Mapping[str, str]) -> dict[str, str]:
    if not remote_launcher(command, site):
        return {}
    settings = {}
    for folder in (site.get("HOME") or user_home(), "."):
        path = Path(folder, site.get(ENV_FILE, ".deepspeed_env"))
        if path.is_file():
            for line in read_text(path, "DeepSpeed environment file", 2**20).split("\n"):
                name, equals, value = (part.strip() for part in line.partition("="))
                if equals and not name.startswith("#"):
                    settings[name] = value
    return settings


def forwarding_file(
    command: Sequence[str], env: Mapping[str, str], site: Mapping[str, str]
) -> dict[str, str]:
    """Write the user's lines and `env` to one file, and give the variable that names it."""
    launcher = remote_launcher(command, site)
    if not launcher or not env:
        return {}
    for name, value in env.items():
        if lost := re.search(_LOST_BY_PDSH if launcher == "pdsh" else _LOST_BY_OTHERS, value):
            raise InputError(
                f"deepspeed cannot pass {lost[0]!r} in {name}={value} to other nodes. "
                "If that is the folder of the rules, choose a plainer one with AUTOTUNE_CACHE."
            )
    lines = {**_own_lines(command, site), **env}
    text = "".join(f"{name}={value}\n" for name, value in lines.items())
    # People keep tokens in that file, so the copy is private and not beside a shared profile.
    folder = _private_folder(site) / "deepspeed"
    # Jobs that shared a copy would get each other's environments from accelerate.
    is_appended_to = read_launch(command).layer("accelerate")
    job = ascii([command, sorted(site.items())]) if is_appended_to else ""
    path = folder / f"{digest((text + job).encode())}.env"
    with os_error_as(f"cannot write {path}", "Set XDG_CACHE_HOME to a folder of your own."):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(path, text)
    return {ENV_FILE: str(path)}


def _private_folder(site: Mapping[str, str]) -> Path:
    """The user's cache, or else a temporary one. Only this node reads the file."""
    cache = user_cache(site)
    for place in (cache, *temporary_places()):
        with suppress(OSError):
            place.mkdir(mode=0o777 if place == cache else 0o700, parents=True, exist_ok=True)
            if os.access(place, os.W_OK) and (place == cache or not why_replaceable(place)):
                return place
    return cache
