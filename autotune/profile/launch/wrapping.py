"""Apply a profile to a launch command."""

from collections.abc import Sequence
from dataclasses import dataclass

from autotune.profile.deployment import Deployment, deploy, mismatches
from autotune.profile.launch import deepspeed
from autotune.profile.launch.command import forwarding, nodes_of, reassigning, settings_in
from autotune.profile.launch.guard import guarding
from autotune.profile.model import Profile
from autotune.profile.precedence import Environment


@dataclass(kw_only=True)
class Wrapped(Deployment):
    command: list[str]
    mismatches: list[str]


def wrap(
    profile: Profile, command: Sequence[str], environ: Environment, *, nodes: int | None = None
) -> Wrapped:
    site = {**environ, **settings_in(command)}
    site |= deepspeed.settings_in_file(command, site)
    nodes = nodes or nodes_of(command, site)
    deployment = deploy(profile, site, nodes=nodes, command=command)
    deployment.env |= deepspeed.forwarding_file(command, deployment.env, site)
    words = forwarding(reassigning(command, deployment.env), list(deployment.env), site)
    return Wrapped(
        **vars(deployment),
        command=words if nodes == 1 else guarding(words, deployment.paths, site),
        mismatches=mismatches(profile, command, site),
    )
