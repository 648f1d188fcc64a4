"""A job's explanation and its projection, for a terminal. Each ends in its conclusion."""

from rich import box
from rich.console import Console, JustifyMethod
from rich.table import Column, Table
from rich.text import Text

from autotune.core.errors import plural
from autotune.core.text import printable
from autotune.core.units import format_size_range, format_time_us
from autotune.report import job_text
from autotune.report.job_text import Fact, Listing, known, percent, size
from autotune.whatif.explanation import Explanation
from autotune.whatif.projection import Projection

_MAX_CALLS = 15
_BAR_WIDTH = 24
_WORD_COLUMNS = ("Basis", "")


def print_explanation(job: Explanation, console: Console) -> None:
    console.print(Text(printable(job_text.subject(job)), style="dim"))
    if job.calls:
        _heading(console, "Calls of one rank, over the whole input")
        _print_listing(console, job_text.calls(job, _MAX_CALLS), of_total=len(job.calls))
    if (choices := job_text.choices(job, _MAX_CALLS)).rows:
        _heading(console, "What NCCL ran them with")
        _print_listing(console, choices)
    if len(job.collectives) < len(job.calls):
        _heading(console, "By collective")
        _print_listing(console, job_text.collectives(job))
    if (groups := job_text.groups(job)).rows:
        _heading(console, "By group")
        _print_listing(console, groups)
    if job.other_calls:
        _heading(console, "Calls that cannot be tuned")
        _print_listing(console, job_text.other_calls(job))
    if sum(bool(each.count) for each in job.sizes) > 1:
        _heading(console, "By size")
        _print_listing(console, _sizes(job, console))
    facts, notes = job_text.facts_and_notes(job)
    if facts:
        _heading(console, "Where the time goes")
        _print_facts(console, facts)
    _print_notes(console, notes)
    if job.assumptions:
        _heading(console, "Conditions of tune's options, in this run of the job")
        _print_facts(console, job_text.assumptions(job))
    _heading(console, f"{job.verdict.headline}.")
    console.print(Text(job.verdict.reason))


def _sizes(job: Explanation, console: Console) -> Listing:
    block = "#" if console.options.ascii_only else "█"
    rows: list[tuple[str, ...]] = [
        (
            format_size_range(each.min_bytes, each.max_bytes),
            f"{each.count:,}",
            percent(each.share),
            block * round(each.share * _BAR_WIDTH),
        )
        for each in job.sizes
        if each.count
    ]
    return Listing(("Size", "Calls", job_text.share_heading(job), ""), rows)


def print_projection(projection: Projection, console: Console) -> None:
    if projection.calls:
        header = ("Collective", "Ranks", "Size", "Calls", "Share", "Speedup", "Basis")
        rows: list[tuple[str, ...]] = [
            (
                call.collective,
                known(call.ranks),
                size(call.bytes),
                known(call.count),
                percent(call.share),
                f"{call.speedup:.2f}x" if call.speedup else "-",
                call.basis,
            )
            for call in projection.calls[:_MAX_CALLS]
        ]
        _print_listing(console, Listing(header, rows), of_total=len(projection.calls))
        console.print()
    _print_facts(console, _projection_facts(projection))
    uncovered = [call for call in projection.calls if not call.is_covered]
    gap = (
        f"No measurement covers {plural(sum(call.count for call in uncovered), 'call')}, "
        f"{percent(sum(call.share for call in uncovered))} of communication time. The profile "
        "is taken to leave them as traced. Measure them with: autotune tune --workload FILE..."
    )
    _print_notes(console, [gap, *projection.notes] if uncovered else projection.notes)
    change = 1 - 1 / projection.speedup
    span = "a step" if projection.has_steps else "the traced time"
    outcome = f"{'shrinks' if change > 0 else 'grows'} by {abs(change):.1%}"
    _heading(
        console, f"Projection: {span} {outcome if abs(change) >= 5e-4 else 'stays the same'}."
    )
    proof = " Prove it with: autotune compare PROFILE -- COMMAND" if projection.calls else ""
    console.print(Text(f"This is a simulation of the trace, not a measurement.{proof}"))


def _projection_facts(projection: Projection) -> list[Fact]:
    changes = ["the profile"] if projection.covered_share is not None else []
    for name, factor in (("bandwidth", projection.bandwidth), ("latency", projection.latency)):
        if factor != 1:
            changes.append(f"{factor:g} times the {name}")
    best, worst = map(format_time_us, projection.projected_range_us)
    spread = f" ({best} to {worst} over the gains' intervals)" if best != worst else ""
    unexplained = percent(projection.unexplained_us / projection.replayed_step_us)
    span = "a step" if projection.has_steps else "in all: no steps are marked"
    unchanged = f"with no change; {unexplained} is delay with no known cause, kept as traced"
    changed = f"with {' and '.join(changes) or 'no change'}{spread}"
    return [
        Fact("Traced", format_time_us(projection.traced_step_us), span),
        Fact("Simulated", format_time_us(projection.replayed_step_us), unchanged),
        Fact("Projected", format_time_us(projection.projected_step_us), changed),
    ]


def _heading(console: Console, text: str) -> None:
    console.print()
    console.print(Text(text, style="bold"))


def _print_listing(console: Console, listing: Listing, of_total: int = 0) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for index, name in enumerate(listing.header):
        is_words = index < listing.word_columns or name in _WORD_COLUMNS
        justify: JustifyMethod = "left" if is_words else "right"
        table.add_column(name, justify=justify, header_style="dim", overflow="fold")
    for row in listing.rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    console.print(table)
    if of_total > len(listing.rows):
        rest = plural(of_total - len(listing.rows), "lighter kind")
        console.print(Text(f"and {rest} of call: --json lists them all", style="dim"))


def _print_facts(console: Console, facts: list[Fact]) -> None:
    value = Column(justify="right", style="bold", no_wrap=True)
    table = Table.grid(Column(no_wrap=True), value, Column(overflow="fold"), padding=(0, 2))
    for fact in facts:
        table.add_row(*(Text(printable(cell)) for cell in fact))
    console.print(table)


def _print_notes(console: Console, notes: list[str]) -> None:
    table = Table.grid(Column(), Column(overflow="fold"), padding=(0, 1))
    for note in notes:
        table.add_row("-", Text(printable(note)))
    if notes:
        console.print("", table)
