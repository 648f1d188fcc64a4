"""Vega-Lite specifications for grids of labelled tiles, which heatmaps and regime maps both are.

Altair takes longer over a chart's data than Vega takes to draw it, so each specification is
built once and gets its rows afterwards.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import altair as alt

from autotune.analysis.summary import CellResult
from autotune.report.grid import Grid
from autotune.report.swatch import MUTED, Swatch

Spec = dict[str, Any]

# vl-convert ships Liberation Sans, and Arial has its metrics, so labels fit in every viewer.
FONT = "Liberation Sans, Arial, Helvetica, sans-serif"
CONFIG: Spec = {"font": FONT, "view": {"stroke": None}}
TILE_HEIGHT = 26
TILE_GAP = 2


def tile_width(all_grids: list[Grid]) -> int:
    """One width for a whole report, narrower where there are many sizes."""
    columns = max((len(grid.columns) for grid in all_grids), default=0)
    return 56 if columns <= 7 else 42 if columns <= 24 else 34


def tile_chart(grid: Grid, look: Callable[[CellResult], Swatch], width: int) -> Spec:
    tiles = [
        {"size": size, "scale": row.label, **_fields(look(result))}
        for row in grid.rows
        for size, result in zip(grid.columns, row.results, strict=True)
    ]
    return _tile_spec(width) | {"data": {"values": tiles}}


def axes_chart(columns: tuple[str, ...], rows: tuple[str, ...], width: int) -> Spec:
    """A tile chart's axes around an empty plot."""
    domains = {"x": columns, "y": rows}
    spec = _tile_spec(width)
    encoding = {
        name: channel | {"scale": channel["scale"] | {"domain": list(domains[name])}}
        for name, channel in spec["encoding"].items()
    }
    return spec | {"encoding": encoding, "layer": [{"mark": "rect"}], "data": {"values": []}}


def legend_chart(entries: list[tuple[Swatch, str]], width: int) -> Spec:
    """Draw swatches in a line, each followed by its meaning."""
    tiles, left = [], 0.0
    for look, meaning in entries:
        tiles.append({"left": left, "meaning": meaning, **_fields(look)})
        left += width + (6 * len(meaning) + 24 if meaning else 0)
    base = alt.Chart().encode(x=alt.X("left:Q", scale=None))
    middle = (TILE_HEIGHT - TILE_GAP) / 2
    layers = (
        _boxes(base, width, xOffset=width / 2, y=middle),
        _labels(base, dx=width / 2, y=middle),
        base.mark_text(align="left", dx=width + 5, y=middle, color=MUTED, fontSize=12).encode(
            text="meaning:N"
        ),
    )
    chart = alt.layer(*layers).properties(width=left, height=TILE_HEIGHT)
    return _bare(chart) | {"data": {"values": tiles}}


def _fields(look: Swatch) -> Spec:
    return {"text": look.text, "fill": look.fill, "ink": look.ink, "hollow": look.hollow}


@cache
def _tile_spec(width: int) -> Spec:
    axis: Spec = {"title": None, "domain": False, "ticks": False, "labelColor": MUTED}
    sizes = alt.Axis(
        labelAngle=0, labelExpr="split(datum.label, ' ')", labelFontSize=11, labelPadding=5, **axis
    )
    scales = alt.Axis(labelFontSize=12, labelPadding=8, labelLimit=0, **axis)
    chart = alt.layer(_boxes(alt.Chart(), width), _labels(alt.Chart())).encode(
        x=alt.X("size:O", sort=None, axis=sizes, scale=alt.Scale(type="point", padding=0.5)),
        y=alt.Y("scale:O", sort=None, axis=scales, scale=alt.Scale(type="point", padding=0.5)),
    )
    return _bare(chart.properties(width=alt.Step(width), height=alt.Step(TILE_HEIGHT)))


def _boxes(base: alt.Chart, width: int, **position: Any) -> alt.Chart:
    boxes: alt.Chart = base.mark_rect(
        width=width - TILE_GAP,
        height=TILE_HEIGHT - TILE_GAP,
        stroke=alt.ExprRef("datum.hollow ? '#b4bcc7' : null"),
        strokeDash=alt.ExprRef("datum.hollow ? [2, 3] : null"),
        **position,
    ).encode(fill=alt.Fill("fill:N", scale=None))
    return boxes


def _labels(base: alt.Chart, **position: Any) -> alt.Chart:
    labels: alt.Chart = base.mark_text(fontSize=12, **position).encode(
        text="text:N", color=alt.Color("ink:N", scale=None)
    )
    return labels


def _bare(chart: Any) -> Spec:
    """A chart without data or top-level settings, so that it can also be part of another."""
    spec: Spec = chart.to_dict(validate=False, context={"top_level": False})
    spec.pop("data", None)
    for layer in spec["layer"]:
        layer.pop("data", None)
    return spec
