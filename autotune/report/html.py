"""The report: one HTML file that works offline.

A section is a template in `templates/sections/` and a function here that gives its variables.
To add one, write both and list it in `_SECTIONS`.
"""

import json
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from autotune.analysis.summary import Outcome, Summary
from autotune.core.files import write_atomically
from autotune.core.units import format_size, format_size_range
from autotune.profile.model import in_order
from autotune.report.charts import tile_width
from autotune.report.faults import faults
from autotune.report.grid import Grid, any_oversubscribed, collective_order, grids
from autotune.report.regimes import Regimes
from autotune.report.svg import inline_svg, tile_svg
from autotune.report.swatch import SYMBOLS, effect_swatch, ratio_legend, swatch, symbol_legend
from autotune.report.text import printable
from autotune.report.timeline import timeline_chart
from autotune.report.tooltips import tooltip
from autotune.report.verdict import verdict

Variables = dict[str, Any]


@dataclass(frozen=True)
class _Section:
    name: str
    """Its anchor and its template."""
    title: str
    variables: Callable[[Summary, list[Grid]], Variables | None]
    """Gives None to leave the section out."""


def write_report(summary: Summary, path: Path) -> None:
    """Write the report, replacing any older one in a single step."""
    all_grids = grids(summary)
    sections = [(section, section.variables(summary, all_grids)) for section in _SECTIONS]
    template = _environment().get_template("report.html.j2")
    page = template.render(
        summary=summary,
        verdict=verdict(summary),
        oversubscribed=any_oversubscribed(summary),
        sections=[(section, data) for section, data in sections if data is not None],
        tooltips=[[tooltip(summary, result) for result in grid.results] for grid in all_grids],
    )
    write_atomically(path, page)


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("autotune.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: value if isinstance(value, Markup) else printable(value),
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters["size_range"] = format_size_range
    environment.filters["size"] = format_size
    return environment


def _heatmaps(summary: Summary, all_grids: list[Grid]) -> Variables | None:
    if not all_grids:
        return None
    width = tile_width(all_grids)
    results = [result for grid in all_grids for result in grid.results]
    return {
        "panels": [(grid, tile_svg(grid, swatch, width)) for grid in all_grids],
        "ratios": ratio_legend(results),
        "symbols": symbol_legend(results),
    }


def _regimes(summary: Summary, all_grids: list[Grid]) -> Variables | None:
    # With launch settings alone, the map would say that the default wins everywhere.
    if not all_grids or (summary.profile.env and not summary.profile.rules):
        return None
    width = tile_width(all_grids)
    panels = []
    for grid in all_grids:
        regimes = Regimes(grid)
        panels.append((grid, tile_svg(grid, regimes.swatch, width), regimes.winners))
    results = [result for grid in all_grids for result in grid.results]
    unknown = [r for r in results if r.outcome in (Outcome.FAILED, Outcome.NOT_MEASURED)]
    kept = (SYMBOLS[Outcome.DEFAULT_KEPT], "the library's own choice")
    return {"panels": panels, "symbols": [kept, *symbol_legend(unknown)]}


def _rules(summary: Summary, all_grids: list[Grid]) -> Variables:
    rules = sorted(in_order(summary.profile.rules), key=lambda r: collective_order(r.collective))
    top = max([1.1, *(rule.gain.speedup * 1.15 for rule in rules if rule.gain)])

    def percent(speedup: float) -> float:
        """A place on the interval bars' shared logarithmic axis, which starts at no gain."""
        return round(100 * math.log(min(max(speedup, 1), top), top), 1)

    return {"rules": rules, "percent": percent}


def _knobs(summary: Summary, all_grids: list[Grid]) -> Variables | None:
    effects = summary.knob_effects
    return {"effects": effects, "swatch": effect_swatch} if effects else None


def _timeline(summary: Summary, all_grids: list[Grid]) -> Variables | None:
    return {"svg": inline_svg(timeline_chart(summary))} if summary.timeline else None


def _faults(summary: Summary, all_grids: list[Grid]) -> Variables:
    return {"faults": faults(summary)}


def _machine(summary: Summary, all_grids: list[Grid]) -> Variables:
    system = summary.system
    basics: dict[str, object] = {"name": system.name, "backend": system.backend}
    if system.cores_per_node is not None:
        basics["cores per node"] = system.cores_per_node
    basics["run folder"] = summary.folder
    groups: dict[str, Mapping[str, object]] = {
        "System": basics,
        "The profile holds while these stay the same": system.fingerprint,
        "For the record": system.metadata,
    }
    return {
        "groups": {
            heading: [(str(key).replace("_", " "), _plain(value)) for key, value in facts.items()]
            for heading, facts in groups.items()
            if facts
        }
    }


def _plain(value: object) -> str:
    if isinstance(value, dict | list | tuple):
        return json.dumps(value, default=str, ensure_ascii=False)
    return str(value)


_SECTIONS = (
    _Section("heatmaps", "Default versus tuned", _heatmaps),
    _Section("regimes", "What wins where", _regimes),
    _Section("rules", "Rules", _rules),
    _Section("knobs", "Launch knobs", _knobs),
    _Section("timeline", "Gain over time", _timeline),
    _Section("faults", "What failed", _faults),
    _Section("machine", "The machine", _machine),
)
