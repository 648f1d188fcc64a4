"""What an exported module sets as it is loaded, decided by the code behind `run`."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from autotune.core.files import own_bundle
from autotune.profile.architecture import wrong_architecture
from autotune.profile.bundles import RUNTIME_FILE
from autotune.profile.catalog import is_catalog
from autotune.profile.choice import Chooser
from autotune.profile.deployment import deploy, mismatches
from autotune.profile.document import load_profile
from autotune.profile.job_facts import JobFacts
from autotune.profile.launch.scale import nodes_of
from autotune.profile.model import Profile
from autotune.profile.ownership import why_replaceable
from autotune.profile.precedence import Environment, is_disabled
from autotune.profile.store import CACHE_VARIABLE
from autotune.profile.target import LOADER_PATH, target_of

_ANY_JOB = ("mpiexec",)
"""The job's command is yet to come. It may start other nodes, with the MPI on the PATH."""


def print_changes(source: str, cache: str, default_nodes: str, *locating: str) -> None:
    """Print an action, a name and a value for each change, all separated by NUL."""
    before = dict(os.environ)
    if is_disabled(before):
        return
    if cache:
        os.environ[CACHE_VARIABLE] = before.get(CACHE_VARIABLE) or cache
    site, said = dict(before), list[str]()
    if (own := own_bundle()) and (why := why_replaceable(own / RUNTIME_FILE)):
        said.append(f"warning: {why}, so this module could be made to run other code as you.")
    nodes = nodes_of([], site) or int(default_nodes or 0) or None
    for profile in _profiles(Path(source), site, nodes, said):
        if not target_of(profile).locating():  # The library's own module may come later.
            os.environ.update(word.partition("=")[::2] for word in locating)
        said += _apply(profile, site, nodes)
    changes = [*(("say", "", line) for line in said), *_changes(before, site)]
    sys.stdout.buffer.write(os.fsencode("\0".join(word for each in changes for word in each)))


def _profiles(
    source: Path, site: Environment, nodes: int | None, said: list[str]
) -> list[Profile]:
    """From a folder, one for torch's collectives and one for MPI's: the job may use either."""
    if not is_catalog(source):
        return [load_profile(source)]
    job = JobFacts([], site, nodes)
    if nodes is None and _is_login_node(site):
        job = JobFacts(["srun"], site, nodes)
    chooser = Chooser(source, job)
    kinds = [listed for uses_torch in (True, False) if (listed := chooser.of_kind(uses_torch))]
    picks = [chooser.pick_among(listed) for listed in kinds or [[]]]
    said += [f"warning: {warning}" for warning in chooser.warnings]
    chosen = [pick.profile for pick in picks if pick.profile]
    for pick in picks:
        said.append(f"{'note' if chosen else 'warning'}: {pick.why}")
        said += [f"warning: {mismatch}" for mismatch in pick.mismatches]
    return chosen


def _apply(profile: Profile, site: dict[str, str], nodes: int | None) -> list[str]:
    """Change `site`, and give what there is to say."""
    target, warnings = target_of(profile), mismatches(profile, _ANY_JOB, site)
    # The export has said why these are left out.
    unsafe = target.unsafe_variables(profile) | target.corrupting_variables(profile, profile.env)
    knobs = {name: value for name, value in profile.env.items() if name not in unsafe}
    deployment = deploy(replace(profile, env=knobs), site, nodes=nodes, command=_ANY_JOB)
    warnings += deployment.fit.warnings + deployment.conflicts + deployment.warnings
    if deployment.rules and nodes is None and not target.sees_nodes and _is_login_node(site):
        warnings.append(
            "loaded outside a job, so its rules apply whatever the node count. "
            "Load the module in the job's script instead."
        )
    # Only a warning: a module is often loaded on a login node, for jobs on other nodes.
    if (built := deployment.architecture) and built != os.uname().machine:
        warnings.append(wrong_architecture(built, "this node", os.uname().machine))
    passed_on = target.passed_on({name: knobs[name] for name in knobs if name in deployment.env})
    for name in passed_on.keys() & site.keys():
        if passed_on.pop(name) != site[name]:
            warnings.append(f"{name} is already set and stays, so other hosts may lack a knob.")
    site.update(deployment.env | passed_on)
    return [f"warning: {w}" for w in warnings] + [f"note: {note}" for note in deployment.notes]


def _is_login_node(site: Environment) -> bool:
    return "SLURM_JOB_ID" not in site and bool(shutil.which("sbatch", path=site.get("PATH")))


def _changes(before: Environment, after: Environment) -> Iterator[tuple[str, str, str]]:
    for name, value in after.items():
        if before.get(name) == value:
            continue
        if name == LOADER_PATH:
            own = before.get(name, "").split(":")
            added = ":".join(entry for entry in value.split(":") if entry not in own)
            yield from [("prepend", name, added)] if added else []
        else:
            yield "replace" if before.get(name) else "set", name, value
