"""A launch command with a profile applied."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field

from autotune.libraries.nccl.rules import NEXT_VARIABLE
from autotune.profile.deployment import deploy, mismatches
from autotune.profile.launch import deepspeed
from autotune.profile.launch.command import forwarding, nodes_of, reassigning, settings_in
from autotune.profile.launch.guard import guarding
from autotune.profile.model import Profile
from autotune.profile.target import Environment


@dataclass(frozen=True, kw_only=True)
class Wrapped:
    command: list[str]
    env: dict[str, str] = field(default_factory=dict)
    """Variables to add to the command's environment."""
    mismatches: list[str] = field(default_factory=list)
    conflicts: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def wrap(
    profile: Profile, command: Sequence[str], environ: Environment, *, nodes: int | None = None
) -> Wrapped:
    site = {**environ, **settings_in(command)}
    site |= deepspeed.settings_in_file(command, site)
    nodes = nodes or nodes_of(command, site)
    deployment = deploy(profile, site, nodes=nodes, command=command)
    env = deployment.env | deepspeed.forwarding_file(command, deployment.env, site)
    words = forwarding(reassigning(command, env), list(env), site)
    ours = (v for k, v in deployment.env.items() if k not in (*profile.env, NEXT_VARIABLE))
    files = [value for value in ours if os.path.isabs(value) and os.path.isfile(value)]
    return Wrapped(
        command=words if nodes == 1 else guarding(words, files, site),
        env=env,
        mismatches=mismatches(profile, command, site),
        conflicts=deployment.conflicts,
        warnings=deployment.warnings,
    )
