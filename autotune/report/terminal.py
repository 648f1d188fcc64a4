"""A run's plan, its default-versus-best grid and its verdict, for a terminal.

Everything is printed as `Text`, which Rich never reads as markup.
"""

from collections.abc import Iterator
from itertools import groupby

from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from autotune.core.bandwidth import format_gbs
from autotune.core.text import printable, shorten
from autotune.core.units import format_duration, format_size, format_time_us
from autotune.evidence.cell_results import Basis, Outcome
from autotune.report.grid import OVERSUBSCRIBED_MARK, Grid, any_oversubscribed, grids
from autotune.report.health import curve_ends, faults
from autotune.report.swatch import MUTED, SYMBOLS, Swatch, swatch, symbol_legend
from autotune.report.verdict import Verdict, ratio_name, verdict
from autotune.report.view.summary import Summary
from autotune.tuning.plan import Plan

_INDENT = "  "
_MIN_CELL_WIDTH = 5
_MAX_FAULTS, _MAX_ALARMS = 5, 3
_SHOWN_AS_FAULTS = ("wrong_results", "failed_run")
_MAX_DETAIL_CHARS = 120
FIGURE_COLUMNS = ("cells", "candidates", "full sweep", "one launch")
COLUMNS = ("scale", *FIGURE_COLUMNS, "")


def print_summary(summary: Summary, console: Console) -> None:
    """Print the grid, then the verdict, which so stays on screen however long the grid is."""
    all_grids = grids(summary)
    if not summary.compares:
        _print_reaches(summary, console)
    elif all_grids:
        console.print(Text(f"{ratio_name(summary)} (below 1 is faster)", style="bold"))
        for _, alike in groupby(all_grids, key=lambda grid: grid.columns):
            for line in _grid_lines(list(alike), summary.basis, console.width):
                console.print(line)
        console.print()
        if legend := list(_legend_lines(summary, all_grids, console.width)):
            console.print(*legend, sep="\n", end="\n\n")
    _print_verdict(summary, verdict(summary), console)


def _print_reaches(summary: Summary, console: Console) -> None:
    table = Table("Collective", "Scale", box=None, pad_edge=False)
    for heading in ("Latency", "at", "Peak bus bw", "at"):
        table.add_column(heading, justify="right", no_wrap=True)
    for reach in curve_ends(summary):
        cell = reach.peak
        mark = OVERSUBSCRIBED_MARK if summary.is_oversubscribed(cell.scale) else ""
        latency = format_time_us(reach.latency_us), format_size(reach.smallest.bytes)
        peak = format_gbs(reach.peak_gbs), format_size(cell.bytes)
        table.add_row(*map(Text, (cell.collective, f"{cell.scale}{mark}", *latency, *peak)))
    if table.rows:
        console.print(table, "")


