"""Notice a launcher of another MPI, whose ranks would ignore a profile's variables."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from autotune.core.library import LIBRARIES, KnownMpiexec, traits_of
from autotune.profile.answers import answerable
from autotune.profile.launch.command_line import read_launch
from autotune.profile.model import Profile
from autotune.profile.precedence import Environment


def known_mpiexec(program: str) -> KnownMpiexec | None:
    real = Path(program).resolve()
    known = (launcher for name in LIBRARIES for launcher in traits_of(name).launchers)
    return next((launcher for launcher in known if launcher.is_at(real)), None)


def launcher_warnings(profile: Profile, command: Sequence[str], site: Environment) -> list[str]:
    mpi = _mpi_of(profile)
    programs = _launchers(command, site) if mpi else []
    found = [(program, known) for program in programs if (known := known_mpiexec(program))]
    if not found or any(mpi.startswith(known.starts) for _, known in found):
        return []
    program, known = found[0]
    return [
        f"the profile is for {_title(profile)}, but {program} belongs to {known.title}. "
        "Load the MPI that it was tuned on, or tune this one."
    ]


def unknown_launcher_warnings(
    profile: Profile, command: Sequence[str], site: Environment
) -> list[str]:
    """It may be a site's script around the right MPI, so this is no mismatch."""
    if not _mpi_of(profile) or read_launch(command).launcher != "mpiexec":
        return []
    doubts = [
        f"the profile is for {_title(profile)}, and nothing beside {program} shows whose "
        "launcher it is. Another MPI would ignore the profile."
        for program in _launchers(command, site)
        if not known_mpiexec(program)
    ]
    return answerable("mpiexec", doubts, "If it is the right one")


def _mpi_of(profile: Profile) -> str:
    traits = traits_of(profile.backend)
    return traits.mpi if traits.takes_rules else profile.fingerprint.get("library", "")


def _title(profile: Profile) -> str:
    return profile.fingerprint.get("library") or traits_of(profile.backend).title


def _launchers(command: Sequence[str], site: Environment) -> list[str]:
    """The command's `mpiexec`. Under srun, those on the path tell which MPI is loaded."""
    launch, path = read_launch(command), site.get("PATH", os.defpath)
    if launch.launcher == "mpiexec":
        found = [shutil.which(command[launch.programs[0].start - 1], path=path)]
    elif launch.launcher == "srun":
        found = [shutil.which("mpiexec", path=folder) for folder in path.split(os.pathsep)]
    else:
        found = []
    return list(filter(None, found))
