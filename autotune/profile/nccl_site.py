"""The NCCL settings that a site or a user has made already."""

import os
import pwd
from contextlib import suppress
from pathlib import Path

from autotune.profile.target import Environment, Setting

SYSTEM_CONF = Path("/etc/nccl.conf")
_MAX_CONF_BYTES = 2**20

CHOICE_VARIABLES = ("NCCL_ALGO", "NCCL_PROTO")
CHANNEL_VARIABLES = ("NCCL_MIN_CTAS", "NCCL_MAX_CTAS", "NCCL_MIN_NCHANNELS", "NCCL_MAX_NCHANNELS")
# The variables of a family act together, so a user who sets one has decided them all. Otherwise
# our NCCL_MIN_CTAS would beat their NCCL_MAX_NCHANNELS, and from NCCL 2.31 our NCCL_ALGO for one
# collective would fail the others under their NCCL_PROTO.
FAMILIES = {"an algorithm or protocol": CHOICE_VARIABLES, "a limit on channels": CHANNEL_VARIABLES}


def family_of(name: str) -> tuple[str, ...]:
    return next((family for family in FAMILIES.values() if name in family), ())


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