def _grid_lines(alike: list[Grid], basis: Basis, width: int) -> Iterator[Text]:
    """Grids with the same sizes share a header. Sizes that do not fit go in further blocks."""
    headers = [label.split() for label in alike[0].columns]
    label_width = len(_INDENT) + max(len(row.label) for grid in alike for row in grid.rows)
    texts = [_symbol(swatch(result, basis)) for grid in alike for result in grid.results]
    longest = max(map(len, [*texts, *(number for number, _ in headers)]))
    cell_width = max(_MIN_CELL_WIDTH, longest + 1)
    if longest >= _MIN_CELL_WIDTH:  # Such text leaves no space at the start of its tile.
        label_width += 1
    if label_width + len(headers) * (cell_width + 1) <= width:
        cell_width += 1
    for block in _blocks(len(headers), (width - label_width) // cell_width):
        yield Text()
        for words in zip(*headers[block], strict=True):
            cells = "".join(_fit(word, cell_width) for word in words)
            yield Text(" " * label_width + cells, style="dim")
        for grid in alike:
            yield Text(printable(grid.collective), style="bold")
            for row in grid.rows:
                tiles = (_tile(swatch(r, basis), cell_width) for r in row.results[block])
                yield Text.assemble(f"{_INDENT}{row.label}".ljust(label_width), *tiles)


def _blocks(columns: int, room: int) -> list[slice]:
    """Split columns evenly, so that the last block is not a stub."""
    count = -(-columns // max(room, 1))
    size = -(-columns // count)
    return [slice(start, start + size) for start in range(0, columns, size)]


def _fit(text: str, width: int) -> str:
    margin = " " if width > _MIN_CELL_WIDTH else ""
    return f"{text}{margin}".rjust(width)


def _tile(look: Swatch, width: int) -> Text:
    return Text(_fit(_symbol(look), width), style=_style(look))


def _symbol(look: Swatch) -> str:
    return look.text + look.mark or "."


def _style(look: Swatch) -> str:
    if look == SYMBOLS[Outcome.FAILED]:
        return "bold reverse red"
    # Pale tiles would outshine the gains on a dark terminal.
    return "dim" if look.ink == MUTED else f"{look.ink} on {look.fill}"


def _legend_lines(summary: Summary, all_grids: list[Grid], width: int) -> Iterator[Text]:
    """Wrap between entries, so that no symbol is parted from its meaning."""
    entries = [
        Text.assemble("(", (_symbol(look), _style(look)), f") {meaning}")
        for look, meaning in symbol_legend(
            [r for grid in all_grids for r in grid.results], summary.basis
        )
    ]
    if any_oversubscribed(summary):
        entries.append(Text(f"({OVERSUBSCRIBED_MARK}) oversubscribed"))
    line = Text()
    for entry in entries:
        if line and len(line) + len(_INDENT) + len(entry) > width:
            yield line
            line = Text()
        line = Text.assemble(line, _INDENT, entry)
    if line:
        yield line


def _print_verdict(summary: Summary, result: Verdict, console: Console) -> None:
    console.print(Text(result.headline, style="bold blue" if result.is_gain else "bold"))
    lines = [
        (heading, answer, "yellow" if heading in result.warns_of else "")
        for heading, answer in result.facts.items()
    ]
    # The alarms follow in full, and each refusal gets a line of its own.
    lines = [line for line in lines if line[0] not in ("Health", "Refused")]
    lines += [("Refused", refusal, "") for refusal in summary.refusals]
    lines += [("Knobs tried", line, "") for line in _knob_lines(summary) if not summary.refusals]
    lines += [("Caveat", caveat, "yellow") for caveat in result.caveats.values()]
    lines += [("Note", note, "") for note in summary.notes]
    lines += [("Problem", alarm, "yellow") for alarm in _alarm_lines(summary)]
    lines += [("Failed", fault, "red") for fault in _fault_lines(summary)]
    table = Table.grid(Column(style="bold", no_wrap=True), Column(overflow="fold"), padding=(0, 2))
    for heading, text, style in lines:
        table.add_row(Text(heading), Text(printable(text)), style=style)
    console.print(table)
    if result.command:
        console.print(Text(f"\n{result.purpose}:", style="bold"))
        # A hard line break would spoil the command for copying.
        console.print(Text(_INDENT + printable(result.command)), soft_wrap=True)


def _knob_lines(summary: Summary) -> Iterator[str]:
    """The launch knob with the largest clear gain, unless some are confirmed and kept."""
    rows = summary.knob_effects.rows if summary.knob_effects and not summary.profile.env else ()
    clear = [
        (effect.ratio, size, row.settings.label())
        for row in rows
        for size, effect in row.by_size.items()
        if effect.is_clear and effect.ratio < 1
    ]
    if clear:
        ratio, size, label = min(clear)
        yield (
            f"{label} did most in trials: {ratio:.2f} of the default's time at "
            f"{format_size(size)} (unconfirmed)."
        )


def _alarm_lines(summary: Summary) -> Iterator[str]:
    alarms = [alarm for alarm in summary.alarms if alarm.kind not in _SHOWN_AS_FAULTS]
    for alarm in alarms[:_MAX_ALARMS]:
        yield f"{alarm.message} {alarm.advice}" if alarm.blocks_tuning else alarm.message
    if len(alarms) > _MAX_ALARMS:
        yield f"{len(alarms) - _MAX_ALARMS:,} more: `autotune diagnose` lists them all."


def _fault_lines(summary: Summary) -> Iterator[str]:
    found = faults(summary)
    for fault in found[:_MAX_FAULTS]:
        detail = f" {shorten(fault.details[0], _MAX_DETAIL_CHARS)}" if fault.details else ""
        if fault.config:
            yield f"{fault.collective} ({fault.config}): {fault.what} at {fault.where}.{detail}"
        else:
            yield f"{fault.where} ended early.{detail}"
    if len(found) > _MAX_FAULTS:
        yield f"{len(found) - _MAX_FAULTS:,} more are in the report."


def scale_rows(plan: Plan) -> Iterator[tuple[str, ...]]:
    for each in plan.scales:
        counts = f"{each.cells:,}", f"{each.candidates:,}"
        times = format_duration(each.sweep_s), format_duration(each.launch_s)
        yield str(each.scale), *counts, *times, "dropped" if each.is_dropped else ""
