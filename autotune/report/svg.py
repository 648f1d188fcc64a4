"""Charts as inline SVG.

They are drawn when the report is written, so it needs no charting library to open or print.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import groupby

import vl_convert
from markupsafe import Markup

from autotune.analysis.summary import CellResult, Outcome
from autotune.report.charts import CONFIG, TILE_GAP, TILE_HEIGHT, Spec, axes_chart
from autotune.report.grid import Grid
from autotune.report.swatch import SYMBOLS, Swatch

# Vega's outermost group has its origin at the plot's top left corner.
_PLOT_GROUP = re.compile(r"<g [^>]*>")
_TILE = Markup(
    '<rect data-tile="{index}"{hollow} x="{x}" y="{y}" width="{width}" height="{height}" '
    'fill="{look.fill}"/><text x="{centre}" y="{baseline}" fill="{look.ink}">{look.text}</text>'
)
_STRETCH = Markup(
    '<rect x="{x}" y="{y}" width="{width}" height="{height}" fill="{look.fill}" '
    'pointer-events="none"/><text x="{centre}" y="{baseline}" fill="{look.ink}">unaffected</text>'
)
_HOLLOW = Markup(' class="hollow"')
_BASELINE = 17


def inline_svg(spec: Spec) -> Markup:
    settings = {"config": CONFIG, "padding": 1, "background": None}
    return Markup(vl_convert.vegalite_to_svg(spec | settings, allowed_base_urls=[]))


def tile_svg(grid: Grid, look: Callable[[CellResult], Swatch], width: int) -> Markup:
    """Draw a tile chart. `data-tile` is an index into `grid.results`, for the tooltip.

    Vega draws only the axes. It measures every label that it draws, at nearly a millisecond a
    tile, and a large report has over 6,000 tiles.
    """
    tiles = []
    swatches = [look(result) for result in grid.results]
    stretches = list(_unaffected_stretches(swatches, len(grid.columns)))
    spelled_out = {index for stretch in stretches for index in stretch}
    for index, swatch in enumerate(swatches):
        row, column = divmod(index, len(grid.columns))
        if index in spelled_out:
            swatch = replace(swatch, text="")
        tiles.append(
            _TILE.format(
                index=index,
                look=swatch,
                hollow=_HOLLOW if swatch.hollow else "",
                x=column * width + TILE_GAP // 2,
                y=row * TILE_HEIGHT + TILE_GAP // 2,
                width=width - TILE_GAP,
                height=TILE_HEIGHT - TILE_GAP,
                centre=column * width + width // 2,
                baseline=row * TILE_HEIGHT + _BASELINE,
            )
        )
    for stretch in stretches:
        row, column = divmod(stretch[0], len(grid.columns))
        tiles.append(
            _STRETCH.format(
                look=swatches[stretch[0]],
                x=column * width + TILE_GAP // 2,
                y=row * TILE_HEIGHT + TILE_GAP // 2,
                width=len(stretch) * width - TILE_GAP,
                height=TILE_HEIGHT - TILE_GAP,
                centre=column * width + len(stretch) * width // 2,
                baseline=row * TILE_HEIGHT + _BASELINE,
            )
        )
    axes = _axes(grid.columns, tuple(row.label for row in grid.rows), width)
    plot = f'<g class="tiles">{"".join(tiles)}</g>'
    return Markup(_PLOT_GROUP.sub(lambda group: group[0] + plot, axes, count=1))


def _unaffected_stretches(swatches: list[Swatch], columns: int) -> Iterator[list[int]]:
    """Neighbouring unaffected tiles of a row, which together have room for the word."""
    for (_, swatch), group in groupby(range(len(swatches)), lambda i: (i // columns, swatches[i])):
        if swatch == SYMBOLS[Outcome.UNAFFECTED] and len(indices := list(group)) > 1:
            yield indices


@lru_cache(maxsize=32)
def _axes(columns: tuple[str, ...], rows: tuple[str, ...], width: int) -> str:
    return str(inline_svg(axes_chart(columns, rows, width)))
