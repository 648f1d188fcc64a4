"""A profile as the text that other tools read."""

import shlex
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from autotune.core.errors import InputError
from autotune.profile.deployment import deploy, rules_for
from autotune.profile.model import Profile
from autotune.profile.openmpi import rules_file


@dataclass(frozen=True, kw_only=True)
class Exporter:
    backends: tuple[str, ...]
    render: Callable[[Profile, int | None], str]
    """Takes the profile, and the job's node count where the user gave it."""


def shell_exports(env: Mapping[str, str]) -> str:
    return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in env.items())


def _env(profile: Profile, nodes: int | None) -> str:
    return shell_exports(deploy(profile, {}, nodes=nodes).env)


def _ompi_rules(profile: Profile, nodes: int | None) -> str:
    return rules_file(rules_for(profile, nodes))


EXPORTERS = {
    "env": Exporter(backends=("openmpi",), render=_env),
    "ompi-rules": Exporter(backends=("openmpi",), render=_ompi_rules),
}


def export(profile: Profile, format_name: str, nodes: int | None = None) -> str:
    exporter = EXPORTERS[format_name]
    if profile.backend not in exporter.backends:
        fitting = [name for name, other in EXPORTERS.items() if profile.backend in other.backends]
        remedy = f"Use one of: {', '.join(fitting)}." if fitting else "Read it with: autotune show"
        raise InputError(
            f'format "{format_name}" does not fit backend "{profile.backend}". {remedy}'
        )
    return exporter.render(profile, nodes)
