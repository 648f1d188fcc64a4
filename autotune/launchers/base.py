"""A launcher turns a job into the command that starts it."""

import itertools
import os
import random
import sys
import tempfile
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import psutil

from autotune.core.cell import Scale
from autotune.core.errors import os_error_as
from autotune.core.library import traits_of
from autotune.launchers import slurm
from autotune.launchers.cluster import Cluster
from autotune.profile.launch.command import settings_in

# Linux takes no argument over 128 KiB.
_MOST_ARGUMENT_BYTES = 2**16
_BELOW_LIBRARIES = ("UCX_", "UCC_", "HCOLL_", "FI_")
# What a job started from this shell would have, and a fresh login would lack.
_INHERITED = ("TORCH_", "GLOO_", *_BELOW_LIBRARIES, "LD_LIBRARY_PATH", "PYTHONPATH")
_SHELLS_OWN = ("_", "PWD", "OLDPWD", "SHLVL")
_PORTS = range(20_000, 30_000)
# Ports go in turn, so that launches which run at once never share one, even on one machine.
_port_turns = itertools.count(random.randrange(len(_PORTS)))


@dataclass(frozen=True, kw_only=True)
class Job:
    library: str
    scale: Scale
    arguments: Sequence[str]
    """What each rank's Python is given."""
    env: Mapping[str, str] = field(default_factory=dict)
    """Variables that every rank must get."""
    first_node: int = 0
    """Where the job's nodes begin in the launcher's hosts. They wrap around at the end."""
    port: int = field(default_factory=lambda: _PORTS[next(_port_turns) % len(_PORTS)])
    """torch's rendezvous port. It is below the ports that the kernel hands out."""

    @property
    def uses_torch(self) -> bool:
        return traits_of(self.library).uses_torch

    def with_argument(self, path: Path) -> "Job":
        return replace(self, arguments=[*self.arguments, str(path)])


class Launcher(ABC):
    is_submitted_later = False
    """The ranks start in a job that is yet to be submitted, so `hosts` are placeholders."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.site = cluster.environment()
        self.python = cluster.python or sys.executable
        self.from_image: dict[str, str] = {}
        """The part of `site` that a container's image sets. It is known once `prepared`."""

    def hosts(self) -> list[str]:
        """The nodes in the order in which ranks fill them. Empty means this machine."""
        if self._named:
            return self._named
        uses_allocation = self.cluster.launcher != "local" and slurm.spans_nodes(self.site)
        return self._allocated if uses_allocation else []

    @cached_property
    def _named(self) -> list[str]:
        return self.cluster.host_names()

    @cached_property
    def _allocated(self) -> list[str]:
        return slurm.allocated_hosts(self.site)

    def seconds_left(self) -> float | None:
        """Time until Slurm ends this allocation, or None. Each call asks Slurm's controller."""
        return slurm.seconds_left(self.site)

    def max_nodes(self) -> int:
        return max(len(self.hosts()), 1)

    def hosts_of(self, job: Job) -> list[str]:
        """The job's nodes. They keep the order of `hosts`, which srun would restore anyway."""
        hosts = self.hosts()
        first = job.first_node % max(len(hosts), 1)
        wrapped = min(max(first + job.scale.nodes - len(hosts), 0), first)
        return hosts[:wrapped] + hosts[first : first + job.scale.nodes]

    def file_if_long(self, lines: Sequence[str]) -> str | None:
        """Write a list of hosts that is too long for an argument, and give the file's path."""
        text = "".join(f"{line}\n" for line in lines)
        if len(text.encode()) <= _MOST_ARGUMENT_BYTES:
            return None
        with (
            os_error_as("cannot write a host file", "Set TMPDIR to a folder with room."),
            tempfile.NamedTemporaryFile("w", prefix="autotune-hosts-", delete=False) as file,
        ):
            file.write(text)
        weakref.finalize(self, Path(file.name).unlink, missing_ok=True)
        return file.name

    def nodelist(self, job: Job) -> str:
        """srun's option for the job's nodes. It takes a value with a slash for a file."""
        hosts = self.hosts_of(job)
        return f"--nodelist={self.file_if_long(hosts) or ','.join(hosts)}"

    def first_host(self, job: Job) -> str:
        return self.hosts_of(job)[0] if job.scale.nodes > 1 else "127.0.0.1"

    @abstractmethod
    def command(self, job: Job) -> list[str]:
        """The command line. It is run with `environment(job)`."""

    def explain_split_job(self) -> str:
        """Why each rank would take itself for a whole job, and the remedy."""
        return (
            "The launcher belongs to another MPI than the one that mpi4py loads: set "
            'MPI4PY_LIBMPI to its library, or "mpiexec" in the cluster file.'
        )

    def cores_per_node(self) -> int | None:
        return None if self.hosts() else local_cores()

    def variables(self, job: Job) -> dict[str, str]:
        """The variables that must reach the ranks."""
        rendezvous = {"MASTER_ADDR": self.first_host(job), "MASTER_PORT": str(job.port)}
        return {**self.cluster.env, **(rendezvous if job.uses_torch else {}), **job.env}

    def _from_modules(self) -> set[str]:
        """Name the variables that the cluster file's `modules` and `env` change."""
        changed = (name for name, value in self.site.items() if os.environ.get(name) != value)
        return {name for name in changed if name.isidentifier() and name not in _SHELLS_OWN}

    def for_other_hosts(self, job: Job) -> list[str]:
        """Name the variables that a rank would lack after a fresh login."""
        prefixes = (*_INHERITED, *traits_of(job.library).variable_prefixes)
        inherited = (n for n in self.site if n.isidentifier() and n.startswith(prefixes))
        from_site = {*inherited, *self._from_modules()} - self.in_options().keys()
        return sorted({*from_site, *self.variables(job)})

    def site_settings(self, job: Job) -> dict[str, str]:
        """The site's variables that every rank must see as they are here."""
        prefixes = (*_BELOW_LIBRARIES, *traits_of(job.library).variable_prefixes)
        # An image's variables win over those of modules.
        names = () if self.cluster.container else self._from_modules() - self.in_options().keys()
        settings = {name: self.site[name] for name in sorted(names) if name.startswith(prefixes)}
        return settings | self.cluster.env

    def in_options(self) -> dict[str, str]:
        """The variables that `launcher_args` sets for the ranks, which win over the site's."""
        return settings_in(["mpiexec", *self.cluster.launcher_args])

    def environment(self, job: Job) -> dict[str, str]:
        per_node = job.scale.ranks // job.scale.nodes
        site = slurm.sharing_nodes(self.site, per_node) if job.uses_torch else self.site
        return {**site, **self.variables(job)}

    def prepared(
        self, library: str, limit_s: float, is_stopped: Callable[[], bool]
    ) -> AbstractContextManager[None]:
        """Set the nodes up for a run's launches, and clear them afterwards."""
        return nullcontext()

    def check_nodes(self) -> None:  # noqa: B027
        """After a launch broke, raise if a node is gone, so that no candidate takes the blame."""


def local_cores() -> int:
    """Physical cores that this process may use, which is what MPI counts as slots."""
    allowed = len(os.sched_getaffinity(0))
    return min(allowed, psutil.cpu_count(logical=False) or allowed)
