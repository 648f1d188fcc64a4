"""A first spec and cluster file, from what this machine shows."""

import getpass
import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress

from autotune.core.library import traits_of
from autotune.core.programs import ask
from autotune.launchers.cluster import Cluster
from autotune.site.doctor import examine
from autotune.site.starter.draft import Draft

_GPUS = re.compile(r"(?:^|,)gpu(?::[^:,]+)*?:(\d+)(?=,|$)")


def detect() -> Draft:
    """Draft both files. To keep secrets out, only module and account names are copied."""
    draft, site = Draft(spec={"budget": "10m"}, cluster={"launcher": "local"}), os.environ
    _add_slurm(draft, site)
    if loaded := [name for name in site.get("LOADEDMODULES", "").split(":") if name]:
        draft.cluster["modules"] = [f"module load {shlex.quote(name)}" for name in loaded]
    is_slurm = draft.cluster["launcher"] == "slurm"
    usable = examine(Cluster(launcher="srun" if is_slurm else "local")).usable()
    if is_slurm and "gpus_per_node" not in draft.cluster:
        usable = [name for name in usable if not traits_of(name).on_gpus]
    if usable:
        draft.spec["backend"] = usable[0]
    else:
        draft.note("No usable library was found here. `autotune doctor` says what is missing.")
    return draft


def _add_slurm(draft: Draft, site: Mapping[str, str]) -> None:
    if not shutil.which("sinfo"):
        return
    rows = [line.split("|") for line in _lines(["sinfo", "-h", "-o", "%P|%G|%D"])]
    gpus: dict[str, int] = {}
    nodes: dict[str, int] = {}
    default = None
    for marked, resources, count in (row for row in rows if len(row) == 3 and row[2].isdecimal()):
        name = marked.removesuffix("*")
        default = name if marked != name else default
        # What follows in brackets is the GPUs' sockets, as in gpu:h100:8(S:0-1).
        found = sum(map(int, _GPUS.findall(re.sub(r"\(.*?\)", "", resources))))
        gpus[name] = min(gpus.get(name, found), found)
        nodes[name] = nodes.get(name, 0) + int(count)
    if not gpus:
        draft.note("Slurm is installed, but sinfo lists no partition, so ranks run locally.")
        return
    asked = site.get("SLURM_JOB_PARTITION") or site.get("SBATCH_PARTITION") or ""
    chosen = asked if asked in gpus else max(gpus, key=lambda p: (gpus[p] > 0, p == default))
    draft.cluster |= {"launcher": "slurm", "partition": chosen}
    draft.spec["nodes"] = [min(nodes[chosen], 2) or 1]
    if gpus[chosen]:
        draft.cluster["gpus_per_node"] = gpus[chosen]
    else:
        draft.note("Set ranks_per_node in cluster.yaml to what your jobs use.")
    if others := [name for name in gpus if name != chosen]:
        draft.note(f"Chose the partition {chosen}. The others are: {', '.join(others)}.")
    if account := _account(site):
        draft.cluster["account"] = account


def _account(site: Mapping[str, str]) -> str:
    for name in ("SLURM_JOB_ACCOUNT", "SBATCH_ACCOUNT", "SLURM_ACCOUNT"):
        if site.get(name):
            return site[name]
    with suppress(KeyError, OSError):  # A container may have no name for its user.
        user = f"name={getpass.getuser()}"
        return "".join(
            _lines(["sacctmgr", "-nP", "show", "user", user, "format=DefaultAccount"])[:1]
        )
    return ""


def _lines(command: Sequence[str]) -> list[str]:
    answer = ask(command, limit_s=10)
    return [] if answer.failure else [line.strip() for line in answer.stdout.splitlines()]
