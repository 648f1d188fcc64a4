"""The launchers, by the name that a cluster file gives."""

from autotune.launchers.base import Launcher
from autotune.launchers.cluster import Cluster
from autotune.launchers.local import Local
from autotune.launchers.mpiexec import Mpiexec
from autotune.launchers.srun import Srun
from autotune.launchers.torchrun import Torchrun

LAUNCHERS: dict[str, type[Launcher]] = {
    "local": Local,
    "mpiexec": Mpiexec,
    "torchrun": Torchrun,
    "srun": Srun,
}


def launcher_for(cluster: Cluster) -> Launcher:
    return LAUNCHERS[cluster.launcher](cluster)
