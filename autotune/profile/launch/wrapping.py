"""Apply a profile to a launch command."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from autotune.profile.deployment import Deployment, deploy, mismatches
from autotune.profile.launch.command_line import read_launch
from autotune.profile.launch.delivery import deliver, site_of
from autotune.profile.launch.guard import guarding
from autotune.profile.launch.reach import hang_risks, hidden_launchers
from autotune.profile.launch.scale import nodes_of, ranks_of, tasks_of
from autotune.profile.model import Profile, Rule
from autotune.profile.precedence import Environment
from autotune.profile.target import target_for


@dataclass
class Wrapped(Deployment):
    command: list[str] = field(default_factory=list)
    mismatches: list[str] = field(default_factory=list)
    unreached: list[str] = field(default_factory=list)
    """Why the profile may not get to every rank. They are among the `warnings` too."""
    unchecked: list[str] = field(default_factory=list)
    """What could not be compared with the fingerprint."""


def wrap(
    profile: Profile,
    command: Sequence[str],
    environ: Environment,
    *,
    nodes: int | None = None,
    files_of: Callable[[Sequence[Rule]], dict[str, bytes]] | None = None,
) -> Wrapped:
    site, launch = site_of(command, environ), read_launch(command)
    target = target_for(profile.backend)
    nodes = nodes or nodes_of(command, site)
    ranks, tasks = ranks_of(command, site), tasks_of(command, site)
    # Outside MPI, a node's only task may be a script that starts the ranks.
    if not ranks and tasks and not (target.sees_nodes and tasks <= (nodes or tasks)):
        ranks = None if launch.layer("torchrun", "accelerate") else tasks
    deployment = deploy(
        profile, site, nodes=nodes, ranks=ranks, command=command, files_of=files_of
    )
    audit = deployment.env.get(target.audit_variable or "")
    written = [audit] if audit else []
    sent = deliver(command, deployment.env, site, deployment.paths, written, nodes)
    unreached = sent.unreached + hidden_launchers(
        command, deployment.env, site, deployment.paths, nodes
    )
    is_in_image = any(layer.is_container for layer in launch.layers)
    # One node cannot disagree with itself, but srun may start it on another kind of machine.
    is_elsewhere = nodes != 1 or bool(launch.layer("ray job"))
    files = deployment.paths if is_elsewhere or is_in_image else []
    words = sent.words
    if nodes != 1 or launch.launcher == "srun":
        # A container, or a value in the command, would undo what the check sets on a node.
        is_fixed = is_in_image or any(path in word for path in deployment.paths for word in words)
        elsewhere = {} if is_fixed else deployment.elsewhere
        words = guarding(words, files, site, deployment.architecture, elsewhere)
    if deployment.env and is_elsewhere and not unreached:
        unguarded = files if words == sent.words else []
        deployment.notes += hang_risks(command, site, nodes, unguarded)
    deployment.env = sent.env
    deployment.warnings += unreached
    return Wrapped(
        **vars(deployment),
        command=words,
        mismatches=mismatches(profile, command, site),
        unreached=unreached,
        unchecked=_version_in_image(profile) if is_in_image else [],
    )


def _version_in_image(profile: Profile) -> list[str]:
    if not (library := profile.fingerprint.get("library")):
        return []
    return [
        f"--strict cannot see whether the image has {library}, which the profile was tuned with. "
        "To check that, put `autotune run --strict` inside, in front of the program."
    ]
