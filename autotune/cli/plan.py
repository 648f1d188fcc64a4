"""`autotune plan`: what `tune` would do with the same options."""

import inspect
import shlex
from pathlib import Path
from typing import Any

from autotune.cli.options import spec_from
from autotune.cli.output import console, print_table
from autotune.cli.tune import tune
from autotune.core.json_output import print_json
from autotune.launchers.cluster import load_cluster
from autotune.report.terminal import COLUMNS, FIGURE_COLUMNS, scale_rows
from autotune.tuning.plan import describe, plan_for


def plan(**options: Any) -> None:
    """This takes the options of tune, and refuses an --out that tune would refuse.

    It prints the cost in wall time and node-hours, about how many launch knobs get a turn, and the
    launch commands. It starts no rank, so its times are guesses. Adjust the scales and the budget
    until it drops nothing that you need.
    """
    out = options["out"] or Path("runs", "TIME")
    spec, cluster = spec_from(options), load_cluster(options["cluster"])
    found = plan_for(spec, cluster, out, lists_all=options["as_json"])
    if options["as_json"]:
        print_json(found.document())
        return
    say = console().print
    say(f"Plan {found.title()}\n")
    print_table(COLUMNS, scale_rows(found), right=FIGURE_COLUMNS)
    say("", *describe(found), sep="\n")
    if commands := found.commands():
        print("\nLaunches are like this, each with its own nodes and plan file:")
        print(*(f"  {shlex.join(command)}" for command in commands), sep="\n")


# Typer reads the options from these.
plan.__signature__ = inspect.signature(tune)  # type: ignore[attr-defined]
plan.__annotations__ = tune.__annotations__
