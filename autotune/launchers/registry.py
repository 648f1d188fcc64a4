"""The launchers, by the name that a cluster file gives."""

from autotune.launchers.base import Launcher
from autotune.launchers.cluster import Cluster
from autotune.launchers.mpiexec import Mpiexec

LAUNCHERS: dict[str, type[Launcher]] = {"local": Mpiexec, "mpiexec": Mpiexec}


def launcher_for(cluster: Cluster) -> Launcher:
    return LAUNCHERS[cluster.launcher](cluster)
