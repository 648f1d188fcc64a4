"""Heatmaps, regime maps and curves as pictures, for papers and READMEs."""

import textwrap
from collections.abc import Iterator, Sequence
from functools import partial

from markupsafe import Markup

from autotune.core.text import printable, shorten
from autotune.report.curves import band_note, curve_key, curves
from autotune.report.grid import OVERSUBSCRIBED_MARK, any_oversubscribed, grids
from autotune.report.plot import Drawing, flow, label, stack, text_width
from autotune.report.regimes import RegimePanel
from autotune.report.sections import heatmaps, regime_maps
from autotune.report.swatch import MUTED, WHITE, Swatch
from autotune.report.tiles import key_entry
from autotune.report.unshipped import OPTIMISTIC
from autotune.report.verdict import verdict
from autotune.report.view.summary import Summary

_WIDTH, _MARGIN = 1320, 20
_MIN_TEXT_WIDTH = 640
_MAX_LINE_CHARS = 240


def figures(summary: Summary) -> Iterator[tuple[str, Drawing]]:
    """Each figure under its file's stem, the main one first. Each carries the run's caveats."""
    all_grids, caveats = grids(summary), _caveats(summary)
    sheet = partial(_sheet, summary, caveats)
    if shown := heatmaps(summary, all_grids):
        for view in shown["views"]:
            panels = [_titled(grid.collective, chart) for grid, chart in view.panels]
            key = [key_entry(view.ratios, "below 1 is faster"), *_key(shown["symbols"])]
            key += [key_entry([], f"{word}: {meaning}") for word, meaning in view.reasons]
            notes = [OPTIMISTIC, *caveats] if view.name == "best-seen" else caveats
            yield view.name, _sheet(summary, notes, view.title, panels, key)
    if shown := regime_maps(summary, all_grids):
        panels = [each for _, panel in shown["panels"] for each in _regime_maps(panel)]
        yield "regimes", sheet("What wins where", panels, shown["key"] + _key(shown["symbols"]))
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

    svg = str(figure.svg)
    if format_name == "png":
        return vl_convert.svg_to_png(svg, scale=2)
    return vl_convert.svg_to_pdf(svg) if format_name == "pdf" else svg


def _regime_maps(panel: RegimePanel) -> Iterator[Drawing]:
    key = [
        key_entry([Swatch(text="", fill=fill)], shorten(name, _MAX_LINE_CHARS), 26)
        for name, fill in panel.colours.items()
    ]
    for whose, chart in panel.maps.items():
        whole = stack([chart, flow(key, chart.width, (14, 0))], 4)
        yield _titled(f"{panel.grid.collective}: {whose}", whole)


def _key(symbols: list[tuple[Swatch, str]]) -> list[Drawing]:
    return [key_entry([look], words) for look, words in symbols]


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
