"""A launcher turns a job into the command that starts it."""

import os
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import psutil

from autotune.core.cell import Scale
from autotune.launchers.cluster import Cluster


@dataclass(frozen=True, kw_only=True)
class Job:
    library: str
    """Whose ranks these are: `openmpi`."""
    scale: Scale
    arguments: Sequence[str]
    """What each rank's Python is given."""
    env: Mapping[str, str] = field(default_factory=dict)
    """Variables that every rank must get."""


class Launcher(ABC):
    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        self.site = cluster.environment()
        self.python = cluster.python or sys.executable

    @abstractmethod
    def max_nodes(self) -> int: ...

    @abstractmethod
    def command(self, job: Job) -> list[str]:
        """The command line. It is run with `environment(job)`."""

    def cores_per_node(self) -> int | None:
        return None

    def environment(self, job: Job) -> dict[str, str]:
        return {**self.site, **job.env}


def local_cores() -> int:
    """Physical cores that this process may use, which is what MPI counts as slots."""
    allowed = len(os.sched_getaffinity(0))
    return min(allowed, psutil.cpu_count(logical=False) or allowed)
