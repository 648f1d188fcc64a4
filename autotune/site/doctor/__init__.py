"""What a job started here would load, which settings it would get, and what is missing."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from autotune.launchers.cluster import Cluster
from autotune.launchers.registry import launcher_for
from autotune.site.doctor import checks
from autotune.site.doctor.checks import Check
from autotune.site.doctor.settings import SiteSetting, site_settings


@dataclass(frozen=True, kw_only=True)
class Examination:
    python: str
    checks: dict[str, list[Check]]
    """By backend."""
    settings: list[SiteSetting]

    def usable(self) -> list[str]:
        return [name for name, found in self.checks.items() if not any(c.blocks for c in found)]


def examine(cluster: Cluster) -> Examination:
    """Look at this machine, in the cluster file's environment. No rank is started."""
    launcher = launcher_for(cluster)
    with ThreadPoolExecutor() as pool:
        gpus = pool.submit(checks.gpu_names, launcher.site)
        nccl, mpi, ucx = pool.map(checks.probe, ("nccl", "mpi", "ucx"), [launcher] * 3)
    settings = site_settings(launcher.site, Path(mpi["path"]) if mpi.get("path") else None)
    return Examination(
        python=launcher.python,
        checks={"nccl": checks.nccl_checks(launcher, nccl, gpus.result())}
        | (
            {"mpich": checks.mpich_checks(launcher, mpi)}
            if mpi.get("name") == "MPICH"
            else {"openmpi": checks.open_mpi_checks(launcher, mpi, ucx, settings)}
        ),
        settings=settings,
    )
