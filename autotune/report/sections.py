"""The report's sections, in their order.

A section is a template in `templates/sections/` and a function that gives its variables. To add
one, write both and list it in `SECTIONS`.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

from autotune.algorithms.phases import PHASES
from autotune.algorithms.traffic import DISTANCES, TRAFFIC
from autotune.core.bandwidth import bus_gbs
from autotune.core.cell import Scale
from autotune.evidence.cell_results import Basis, CellResult, Reason
from autotune.profile.model import in_order
from autotune.report.curves import (
    band_note,
    curve_key,
    curves,
    scaling,
    scaling_plot,
    timeline_chart,
)
from autotune.report.grid import Grid, collective_order
from autotune.report.health import curve_ends, faults, longest_tails
from autotune.report.phase_text import COLOURS, overhead_note, series_of, shares, title_of
from autotune.report.plot import Drawing
from autotune.report.regimes import UNKNOWN, regime_panels
from autotune.report.regions import region_key
from autotune.report.swatch import (
    Swatch,
    best_swatch,
    effect_swatch,
    named_swatch,
    ratio_legend,
    symbol_legend,
)
from autotune.report.tiles import tile_chart, tile_width
from autotune.report.unshipped import OPTIMISTIC, reason_key, unshipped
from autotune.report.verdict import ratio_name
from autotune.report.view.summary import Summary
from autotune.runs.folder import RunFolder

Variables = dict[str, Any]
_HEADINGS = {"placement": "Ranks on each host", "screen": "Node screen"}
# Darker is further.
_DISTANCE_COLOURS = dict(zip(DISTANCES, ("#c6dbef", "#6baed6", "#08458c"), strict=True))


class Section(NamedTuple):
    name: str
    """Its anchor and its template."""
    title: str
    variables: Callable[[Summary, list[Grid]], Variables | None]
    """Gives None to leave the section out."""


class HeatmapView(NamedTuple):
    """One way to fill the heatmaps: with what was confirmed, or with the best that was seen."""

    name: str
    title: str
    panels: list[tuple[Grid, Drawing]]
    ratios: list[Swatch]
    reasons: list[tuple[str, str]]


def heatmaps(summary: Summary, all_grids: list[Grid]) -> Variables | None:
    if not all_grids or not summary.compares:
        return None
    width, results = tile_width(all_grids), [r for grid in all_grids for r in grid.results]

    def panels(look: Callable[[CellResult, Basis], Swatch]) -> list[tuple[Grid, Drawing]]:
        basis = summary.basis
        return [(g, tile_chart(g, lambda r: look(r, basis), width)) for g in all_grids]

    ratios = ratio_legend(results, summary.kind.tests_profile)
    views = [HeatmapView("heatmaps", ratio_name(summary), panels(named_swatch), ratios, [])]
    if summary.has_best_seen:
        title = "Best seen time / default time (? is not confirmed)"
        ratios, reasons = ratio_legend([], is_confirmed=False)[:-1], reason_key(summary)
        views.append(HeatmapView("best-seen", title, panels(best_swatch), ratios, reasons))
    return {
        "views": views,
        "symbols": symbol_legend(results, summary.basis),
        "unshipped": [r for r in unshipped(summary) if r.reason is not Reason.MARGIN],
        "optimistic": OPTIMISTIC,
    }


def regime_maps(summary: Summary, all_grids: list[Grid]) -> Variables | None:
    if not all_grids or not (panels := regime_panels(summary, all_grids)):
        return None  # The map would only say that the default wins everywhere.
    holes = [r for panel in panels for r in panel.grid.results if r.outcome in UNKNOWN]
    return {
        "panels": [(all_grids.index(panel.grid), panel) for panel in panels],
        "width": max(chart.width for panel in panels for chart in panel.maps.values()),
        "has_default": any(result.default_choice for result in summary.cells),
        "symbols": [] if summary.is_range else symbol_legend(holes),
        "key": region_key() if summary.is_range else [],
    }


def _curves(summary: Summary, all_grids: list[Grid]) -> Variables | None:
    """Plot each scale apart, since a dozen in one plot cannot be read."""
    panels: dict[Scale, list[Variables]] = defaultdict(list)
    labels: dict[Scale, str] = {}
    interest: dict[Scale, int] = defaultdict(int)
    ends = {each.peak.series: each for each in curve_ends(summary)}
    for number, grid in enumerate(all_grids):
        for index, row in enumerate(grid.rows):
            if plots := curves(summary, row, index * len(grid.columns)):
                cell = row.results[0].cell
                panel = {"grid": number, "name": grid.collective, "plots": plots}
                panels[cell.scale].append(panel | {"ends": ends.get(cell.series)})
                labels[cell.scale] = row.label
                interest[cell.scale] += sum(
                    bool(r.default_us) + bool(r.ratio) for r in row.results
                )
    if not panels:
        return None
    first = max(panels, key=lambda scale: (interest[scale], scale))
    return {
        "scales": [(labels[scale], panels[scale], scale == first) for scale in sorted(panels)],
        "key": curve_key(summary),
        "note": band_note(summary),
    }


def _tails(summary: Summary, all_grids: list[Grid]) -> Variables | None:
    tails = longest_tails(summary)
    scalings = [(n, found) for n, grid in enumerate(all_grids) if (found := scaling(grid))]
    if not tails and not scalings:
        return None
    top = max([2, *((tail.p99_us or tail.p95_us or 0) / tail.p50_us for _, tail, _ in tails)])
    return {
        "tails": tails,
        "percent": partial(_percent, top=top),
        "scalings": [found for _, found in scalings],
        "bus_gbs": bus_gbs,
        "is_tuned": any(found.results[-1].is_changed for _, found in scalings),
        "plots": [(n, s, scaling_plot(summary, s)) for n, s in scalings if len(s.results) > 2],
        "key": curve_key(summary),
    }


def _findings(summary: Summary, all_grids: list[Grid]) -> Variables | None:
    if not summary.findings and not any(result.has_time for result in summary.cells):
        return None
    return {"descriptions": [finding for finding in summary.findings if not finding.is_alarm]}


def _rules(summary: Summary, all_grids: list[Grid]) -> Variables | None:
    rules = sorted(in_order(summary.profile.rules), key=lambda r: collective_order(r.collective))
    if not summary.profile.has_rules and not summary.kind.tests_profile:
        return None
    top = max([1.1, *(rule.gain.speedup * 1.15 for rule in rules if rule.gain)])
    stored = summary.verification
    standings = dict(zip(stored.profile.rules, stored.standings, strict=True)) if stored else {}
    return {
        "rules": rules,
        "bridges": sorted(summary.profile.bridges, key=lambda b: collective_order(b.collective)),
        "percent": partial(_percent, top=top),
        "standings": standings,
        "replaced": {rule: names for rule in rules if (names := summary.replaced_by(rule))},
    }


def _percent(ratio: float, top: float) -> float:
    """A place on the bars' shared logarithmic axis, which starts at 1."""
    return round(100 * math.log(min(max(ratio, 1), top), top), 1)


