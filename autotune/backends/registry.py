"""The backends, and the choice of one when the user names none."""

import importlib.util
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from autotune.backends.base import Backend, Demand
from autotune.backends.live import LiveBackend
from autotune.backends.replay import Replay
from autotune.core.cell import Scale
from autotune.core.errors import InputError
from autotune.core.spec import NCCL_ONLY, Spec
from autotune.launchers.base import Launcher
from autotune.launchers.cluster import Cluster
from autotune.launchers.registry import launcher_for
from autotune.launchers.torchrun import Torchrun
from autotune.libraries.mpich.backend import Mpich
from autotune.libraries.nccl.backend import Nccl, visible_gpus
from autotune.libraries.openmpi.backend import OpenMpi

BACKENDS: dict[str, type[LiveBackend]] = {"openmpi": OpenMpi, "nccl": Nccl, "mpich": Mpich}
_VENDOR = """
import mpi4py
mpi4py.rc.initialize = False
from mpi4py import MPI
print(MPI.get_vendor())
"""


def backend_for(
    spec: Spec,
    cluster: Cluster,
    work: Path,
    *,
    demands: Sequence[Demand] | None = None,
    jobs: Mapping[Scale, Scale] | None = None,
) -> Backend:
    """Choose and lay out the backend. `work` is a folder for the files that ranks must read.

    `demands` take the place of the spec's sizes and scales. `jobs` maps a group's scale to that
    of the job in which it is measured beside its siblings.
    """
    if spec.replay:
        return Replay(spec, spec.replay, demands)
    launcher = launcher_for(cluster)
    name = spec.backend or _usable_backend(spec, launcher)
    if name != "nccl" and (keys := _nccl_options(spec)):
        raise InputError(f"--{keys[0].replace('_', '-')} is for NCCL. Leave it out for {name}.")
    backend = BACKENDS[name](spec, launcher, work)
    if demands is not None:
        backend.adopt(demands)
    backend.run_within(jobs or {})
    return backend


def _nccl_options(spec: Spec) -> list[str]:
    return [key for key in NCCL_ONLY if getattr(spec, key) != Spec.model_fields[key].default]


def _usable_backend(spec: Spec, launcher: Launcher) -> str:
    has_torch = launcher.cluster.python or importlib.util.find_spec("torch")
    if _nccl_options(spec) or isinstance(launcher, Torchrun) or launcher.cluster.gpus_per_node:
        return "nccl"
    if has_torch and visible_gpus(launcher.site) >= 2:
        return "nccl"
    return "mpich" if _loads_mpich(launcher) else "openmpi"


def _loads_mpich(launcher: Launcher) -> bool:
    try:
        vendor = subprocess.run(
            [launcher.python, "-c", _VENDOR],
            env=launcher.site,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=30,
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return False  # That Python may exist only on the nodes.
    return b"'MPICH'" in vendor
