"""The formats that need no plugin: shell exports, `nccl.conf`, and MPI's rules files."""

import shlex
from collections.abc import Mapping

from autotune.profile.deployment import deploy
from autotune.profile.exporters.base import Export, Request
from autotune.profile.exporters.payload import payload_of
from autotune.profile.nccl_variables import CHOICES, launch_knobs, uniform_settings

# NCCL cuts a longer value of a configuration file short.
_MAX_CONF_VALUE_BYTES = 1023
_UNLESS_CHOSEN = """\
# Your own choice of algorithm or protocol stays whole. It may be there for safety, and from
# NCCL 2.31 a mix of yours and these would fail other collectives.
if [ -z "${{NCCL_ALGO-}}${{NCCL_PROTO-}}" ] && ! grep -qsE '^NCCL_(ALGO|PROTO)=' \\
    "${{NCCL_CONF_FILE:-${{HOME-}}/.nccl.conf}}" /etc/nccl.conf; then
{exports}else
    echo "autotune: an algorithm or protocol is already set for NCCL, and stays." >&2
fi
"""


def shell_exports(env: Mapping[str, str], indent: str = "") -> str:
    return "".join(f"{indent}export {name}={shlex.quote(value)}\n" for name, value in env.items())


def env(request: Request) -> Export:
    profile = request.profile
    if profile.backend == "nccl":
        knobs, unsafe = launch_knobs(profile)
        choices, left_out = uniform_settings(profile)
        choices |= {name: knobs.pop(name) for name in CHOICES.values() if name in knobs}
        text, warnings = shell_exports(knobs), unsafe + left_out
        if choices:
            text += _UNLESS_CHOSEN.format(exports=shell_exports(choices, "    "))
    else:
        text = shell_exports(deploy(profile, {}, nodes=request.nodes).env)
        warnings = payload_of(request).warnings
    return Export(files={"profile.env": text.encode()}, warnings=warnings)


def nccl_conf(request: Request) -> Export:
    knobs, unsafe = launch_knobs(request.profile)
    choices, left_out = uniform_settings(request.profile)
    lines = [
        "# From an autotune profile. Append it to /etc/nccl.conf or ~/.nccl.conf on every node.",
        "# The environment and earlier lines win.",
    ]
    if "NCCL_ALGO" in knobs | choices:
        lines.append("# Remove NCCL_ALGO and NCCL_PROTO from here if a job sets either itself.")
        left_out.append(
            "a file cannot step aside: a job that sets just one of NCCL_ALGO and NCCL_PROTO gets "
            "the other from here, and from 2.31 NCCL may then fail its calls. "
            "Safer: --format env"
        )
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
