"""Check whether MPICH could be tuned here."""

from pathlib import Path

from autotune.backends.checks import Check, LibraryReport, loaded_mpi, probe, srun_checks
from autotune.core.errors import InputError
from autotune.launchers.base import Launcher
from autotune.launchers.mpiexec import Mpiexec, is_hydra
from autotune.libraries.mpich.installed import read_built_in
from autotune.libraries.mpich.rules import FILE_VARIABLES, spellings


def examine(launcher: Launcher) -> LibraryReport:
    mpi = probe(loaded_mpi, launcher)
    if mpi.get("name") != "MPICH":
        return LibraryReport([])
    checks = [Check("library", f"MPICH {mpi['version']}, {mpi['path']}")]
    try:
        read_built_in(Path(mpi["path"]))
    except InputError as error:
        checks.append(Check("built-in tree", "not found", str(error), blocks=True))
    for name in filter(launcher.site.get, spellings(*FILE_VARIABLES.values())):
        remedy = f"MPICH reads only one. To tune anew, unset {name}"
        checks.append(Check("site's rules", launcher.site[name], remedy, blocks=True))
    return LibraryReport(checks + (srun_checks(launcher) or [_mpiexec(launcher)]))


def _mpiexec(launcher: Launcher) -> Check:
    used = Mpiexec(launcher.cluster).mpiexec()
    if used and is_hydra(used):
        return Check("mpiexec", f"Hydra, {used}")
    remedy = 'Put MPICH\'s own first on PATH or name it as "mpiexec" in the cluster file.'
    found = f"{used} is not that library's" if used else "not found"
    return Check("mpiexec", found, remedy, blocks=True)
