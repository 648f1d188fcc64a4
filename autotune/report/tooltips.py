"""A cell's tooltip. The page's script sets these strings as text, never as HTML."""

from functools import lru_cache
from typing import TypedDict

from autotune.core.bandwidth import bus_gbs, format_gbs
from autotune.core.choices import change_in_words
from autotune.core.config import Config
from autotune.core.errors import plural
from autotune.core.text import printable, shorten
from autotune.core.units import format_size, format_time_us
from autotune.evidence.cell_results import CellResult, Outcome
from autotune.profile.model import Bridge
from autotune.report.grid import Grid
from autotune.report.regions import bridges_in
from autotune.report.swatch import MEANINGS
from autotune.report.view.summary import Summary

_BRIDGED = "Bridged, with no measured gain"
_RUNNERS_UP = 3
_MAX_LABEL_CHARS = 160


class Tooltip(TypedDict):
    title: str
    outcome: str
    facts: dict[str, str]
    tried: list[tuple[str, str]]


def tooltips(summary: Summary, grid: Grid) -> list[Tooltip]:
    """For a grid's cells, and then for its bridges."""
    cells = [tooltip(summary, result) for result in grid.results]
    return cells + [_bridge_tooltip(bridge) for bridge in bridges_in(summary.profile, grid)]


def _bridge_tooltip(bridge: Bridge) -> Tooltip:
    facts = {"Configuration": _label(bridge.config)}
    if bridge.between:
        facts["Between"] = "{} and {}".format(*bridge.between)
    facts["Spot checks"] = "; ".join(map(str, bridge.checked_at)) or "none"
    return Tooltip(title=str(bridge), outcome=_BRIDGED, facts=facts, tried=[])


def tooltip(summary: Summary, result: CellResult) -> Tooltip:
    cell, config = result.cell, result.rival[0] if result.rival else result.config
    best = result.best_config if result.reason and not result.rival else None
    others = [(other, ratio) for other, ratio in result.tried if other not in (config, best)]
    facts = {}
    if format_size(cell.bytes) != f"{cell.bytes} B" and cell.bytes % 1024:
        facts["Exact size"] = f"{cell.bytes:,} B"
    if config or result.default_choice or (result.has_time and summary.kind.tests_profile):
        facts["Configuration"] = _label(config, result.default_choice)
    facts |= _figures(result)
    if best is not None:
        facts["Best seen"] = f"{result.best_ratio:.2f}? {_label(best)} (unconfirmed, optimistic)"
        facts["Not shipped"] = printable(f"{result.reason}. {result.reason_detail}".strip())
    if (tail := summary.tails.get(cell)) and tail.p95_us is not None:
        facts["Default's tail"] = tail.percentiles()
    shared = " (oversubscribed)" if summary.is_oversubscribed(cell.scale) else ""
    return Tooltip(
        title=f"{printable(cell)}{shared}",
        outcome=_outcome(summary, result),
        facts=facts,
        tried=[(_label(other), f"{ratio:.2f}") for other, ratio in others[:_RUNNERS_UP]],
    )


def _outcome(summary: Summary, result: CellResult) -> str:
    if result.predicted:
        return "Predicted, never measured"
    if result.outcome is Outcome.BRIDGED:
        return _BRIDGED
    if result.rival:
        return "Imported, unconfirmed" if result.default_us else "Imported, with no default"
    if result.has_time and not summary.kind.tests_profile:
        return summary.basis.capitalize()
    words = MEANINGS.get(result.outcome, result.outcome.value).capitalize()
    return f"{words}, {summary.basis}" if result.has_time else words


def _figures(result: CellResult) -> dict[str, str]:
    def timed(time_us: float) -> str:
        return f"{format_time_us(time_us)}, {format_gbs(bus_gbs(result.cell, time_us))} bus"

    facts = {"Default": timed(result.default_us)} if result.default_us else {}
    if gain := result.gain:
        if result.tuned_us:
            facts["Tuned"] = timed(result.tuned_us)
        facts["Speedup"] = f"{gain.speedup:.2f}x in {plural(gain.launches, 'launch')}"
        facts["95% interval"] = f"{gain.low:.2f} to {gain.high:.2f}"
    elif result.predicted:
        facts["Speedup"] = str(result.predicted)
    elif result.rival:
        facts["With it"] = timed(result.rival[1])
        if result.ratio:
            facts["Speedup"] = f"{1 / result.ratio:.2f}x, with no interval"
    return facts


@lru_cache(maxsize=1024)
def _label(config: Config, default: Config | None = None) -> str:
    return shorten(printable(change_in_words(default, config)), _MAX_LABEL_CHARS)
