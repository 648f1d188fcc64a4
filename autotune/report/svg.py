"""Charts as inline SVG.

They are drawn when the report is written, so it needs no charting library to open or print.
"""

import re
from collections.abc import Callable
from functools import lru_cache

import vl_convert
from markupsafe import Markup

from autotune.analysis.summary import CellResult
from autotune.report.charts import CONFIG, TILE_GAP, TILE_HEIGHT, Spec, axes_chart
from autotune.report.grid import Grid
from autotune.report.swatch import Swatch

# Vega's outermost group has its origin at the plot's top left corner.
_PLOT_GROUP = re.compile(r"<g [^>]*>")
_TILE = Markup(
    '<rect data-tile="{index}"{hollow} x="{x}" y="{y}" width="{width}" height="{height}" '
    'fill="{look.fill}"/><text x="{centre}" y="{baseline}" fill="{look.ink}">{look.text}</text>'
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
    for index, result in enumerate(grid.results):
        row, column = divmod(index, len(grid.columns))
        swatch = look(result)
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
    axes = _axes(grid.columns, tuple(row.label for row in grid.rows), width)
    plot = f'<g class="tiles">{"".join(tiles)}</g>'
    return Markup(_PLOT_GROUP.sub(lambda group: group[0] + plot, axes, count=1))


@lru_cache(maxsize=32)
def _axes(columns: tuple[str, ...], rows: tuple[str, ...], width: int) -> str:
    return str(inline_svg(axes_chart(columns, rows, width)))
