"""Heatmaps, regime maps and curves as pictures, for papers and READMEs."""

import textwrap
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from markupsafe import Markup

from autotune.core.text import printable, shorten
from autotune.report.curves import band_note, curve_key, curves
from autotune.report.drawing import Drawing, flow, label, stack, text_width
from autotune.report.grid import OVERSUBSCRIBED_MARK, Grid, any_oversubscribed, grids
from autotune.report.regimes import Regimes, has_regimes, regime_legend
from autotune.report.swatch import MUTED, WHITE, ratio_legend, swatch, symbol_legend
from autotune.report.tiles import key_entry, tile_chart, tile_width
from autotune.report.verdict import ratio_name, verdict
from autotune.report.view.summary import Summary

_WIDTH, _MARGIN = 1200, 20
_MIN_TEXT_WIDTH = 640
_MAX_LINE_CHARS = 240


def figures(summary: Summary) -> Iterator[tuple[str, Drawing]]:
    """Each figure under its file's stem, the main one first. Each carries the run's caveats."""
    all_grids = grids(summary)
    sheet = partial(_sheet, summary, _caveats(summary))
    if all_grids and summary.compares:
        yield "heatmaps", sheet(ratio_name(summary), *_heatmaps(summary, all_grids))
    if has_regimes(summary):
        yield "regimes", sheet("What wins where", *_regimes(summary, all_grids))
    for grid in all_grids:
        panels = [
            _titled(row.label, flow(pair, _WIDTH, (8, 0)))
            for row in grid.rows
            if (pair := curves(summary, row))
        ]
        if panels:
            title = f"Latency and bus bandwidth of {grid.collective}"
            key = [*curve_key(summary), label(band_note(summary), colour=MUTED)]
            yield f"curves-{grid.collective}", sheet(title, panels, key)


def render(figure: Drawing, format_name: str) -> str | bytes:
    import vl_convert

    renderers: dict[str, Callable[[str], str | bytes]] = {
        "svg": str,
        "png": partial(vl_convert.svg_to_png, scale=2),
        "pdf": vl_convert.svg_to_pdf,
    }
    return renderers[format_name](str(figure.svg))


def _heatmaps(summary: Summary, all_grids: list[Grid]) -> tuple[list[Drawing], list[Drawing]]:
    width, look = tile_width(all_grids), partial(swatch, basis=summary.basis)
    results = [result for grid in all_grids for result in grid.results]
    key = [key_entry(ratio_legend(results), "below 1 is faster")]
    key += [key_entry([look], words) for look, words in symbol_legend(results, summary.basis)]
    return [_titled(grid.collective, tile_chart(grid, look, width)) for grid in all_grids], key


def _regimes(summary: Summary, all_grids: list[Grid]) -> tuple[list[Drawing], list[Drawing]]:
    panels = []
    for grid in all_grids:
        regimes = Regimes(grid, summary.basis)
        chart = tile_chart(grid, regimes.swatch, tile_width(all_grids))
        winners = [
            key_entry([look], shorten(config.label(), _MAX_LINE_CHARS), 26)
            for config, look in regimes.winners.items()
        ]
        key = flow(winners, chart.width, (14, 0))
        panels.append(_titled(grid.collective, stack([chart, key], 4)))
    return panels, [key_entry([look], words) for look, words in regime_legend(summary, all_grids)]


def _titled(title: str, panel: Drawing) -> Drawing:
    return stack([label(title, 14, bold=True), panel], 4)


def _caveats(summary: Summary) -> list[str]:
    return [
        f"{OVERSUBSCRIBED_MARK} {caveat}"
        if name == "oversubscribed" and any_oversubscribed(summary)
        else caveat
        for name, caveat in verdict(summary).caveats.items()
    ]


def _sheet(
    summary: Summary,
    caveats: list[str],
    title: str,
    panels: Sequence[Drawing],
    key: Sequence[Drawing],
) -> Drawing:
    widest = max(panel.width for panel in panels)
    body = flow([Drawing(p.body, widest, p.height) for p in panels], _WIDTH, (32, 18))
    width, system = max(body.width, _MIN_TEXT_WIDTH), summary.system
    origin = f"{system.name}, {system.fingerprint.get('library', system.backend)}"
    notes = [
        label(line, 13, MUTED)
        for note in (origin, *caveats)
        for line in textwrap.wrap(
            shorten(printable(note).replace("`", ""), _MAX_LINE_CHARS),
            width // text_width("n", 13),
        )
    ]
    heading = stack([label(title, 20, bold=True), *notes], 2)
    whole = stack([heading, body, flow(key, width, (22, 4))], 18)
    size = (whole.width + 2 * _MARGIN, whole.height + 2 * _MARGIN)
    paper = Markup('<rect width="{}" height="{}" fill="{}"/>').format(*size, WHITE)
    return Drawing(paper + whole.at(_MARGIN, _MARGIN), *size)
