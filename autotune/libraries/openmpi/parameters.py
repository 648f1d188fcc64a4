"""Where Open MPI and UCX take their settings from, besides the environment."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

from autotune.profile.launch.command import find_open_mpi_launcher
from autotune.profile.launch.command_line import read_launch
from autotune.profile.parameter_files import ParameterFile, assignments, read_parameters
from autotune.profile.precedence import Environment, FileSetting, read_head

MCA = "OMPI_MCA_"
USE_RULES = f"{MCA}coll_tuned_use_dynamic_rules"
RULES_PATH = f"{MCA}coll_tuned_dynamic_rules_filename"
TRUE = ("1", "true", "t", "enabled", "yes", "y")
NOT_FORCED = ("", "ignore", "0")
_FORCING = re.compile(rf"{MCA}coll_tuned_\w+_algorithm")
_OVERRIDE = "openmpi-mca-params-override.conf"
_TUNE_OPTION = re.compile(
    r"""(?<!\S)--?(?:mca\s+(\w+)\s+|x\s+(\w+)\s*=\s*)("[^"\n]*"|'[^'\n]*'|\S+)"""
)


def _system_wide(name: str, *, beats_environment: bool = False) -> tuple[ParameterFile, ...]:
    """Asking ompi_info for the folder would add a tenth of a second to every `run`."""
    file = partial(ParameterFile, MCA, beats_environment=beats_environment)
    return (
        file(name, variable="OPAL_SYSCONFDIR"),
        file(f"etc/{name}", variable="OPAL_PREFIX"),
        file(f"../etc/{name}", program="ompi_info"),
        file(f"../../etc/openmpi/{name}", program="ompi_info"),  # Debian
    )


_OVERRIDES = _system_wide(_OVERRIDE, beats_environment=True)
_USUAL = (
    ParameterFile(MCA, ".openmpi/mca-params.conf", variable="HOME"),
    *_system_wide("openmpi-mca-params.conf"),
)
_UCX = (
    ParameterFile("", "ucx.conf"),
    ParameterFile("", "ucx.conf", variable="UCX_CONFIG_DIR"),
    ParameterFile("", "ucx.conf", variable="HOME"),
    ParameterFile("", "../etc/ucx/ucx.conf", program="ucx_info"),
    ParameterFile("", "/etc/ucx/ucx.conf"),
)
# All that an exported script reads. Only `in_files` follows --tune and mca_base_param_files.
FILES = (*_OVERRIDES, *_USUAL, *_UCX)


def in_files(command: Sequence[str], site: Environment) -> dict[str, FileSetting]:
    """What the files of the command's Open MPI set, each variable from the file that wins."""
    if launcher := find_open_mpi_launcher(command, site):
        folder = Path(launcher).resolve().parent
        site = {**site, "PATH": os.pathsep.join([str(folder), site.get("PATH", os.defpath)])}
    usual: Sequence[ParameterFile] = _USUAL
    if named := site.get(f"{MCA}mca_base_param_files") or site.get(f"{MCA}mca_param_files"):
        usual = [ParameterFile(MCA, path) for path in named.split(",")]
    return (
        read_parameters([*usual, *_UCX], site)
        | dict(_in_tune_files(command, site))
        | read_parameters(_OVERRIDES, site)
    )


def _in_tune_files(command: Sequence[str], site: Environment) -> Iterator[tuple[str, FileSetting]]:
    """Those of `--tune` also take options: `--mca name value` and `-x NAME=value`."""
    for path in tune_files(command, site):
        text = re.sub(r"(?m)^[ \t]*#.*", "", read_head(path, 2**20))
        for name, value in assignments(text):
            yield MCA + name, FileSetting(value, path)
        for parameter, variable, value in _TUNE_OPTION.findall(text):
            yield variable or MCA + parameter, FileSetting(value.strip("'\""), path)


def tune_files(command: Sequence[str], site: Environment) -> list[Path]:
    options = (o for program in read_launch(command).programs for o in program.options)
    lists = [value for o in options if o.name == "tune" for value in o.values]
    lists.append(site.get(f"{MCA}mca_base_envar_file_prefix", ""))
    return [Path(name) for names in lists for name in names.split(",") if name]


def beats_environment(setting: FileSetting, command: Sequence[str], site: Environment) -> bool:
    return setting.path.name == _OVERRIDE or setting.path in tune_files(command, site)


def is_true(value: str) -> bool:
    text = value.strip()
    return text in TRUE or (bool(re.fullmatch(r"[-+]?\d{1,18}", text)) and int(text) != 0)


def dormant(settings: Environment) -> list[str]:
    """The forced algorithms and the rules file that do nothing while dynamic rules are off."""
    if is_true(settings.get(USE_RULES, "")):
        return []
    return [
        name
        for name, value in settings.items()
        if (name == RULES_PATH and value) or (_FORCING.fullmatch(name) and value not in NOT_FORCED)
    ]


def parameters_in(env: Mapping[str, object]) -> dict[str, str]:
    """The MCA parameters among some variables, by Open MPI's own names."""
    return {name[len(MCA) :]: str(value) for name, value in env.items() if name.startswith(MCA)}