def _knobs(summary: Summary, all_grids: list[Grid]) -> Variables | None:
    effects = summary.knob_effects
    return {"effects": effects, "swatch": effect_swatch} if effects else None


def _side_effects(summary: Summary, all_grids: list[Grid]) -> Variables | None:
    found = summary.profile.side_effects
    return {"losses": found.worst_first()} if found and found.slower else None


def _timeline(summary: Summary, all_grids: list[Grid]) -> Variables | None:
    return {"chart": timeline_chart(summary)} if summary.timeline else None


def _phases(summary: Summary, all_grids: list[Grid]) -> Variables | None:
    found = series_of(PHASES.read(RunFolder(summary.folder)))
    series = [(title_of(each), each, overhead_note(each)) for each in found]
    return {"series": series, "shares": shares, "colours": COLOURS} if series else None


def _traffic(summary: Summary, all_grids: list[Grid]) -> Variables | None:
    counts = TRAFFIC.read(RunFolder(summary.folder))
    return {"counts": counts, "colours": _DISTANCE_COLOURS} if counts else None


def _faults(summary: Summary, all_grids: list[Grid]) -> Variables:
    return {"faults": faults(summary)}


def _machine(summary: Summary, all_grids: list[Grid]) -> Variables:
    system = summary.system
    basics: dict[str, object] = {"name": system.name, "backend": system.backend}
    if system.cores_per_node is not None:
        basics["cores per node"] = system.cores_per_node
    basics["run folder"] = summary.folder
    nested = {key: value for key, value in system.metadata.items() if isinstance(value, dict)}
    has_profile = summary.kind.tests_profile or summary.profile.has_rules
    stack = (
        "The profile holds while these stay the same" if has_profile else "Library and hardware"
    )
    groups: dict[str, Mapping[str, object]] = {
        "System": basics,
        stack: system.fingerprint,
        "Skipped knobs": summary.skipped_knobs,
        "For the record": {k: v for k, v in system.metadata.items() if k not in nested},
        **{_HEADINGS.get(key, key): value for key, value in nested.items()},
    }
    return {"groups": {heading: facts for heading, facts in groups.items() if facts}}


SECTIONS = (
    Section("heatmaps", "Default versus best", heatmaps),
    Section("regimes", "What wins where", regime_maps),
    Section("curves", "Latency and bandwidth", _curves),
    Section("tails", "Tails and scaling", _tails),
    Section("findings", "Findings", _findings),
    Section("rules", "Rules", _rules),
    Section("knobs", "Launch knobs", _knobs),
    Section("side_effects", "Side effects", _side_effects),
    Section("timeline", "Gain over time", _timeline),
    Section("phases", "Phases", _phases),
    Section("traffic", "Traffic", _traffic),
    Section("faults", "What failed", _faults),
    Section("machine", "The machine", _machine),
)
