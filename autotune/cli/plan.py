"""`autotune plan`: what `tune` would do with the same options."""

import inspect
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

from autotune.cli.options import spec_from
from autotune.cli.output import console, print_table
from autotune.cli.tune import tune
from autotune.core.errors import plural
from autotune.core.units import format_duration, format_size

if TYPE_CHECKING:
    from autotune.tuning.plan import Plan


def plan(**options: Any) -> None:
    """Print what fits the budget, what is dropped, and the commands. Nothing is run."""
    from autotune.launchers.cluster import load_cluster
    from autotune.tuning.plan import plan_for

    out = options["out"] or Path("runs", "TIME")
    _print(plan_for(spec_from(options), load_cluster(options["cluster"]), out))


# Typer reads the options from these.
plan.__signature__ = inspect.signature(tune)  # type: ignore[attr-defined]
plan.__annotations__ = tune.__annotations__


def _print(found: "Plan") -> None:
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


def describe(found: "Plan") -> list[str]:
    """What fits and what does not, in sentences."""
    searches = plural(found.schedule.search_rounds, "launch")
    confirmations = found.schedule.confirm_rounds
    lines = [f"At each scale: up to {searches} to search and {confirmations} to confirm."]
    if names := ", ".join(found.launch_knobs):
        if found.launch_knobs_need_s <= found.budget_s:
            lines.append(f"Launch knobs, where they matter on your transport: {names}.")
        else:
            need = format_duration(found.launch_knobs_need_s)
            lines.append(f"Dropped: launch knobs ({names}). They need a budget of about {need}.")
    if dropped := [str(scale.scale) for scale in found.scales if scale.is_dropped]:
        lines.append(f"Dropped: {'; '.join(dropped)}. Their launches alone would use the budget.")
    if found.too_dear:
        smallest = format_size(min(cell.bytes for cell in found.too_dear))
        lines.append(
            f"Likely out of reach: {plural(len(found.too_dear), 'cell')}, from {smallest} up."
        )
    if not any(line.startswith(("Dropped", "Likely")) for line in lines):
        lines.append("Nothing is dropped.")
    return lines + found.notes
