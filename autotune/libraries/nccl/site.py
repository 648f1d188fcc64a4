"""The NCCL settings that a site or a user has made already."""

import os
import pwd
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from autotune.profile.target import Environment, Setting

SYSTEM_CONF = Path("/etc/nccl.conf")
_MAX_CONF_BYTES = 2**20


class Family(NamedTuple):
    """Variables that act together, so that a user who sets one has decided them all."""

    subject: str
    names: tuple[str, ...]
    hazard: str
    """What a mix of the user's and a profile's can do."""


CHOICES = {"algorithm": "NCCL_ALGO", "protocol": "NCCL_PROTO"}
FAMILIES = (
    Family(
        "an algorithm or protocol",
        tuple(CHOICES.values()),
        "fail other collectives from NCCL 2.31",
    ),
    Family(
        "a limit on channels",
        ("NCCL_MIN_CTAS", "NCCL_MAX_CTAS", "NCCL_MIN_NCHANNELS", "NCCL_MAX_NCHANNELS"),
        "let the profile's limit beat yours",
    ),
)


def family_of(name: str) -> tuple[str, ...]:
    return next((family.names for family in FAMILIES if name in family.names), ())


def conf_settings(site: Environment) -> dict[str, Setting]:
    """What NCCL's configuration files set. The environment goes before them."""
    found: dict[str, Setting] = {}
    for path in (*_user_confs(site), SYSTEM_CONF):
        try:
            with path.open("rb") as file:
                text = file.read(_MAX_CONF_BYTES).decode("utf-8-sig", errors="replace")
        except OSError:
            continue
        for line in text.splitlines():
            name, equals, value = line.partition("=")
            # NCCL trims nothing, so "NCCL_ALGO = Ring" sets nothing.
            if equals and name.isidentifier():
                found.setdefault(name, Setting(value, path))
    return found


def _user_confs(site: Environment) -> list[Path]:
    if named := site.get("NCCL_CONF_FILE"):
        return [Path(named)]
    # NCCL takes the home from the user database, which may differ where the job runs.
    homes = [site.get("HOME")]
    with suppress(KeyError):
        homes.insert(0, pwd.getpwuid(os.getuid()).pw_dir)
    return [Path(home, ".nccl.conf") for home in dict.fromkeys(homes) if home]


def allows(setting: str, collective: str, name: str) -> bool:
    """Whether a value of NCCL_ALGO or NCCL_PROTO, such as `ring;allreduce:^tree`, allows this."""
    allowed = True
    for entry in _plain(setting).split(";"):
        function, _, listed = entry.rpartition(":")
        if listed and function in ("", _plain(collective)):
            allowed = (_plain(name) in listed.lstrip("^").split(",")) != listed.startswith("^")
    return allowed


def _plain(text: str) -> str:
    """NCCL writes ReduceScatter and NVLSTree where we write reduce_scatter and nvls_tree."""
    return "".join(text.lower().replace("_", "").split())
