"""`autotune plan`: what `tune` would do with the same options."""

import inspect
import shlex
from pathlib import Path
from typing import Any

from autotune.cli.options import spec_from
from autotune.cli.output import console, print_table
from autotune.cli.tune import tune
from autotune.core.units import format_duration
from autotune.launchers.cluster import load_cluster
from autotune.tuning.plan import Plan, describe, plan_for


def plan(**options: Any) -> None:

    out = options["out"] or Path("runs", "TIME")
    _print(plan_for(spec_from(options), load_cluster(options["cluster"]), out))


# Typer reads the options from these.
plan.__signature__ = inspect.signature(tune)  # type: ignore[attr-defined]
plan.__annotations__ = tune.__annotations__


def _print(found: Plan) -> None:

    say = console().print
    say(f"Plan for {found.backend} within {format_duration(found.budget_s)}. Times are guesses.\n")
    print_table(
        ("scale", "cells", "candidates", "full sweep", "one launch", ""),
        (
            (
                str(s.scale),
                f"{s.cells:,}",
                f"{s.candidates:,}",
                format_duration(s.sweep_s),
                format_duration(s.launch_s),
                "dropped" if s.is_dropped else "",
            )
            for s in found.scales
        ),
        right=("cells", "candidates", "full sweep", "one launch"),
    )
    say()
    for line in describe(found):
        say(line)
    if commands := [
        scale.command for scale in found.scales if scale.command and not scale.is_dropped
    ]:
        print("\nEach launch is one of these, with a plan file of its own:")
        print(*(f"  {shlex.join(command)}" for command in commands), sep="\n")
