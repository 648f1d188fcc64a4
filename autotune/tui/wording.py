"""The evidence for a cell, a rule and a whole run, as text."""

from collections.abc import Iterable

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from autotune.core.errors import plural
from autotune.core.text import printable
from autotune.core.units import format_size, format_time_us
from autotune.evidence.cell_results import Basis, CellResult, Outcome
from autotune.profile.model import Rule
from autotune.report.health import faults
from autotune.report.tooltips import tooltip
from autotune.report.verdict import verdict
from autotune.report.view.summary import Summary

_MAX_FAULTS = 50
_MAX_TRIED = 3


def plain(text: object, style: str = "") -> Text:
    return Text(printable(text), style=style)


def facts(rows: Iterable[tuple[str, object]]) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(style="bold", no_wrap=True)
    table.add_column(overflow="fold")
    for heading, text in rows:
        table.add_row(plain(heading), plain(text))
    return table


def cell_evidence(summary: Summary, result: CellResult) -> RenderableType:
    tip = tooltip(summary, result)
    rows: list[tuple[str, object]] = list(tip["facts"].items())
    outcome, tried = tip["outcome"].lower(), tip["tried"]
    if summary.kind == "tune" and result.outcome is Outcome.UNCONFIRMED:
        # The search has chosen nothing yet, so no configuration is set apart.
        outcome = "unconfirmed"
        rows = [("Default", format_time_us(result.default_us))] if result.default_us else []
        tried = [(config.label(), f"{ratio:.2f}") for config, ratio in result.tried[:_MAX_TRIED]]
    rows += [
        ("" if number else "Unconfirmed", f"{ratio}? {label}")
        for number, (label, ratio) in enumerate(tried)
    ]
    return Group(plain(f"{tip['title']}: {outcome}", "bold"), facts(rows))


def rule_evidence(summary: Summary, rule: Rule) -> RenderableType:
    rows = [
        ("Configuration", rule.config.label()),
        ("Bytes", f"{rule.min_bytes:,} to {rule.max_bytes:,}"),
    ]
    if replaced := summary.replaced_by(rule):
        rows.insert(1, ("In place of", replaced))
    if rule.gain:
        launch = "simulated launch" if summary.basis is Basis.REPLAYED else "fresh launch"
        rows += [
            ("Speedup (95%)", f"{rule.gain} in {plural(rule.gain.launches, launch)}"),
            ("Measured at", ", ".join(map(format_size, rule.measured_bytes))),
        ]
    else:
        why = f"Never measured, only {rule.predicted}." if rule.predicted else "Never confirmed."
        rows.append(("Evidence", f"None. {why}"))
    return Group(plain(rule, "bold"), facts(rows))


def run_verdict(summary: Summary, resume_with: str | None) -> RenderableType:
    result = verdict(summary)
    rows = [
        *result.facts.items(),
        *(("Caveat", caveat) for caveat in result.caveats.values()),
        *(("Note", note) for note in summary.notes),
        *(("Finding", finding.message) for finding in summary.alarms),
        *(
            ("Failed", f"{fault.collective} ({fault.config}): {fault.what} at {fault.where}.")
            for fault in faults(summary)[:_MAX_FAULTS]
        ),
        ("Use it", result.command),
        ("Continue it", resume_with),
    ]
    return Group(plain(result.headline, "bold"), facts(row for row in rows if row[1]))
