"""The heatmaps as one picture, for papers and READMEs."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import vl_convert

from autotune.analysis.summary import Summary
from autotune.core.errors import InputError, not_known
from autotune.core.files import write_atomically
from autotune.report.charts import CONFIG, Spec, legend_chart, tile_chart, tile_width
from autotune.report.grid import OVERSUBSCRIBED_MARK, Grid, any_oversubscribed, grids
from autotune.report.swatch import INK, MUTED, WHITE, ratio_legend, swatch, symbol_legend
from autotune.report.text import printable, shorten
from autotune.report.verdict import verdict

_RENDERERS: dict[str, Callable[..., str | bytes]] = {
    ".png": partial(vl_convert.vegalite_to_png, scale=2),
    ".svg": vl_convert.vegalite_to_svg,
    ".pdf": vl_convert.vegalite_to_pdf,
}
_TARGET_WIDTH = 1200
_ROW_LABEL_WIDTH = 100
_MAX_LINE_CHARS = 160


def save_heatmaps(summary: Summary, path: Path) -> None:
    """Write a PNG, SVG or PDF, as the suffix says. The run's caveats are part of the picture."""
    render = _RENDERERS.get(path.suffix.lower())
    if render is None:
        raise InputError(f"{path}: {not_known('suffix', path.suffix, _RENDERERS)}")
    all_grids = grids(summary)
    if not all_grids:
        raise InputError(f"{summary.folder} has no cells to draw. Tune again to measure some.")
    spec = {
        "title": _title(summary),
        "vconcat": [_panels(all_grids), _legend(all_grids)],
        "spacing": 22,
        "padding": 20,
        "background": WHITE,
        "config": CONFIG,
    }
    write_atomically(path, render(spec, allowed_base_urls=[]))


def _title(summary: Summary) -> Spec:
    result, system = verdict(summary), summary.system
    library = system.fingerprint.get("library", system.backend)
    lines = [f"Tuned time / default time on {system.name}, {library}"]
    for label, caveat in result.caveats.items():
        marked = label == "oversubscribed" and any_oversubscribed(summary)
        lines.append(f"{OVERSUBSCRIBED_MARK} {caveat}" if marked else caveat)
    return {
        "text": result.headline,
        "subtitle": [shorten(printable(line), _MAX_LINE_CHARS) for line in lines],
        "anchor": "start",
        "color": INK,
        "fontSize": 20,
        "offset": 20,
        "subtitleColor": MUTED,
        "subtitleFontSize": 13,
        "subtitleLineHeight": 18,
        "subtitlePadding": 8,
    }


def _panels(all_grids: list[Grid]) -> Spec:
    width = tile_width(all_grids)
    panel_width = _ROW_LABEL_WIDTH + width * max(len(grid.columns) for grid in all_grids)
    title = {"anchor": "start", "frame": "group", "color": INK, "fontSize": 14}
    return {
        "concat": [
            tile_chart(grid, swatch, width) | {"title": title | {"text": grid.collective}}
            for grid in all_grids
        ],
        "columns": max(_TARGET_WIDTH // panel_width, 1),
        "spacing": {"row": 18, "column": 32},
    }


def _legend(all_grids: list[Grid]) -> Spec:
    results = [result for grid in all_grids for result in grid.results]
    *ramp, last = ratio_legend(results)
    entries = [*((look, "") for look in ramp), (last, "below 1 is faster")]
    return legend_chart(entries + symbol_legend(results), width=38)
