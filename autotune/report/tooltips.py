"""What pointing at a cell shows. The page's script sets these strings as text, never as HTML."""

from functools import lru_cache
from typing import TypedDict

from autotune.analysis.summary import CellResult, Outcome, Summary
from autotune.core.config import Config
from autotune.core.errors import plural
from autotune.core.units import format_size, format_time_us
from autotune.report.swatch import MEANINGS
from autotune.report.text import printable, shorten

_RUNNERS_UP = 3
_MAX_LABEL_CHARS = 160


class Tooltip(TypedDict):
    title: str
    outcome: str
    facts: dict[str, str]
    tried: list[tuple[str, str]]


def tooltip(summary: Summary, result: CellResult) -> Tooltip:
    cell, gain = result.cell, result.gain
    facts = {}
    if format_size(cell.bytes) != f"{cell.bytes} B" and cell.bytes % 1024:
        facts["Exact size"] = f"{cell.bytes:,} B"
    if result.outcome not in (Outcome.FAILED, Outcome.NOT_MEASURED):
        facts["Configuration"] = _label(result.config)
    if result.default_us is not None:
        facts["Default"] = format_time_us(result.default_us)
    if gain is not None:
        if result.tuned_us is not None:
            facts["Tuned"] = format_time_us(result.tuned_us)
        facts["Speedup"] = f"{gain.speedup:.2f}x in {plural(gain.launches, 'launch')}"
        facts["95% interval"] = f"{gain.low:.2f} to {gain.high:.2f}"
    others = [(config, ratio) for config, ratio in result.tried if config != result.config]
    shared = " (oversubscribed)" if summary.is_oversubscribed(cell.scale) else ""
    return Tooltip(
        title=f"{printable(cell)}{shared}",
        outcome=MEANINGS.get(result.outcome, result.outcome.value).capitalize(),
        facts=facts,
        tried=[(_label(config), f"{ratio:.2f}") for config, ratio in others[:_RUNNERS_UP]],
    )


@lru_cache(maxsize=1024)
def _label(config: Config) -> str:
    return shorten(printable(config.label()), _MAX_LABEL_CHARS)
