"""Phase timings in words and in the terminal."""

from collections.abc import Sequence
from itertools import accumulate, groupby, pairwise

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from autotune.algorithms.phases import PARTS, Breakdown
from autotune.core.units import format_size, format_time_us

COLOURS = dict(zip(PARTS, ("#0072b2", "#e69f00", "#009e73"), strict=True))
_SHADES = dict(zip(PARTS, "█▒░", strict=True))
_BAR_WIDTH = 14


def series_of(breakdowns: Sequence[Breakdown]) -> list[list[Breakdown]]:
    """One list for each collective, scale and algorithm, by size."""
    ordered = sorted(breakdowns, key=lambda b: (b.cell.series, b.algorithm, b.cell.bytes))
    return [list(group) for _, group in groupby(ordered, lambda b: (b.cell.series, b.algorithm))]


def title_of(series: Sequence[Breakdown]) -> str:
    return f"{series[0].cell.collective} by {series[0].algorithm}, {series[0].cell.scale}"


def overhead_note(series: Sequence[Breakdown]) -> str:
    overhead = f"Python adds about {format_time_us(series[0].overhead_us)} to the reference"
    blurred = [b.cell.bytes for b in series if not b.is_comparable]
    twin = next((b.library_algorithm for b in reversed(series) if b.library_algorithm), None)
    library = f'The library\'s is "{twin}".' if twin else "The library has no such algorithm here."
    if blurred:
        overhead += f", so comparing it is meaningless up to {format_size(max(blurred))}"
    return f"{overhead}. {library}"


def shares(breakdown: Breakdown) -> dict[str, float]:
    total_us = sum(breakdown.parts_us.values()) or 1.0
    return {part: breakdown.parts_us[part] / total_us for part in PARTS}


def print_phases(
    breakdowns: Sequence[Breakdown], console: Console, *, regions: bool = False
) -> None:
    for series in series_of(breakdowns):
        console.print(Text(title_of(series), style="bold"))
        console.print(_split_table(series))
        console.print()
        console.print(_comparison_table(series))
        console.print(Text(overhead_note(series)), end="\n\n")
        if regions:
            _print_regions(series[-1], console)
    legend = (Text.assemble((_SHADES[part] * 2, COLOURS[part]), f" {part}") for part in PARTS)
    console.print(Text("   ").join(legend))
    console.print("sum: the three parts together, as a share of the untagged time")


def _table(*numbers: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for name in numbers:
        table.add_column(name, justify="right", no_wrap=True)
    table.add_column(no_wrap=True)
    return table


def _split_table(series: Sequence[Breakdown]) -> Table:
    table = _table("size", *PARTS, "sum")
    for breakdown in series:
        ends = (round(_BAR_WIDTH * x) for x in accumulate(shares(breakdown).values(), initial=0.0))
        widths = zip(PARTS, (end - start for start, end in pairwise(ends)), strict=True)
        table.add_row(
            format_size(breakdown.cell.bytes),
            *(_time(breakdown.parts_us[part]) for part in PARTS),
            f"{sum(breakdown.parts_us.values()) / breakdown.untagged_us:.0%}",
            Text.assemble(*((_SHADES[part] * width, COLOURS[part]) for part, width in widths)),
        )
    return table


def _comparison_table(series: Sequence[Breakdown]) -> Table:
    table = _table("size", "reference", "library's", "default")
    for b in series:
        times = map(_time, (b.untagged_us, b.library_us, b.default_us))
        table.add_row(format_size(b.cell.bytes), *times, b.verdict)
    return table


def _print_regions(breakdown: Breakdown, console: Console) -> None:
    console.print(Text(f"Regions at {format_size(breakdown.cell.bytes)}", style="bold"))
    for path, time_us in breakdown.regions_in_order():
        *outer, name = path.split("/")
        console.print(Text(f"{'  ' * len(outer) + name:<24}{format_time_us(time_us):>10}"))
    console.print()


def _time(time_us: float | None) -> str:
    return format_time_us(time_us) if time_us else "-"
