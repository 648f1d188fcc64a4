"""The backends, and the choice of one when the user names none."""

import importlib.util
from pathlib import Path

from autotune.backends.base import Backend
from autotune.backends.live import LiveBackend
from autotune.backends.nccl import Nccl, visible_gpus
from autotune.backends.openmpi import OpenMpi
from autotune.backends.replay import Replay
from autotune.core.errors import InputError
from autotune.core.spec import NCCL_ONLY, Spec
from autotune.launchers.base import Launcher
from autotune.launchers.cluster import Cluster
from autotune.launchers.registry import launcher_for
from autotune.launchers.torchrun import Torchrun

BACKENDS: dict[str, type[LiveBackend]] = {"openmpi": OpenMpi, "nccl": Nccl}


def backend_for(spec: Spec, cluster: Cluster, work: Path) -> Backend:
    """`work` is a folder for the files that ranks must read."""
    if spec.replay:
        return Replay(spec, spec.replay)
    launcher = launcher_for(cluster)
    name = spec.backend or _usable_backend(spec, launcher)
    if name != "nccl" and (keys := _nccl_options(spec)):
        raise InputError(f"--{keys[0].replace('_', '-')} is for NCCL. Leave it out for {name}.")
    return BACKENDS[name](spec, launcher, work)


def _nccl_options(spec: Spec) -> list[str]:
    return [key for key in NCCL_ONLY if getattr(spec, key) != Spec.model_fields[key].default]


def _usable_backend(spec: Spec, launcher: Launcher) -> str:
    has_torch = launcher.cluster.python or importlib.util.find_spec("torch")
    if _nccl_options(spec) or isinstance(launcher, Torchrun):
        return "nccl"
    return "nccl" if has_torch and visible_gpus(launcher.site) >= 2 else "openmpi"
