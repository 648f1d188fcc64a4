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
from autotune.report.terminal import COLUMNS, FIGURE_COLUMNS, scale_rows
from autotune.tuning.plan import describe, plan_for


def plan(**options: Any) -> None:
    out = options["out"] or Path("runs", "TIME")
    found = plan_for(spec_from(options), load_cluster(options["cluster"]), out)
    say = console().print
    say(f"Plan for {found.backend} within {format_duration(found.budget_s)}. Times are guesses.\n")
    print_table(COLUMNS, scale_rows(found), right=FIGURE_COLUMNS)
    say("", *describe(found), sep="\n")
    if commands := [s.command for s in found.scales if s.command and not s.is_dropped]:
        print("\nEach launch is one of these, with a plan file of its own:")
        print(*(f"  {shlex.join(command)}" for command in commands), sep="\n")


# Typer reads the options from these.
plan.__signature__ = inspect.signature(tune)  # type: ignore[attr-defined]
plan.__annotations__ = tune.__annotations__
