"""What `autotune run --dry-run` prints."""

from __future__ import annotations

import os
import shlex

from autotune.core.json_output import print_json
from autotune.profile.launch.wrapping import Wrapped


def print_changes(profile: str, wrapped: Wrapped, as_json: bool) -> None:
    replaced = {
        name: os.environ[name]
        for name, value in wrapped.env.items()
        if os.environ.get(name, value) != value
    }
    if as_json:
        print_json(
            {
                "profile": str(profile) if wrapped.fit.summary else None,
                "headline": wrapped.fit.summary or None,
                "command": wrapped.command,
                "env": wrapped.env,
                "replaced": replaced,
                "conflicts": wrapped.conflicts,
                "warnings": [*wrapped.fit.warnings, *wrapped.mismatches, *wrapped.warnings],
                "notes": wrapped.notes,
            }
        )
        return
    for name, value in wrapped.env.items():
        was = f" (was {replaced[name]})" if name in replaced else ""
        print(f"set       {name}={shlex.quote(value)}{was}")
    for conflict in wrapped.conflicts:
        print(f"conflict  {conflict}")
    print(f"run       {shlex.join(wrapped.command)}")
