"""The formats that need no plugin: shell exports, `nccl.conf`, and MPI's rules files."""

import shlex
from collections.abc import Mapping

from autotune.libraries.nccl.site import FAMILIES, family_of
from autotune.libraries.nccl.variables import launch_knobs, mixing_warnings, uniform_settings
from autotune.profile.deployment import deploy
from autotune.profile.exporters.base import Export, Request
from autotune.profile.exporters.payload import payload_of

# NCCL cuts a longer value of a configuration file short.
_MAX_CONF_VALUE_BYTES = 1023
_UNLESS_SET = """\
# These give way to your own. A mix can {hazard}.
if [ -z "{values}" ] &&
    ! grep -qsE '^({names})=' \\
    "${{NCCL_CONF_FILE:-${{HOME-}}/.nccl.conf}}" /etc/nccl.conf; then
{exports}else
    echo "autotune: {subject} is already set for NCCL, and stays." >&2
fi
"""


def shell_exports(env: Mapping[str, str], indent: str = "") -> str:
    return "".join(f"{indent}export {name}={shlex.quote(value)}\n" for name, value in env.items())


def env(request: Request) -> Export:
    profile = request.profile
    if profile.backend == "nccl":
        knobs, unsafe = launch_knobs(profile)
        choices, left_out = uniform_settings(profile)
        text, warnings = _yielding_exports(knobs | choices), unsafe + left_out
    else:
        text = shell_exports(deploy(profile, {}, nodes=request.nodes).env)
        warnings = payload_of(request).warnings
    return Export(files={"profile.env": text.encode()}, warnings=warnings)


def _yielding_exports(env: Mapping[str, str]) -> str:
    text = shell_exports({name: value for name, value in env.items() if not family_of(name)})
    for family in FAMILIES:
        if ours := {name: env[name] for name in family.names if name in env}:
            text += _UNLESS_SET.format(
                hazard=family.hazard,
                values="".join(f"${{{name}-}}" for name in family.names),
                names="|".join(family.names),
                exports=shell_exports(ours, "    "),
                subject=family.subject,
            )
    return text


def nccl_conf(request: Request) -> Export:
    knobs, unsafe = launch_knobs(request.profile)
    choices, left_out = uniform_settings(request.profile)
    lines = [
        "# From an autotune profile. Append it to /etc/nccl.conf or ~/.nccl.conf on every node.",
        "# The environment and earlier lines win.",
    ]
    if "NCCL_ALGO" in knobs | choices:
        lines.append("# Remove NCCL_ALGO and NCCL_PROTO from here if a job sets either itself.")
    left_out += mixing_warnings(knobs | choices, safer="env")
    for name, value in (knobs | choices).items():
        if not name.startswith("NCCL_"):
            left_out.append(f"{name} is left out: only NCCL reads this file. Export it instead.")
        elif len(value.encode()) > _MAX_CONF_VALUE_BYTES:
            left_out.append(f"{name} is left out: NCCL would cut it short. Export it instead.")
        else:
            lines.append(f"{name}={value}")  # NCCL knows no quoting: the rest of a line is text.
    text = "\n".join(lines) + "\n"
    return Export(files={"nccl.conf": text.encode()}, warnings=unsafe + left_out)


def rules_files(request: Request) -> Export:
    payload = payload_of(request, even_if_empty=True)
    if payload.env:
        payload.warnings.append(
            f"a rules file cannot set {', '.join(payload.env)}. For those: --format env"
        )
    return Export(files=payload.files, warnings=payload.warnings)
