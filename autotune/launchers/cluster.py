"""The cluster file: how a site starts ranks. It is written once and serves every run."""

import os
import re
import shlex
import subprocess
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, PositiveInt

from autotune.core.errors import InputError
from autotune.core.userfile import UserModel, as_list, load_model, one_of
from autotune.profile.command import read_hostfile

LAUNCHER_NAMES = ("local", "mpiexec", "torchrun", "srun")
_SETUP_LIMIT_S = 120


def _words(value: Any) -> Any:
    return shlex.split(value) if isinstance(value, str) else value


def _lines(value: Any) -> Any:
    return value.splitlines() if isinstance(value, str) else value


def _variable_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        raise ValueError(f'"{name}" is no variable name. Use letters, digits and "_".')
    return name


Words = Annotated[list[str], BeforeValidator(_words)]
Variables = dict[Annotated[str, AfterValidator(_variable_name)], str]


class Cluster(UserModel):
    """How a site starts ranks."""

    launcher: Annotated[str, BeforeValidator(one_of("launcher", LAUNCHER_NAMES))] = "local"
    name: str | None = None
    """What reports call the system."""
    hosts: Annotated[list[str], BeforeValidator(as_list)] = []
    hostfile: Path | None = None
    """Read for its host names, relative to the cluster file."""
    ranks_per_node: PositiveInt | None = None
    launcher_args: Words = []
    """Added to the launcher's own options."""
    mpiexec: str | None = None
    """The launcher that belongs to the MPI which mpi4py loads."""
    python: str | None = None
    """The interpreter on the nodes. It needs numpy with mpi4py or torch, and not autotune."""
    modules: Annotated[list[str], BeforeValidator(_lines)] = []
    """Shell lines, such as `module load openmpi`, that set up the site's environment."""
    env: Variables = {}
    """The site's settings. They are part of the default, and reach every rank."""

    loopback: bool = False
    """The nodes are pretend ones on one machine, so results are labelled as loopback."""
    locked: Annotated[list[str], BeforeValidator(as_list)] = []
    """Knobs that must not be searched at this site."""

    def host_names(self) -> list[str]:
        return list(
            dict.fromkeys([*self.hosts, *(read_hostfile(self.hostfile) if self.hostfile else ())])
        )

    def environment(self) -> dict[str, str]:
        """What a job at this site starts with."""
        return (_after_running(self.modules) if self.modules else dict(os.environ)) | self.env


def load_cluster(path: Path | None) -> Cluster:
    """Read a cluster file. Without one, ranks run on this machine."""
    if path is None:
        return Cluster()
    cluster = load_model(Cluster, path, "cluster file")
    if cluster.hostfile:
        return cluster.model_copy(
            update={"hostfile": path.absolute().parent / cluster.hostfile.expanduser()}
        )
    return cluster


def _after_running(lines: list[str]) -> dict[str, str]:
    # `module` is a shell function, which only a login shell's profile defines.
    find_module = "type module >/dev/null 2>&1 || . /etc/profile >/dev/null 2>&1"
    uses_module = any(re.match(r"\s*(module|ml)\b", line) for line in lines)
    script = "\n".join(
        [find_module if uses_module else "", "set -e", "{", *lines, "} >&2", "env -0"]
    )
    try:
        result = subprocess.run(
            ["bash", "-c", script],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_SETUP_LIMIT_S,
        )
    except subprocess.TimeoutExpired:
        raise InputError(
            'the cluster file\'s "modules" lines hang. Try them in a shell.'
        ) from None
    if result.returncode:
        said = result.stderr.decode(errors="replace").strip()[-300:] or "no message"
        raise InputError(
            f'the cluster file\'s "modules" lines failed ({said}). Try them in a shell.'
        )
    entries = (os.fsdecode(entry).partition("=") for entry in result.stdout.split(b"\0") if entry)
    return {name: value for name, _, value in entries}
