"""`autotune diff`."""

import statistics
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from autotune.cli.options import JsonOption
from autotune.cli.output import print_table
from autotune.core.errors import plural
from autotune.core.json_output import print_json
from autotune.core.text import printable
from autotune.core.units import format_size, format_size_range, format_time_us
from autotune.health.diff.default_times import TimeChange, Trend
from autotune.health.diff.difference import RuleChange, difference


def diff(
    first: Annotated[Path, typer.Argument(metavar="A", help="The earlier run or profile.")],
    second: Annotated[Path, typer.Argument(metavar="B", help="The later one.")],
    as_json: JsonOption = False,
) -> None:
    """Compares the fingerprint, the default's time in each cell, the launch knobs, and the sizes
    that gained, lost or changed a rule. Two profiles are compared without times.

    The exit status is 1 if a default only fails in B and worked in A, or is slower by more than
    both 5% and what the spread between launches explains. That takes two launches of the cell in
    each run. To ask whether the rules still pay, use verify.
    """
    found = difference(first, second)
    if as_json:
        print_json(found.document())
        raise typer.Exit(int(found.has_regression))
    if not found.fingerprint:
        print("The fingerprint is the same.")
    for key, (before, after) in (found.fingerprint | found.env).items():
        print(printable(f"{key}: {before or 'not set'} -> {after or 'not set'}"))
    if found.rules is not None:
        _print_rules("Rules", [(c, (str(c.nodes), str(c.ranks))) for c in found.rules])
    if found.bridges:
        _print_rules("Bridges", [(change, scales.columns()) for change, scales in found.bridges])
    if found.times is not None:
        _print_times(found.times)
    for m in found.broken:
        print(printable(f"The default now fails for {m.cell} ({m.status}). {m.detail}"))
    if found.notes:
        print("", *found.notes, sep="\n")
    if found.has_regression:
        print("\nRegression: B is clearly worse than A.")
        raise typer.Exit(1)


def _print_rules(title: str, changes: Sequence[tuple[RuleChange, tuple[str, str]]]) -> None:
    """Each change comes with its nodes and ranks as text."""
    kinds = Counter(change.kind for change, _ in changes)
    counts = ", ".join(f"{count} {kind}" for kind, count in sorted(kinds.items()))
    print(f"\n{title}, by range of sizes: {counts or 'the same'}.")
    if changes:
        print_table(
            ("collective", "nodes", "ranks", "sizes", "A", "B", "change"),
            (
                (
                    *(c.collective, *scales),
                    format_size_range(c.min_bytes, c.max_bytes),
                    *(c.before.label(), c.after.label(), c.kind),
                )
                for c, scales in changes
            ),
            right=("nodes", "ranks"),
        )


def _print_times(changes: Sequence[TimeChange]) -> None:
    counts = Counter(c.trend for c in changes)
    if not (factors := [c.noise_factor for c in changes if c.noise_factor]):
        print(
            "\nDefault times: too little to tell. No cell has two launches in each run, so tune "
            "the same cells with a larger --budget."
        )
        return
    print(
        f"\nDefault times in {plural(len(changes), 'cell')}: {counts[Trend.SLOWER]} slower, "
        f"{counts[Trend.FASTER]} faster, {counts[Trend.WITHIN_NOISE]} within noise, "
        f"{counts[Trend.TOO_LITTLE]} with too few launches to tell.\n"
        f"In a typical cell, the spread of launches hides a change below "
        f"{statistics.median(factors):.2f}x."
    )
    if clear := [c for c in changes if c.trend in (Trend.SLOWER, Trend.FASTER)]:
        print_table(
            ("collective", "nodes", "ranks", "size", "A", "B", "B / A", "noise", "change"),
            (
                (
                    *(c.cell.collective, str(c.cell.nodes), str(c.cell.ranks)),
                    format_size(c.cell.bytes),
                    *map(format_time_us, (c.before_us, c.after_us)),
                    *(f"{c.ratio:.2f}x", f"{c.noise_factor:.2f}x", c.trend),
                )
                for c in sorted(clear, key=lambda change: -change.ratio)
            ),
            right=("nodes", "ranks", "size", "A", "B", "B / A", "noise"),
        )
