"""The backends, and the choice of one when the user names none."""

from pathlib import Path

from autotune.backends.base import Backend
from autotune.backends.live import LiveBackend
from autotune.backends.openmpi import OpenMpi
from autotune.backends.replay import Replay
from autotune.core.spec import Spec
from autotune.launchers.cluster import Cluster
from autotune.launchers.registry import launcher_for

BACKENDS: dict[str, type[LiveBackend]] = {"openmpi": OpenMpi}


def backend_for(spec: Spec, cluster: Cluster, work: Path) -> Backend:
    """`work` is a folder for the files that ranks must read."""
    if spec.replay:
        return Replay(spec, spec.replay)
    return BACKENDS[spec.backend or "openmpi"](spec, launcher_for(cluster), work)
