"""Grids of labelled tiles, for heatmaps and regime maps."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import groupby

from markupsafe import Markup

from autotune.evidence.cell_results import CellResult, Outcome
from autotune.report.grid import Grid
from autotune.report.plot import Drawing, group, text_at, text_width
from autotune.report.swatch import MUTED, SYMBOLS, Swatch

_HEIGHT, _GAP, _BASELINE = 26, 2, 17
_LABEL_GAP, _AXIS_HEIGHT = 8, 32
_HOLLOW = Markup(' stroke="#b4bcc7" stroke-dasharray="2 3" class="hollow"')


def tile_width(all_grids: list[Grid]) -> int:
    """One width for a whole report, narrower where there are many sizes."""
    columns = max((len(grid.columns) for grid in all_grids), default=0)
    return 56 if columns <= 7 else 42 if columns <= 24 else 34


def tile_chart(grid: Grid, look: Callable[[CellResult], Swatch], width: int) -> Drawing:
    """Draw a grid. Each tile's `data-tile` is its index in `grid.results`, for the tooltip."""
    left = max(text_width(row.label) for row in grid.rows) + _LABEL_GAP
    bottom = len(grid.rows) * _HEIGHT

    def corner(index: int) -> tuple[int, int]:
        row, column = divmod(index, len(grid.columns))
        return left + column * width, row * _HEIGHT

    swatches = [look(result) for result in grid.results]
    stretches = list(_unaffected_stretches(swatches, len(grid.columns)))
    spelled_out = {index for stretch in stretches for index in stretch}
    tiles = [
        _tile(swatch, *corner(index), width, f'data-tile="{index}"', index not in spelled_out)
        for index, swatch in enumerate(swatches)
    ]
    word = replace(SYMBOLS[Outcome.UNAFFECTED], text="unaffected")
    tiles += [
        _tile(word, *corner(stretch[0]), len(stretch) * width, 'pointer-events="none"')
        for stretch in stretches
    ]
    scales = (
        text_at(left - _LABEL_GAP, index * _HEIGHT + _BASELINE, row.label)
        for index, row in enumerate(grid.rows)
    )
    sizes = (
        text_at(left + (column + 0.5) * width, bottom + 15 + 13 * line, part)
        for column, size in enumerate(grid.columns)
        for line, part in enumerate(size.split())
    )
    body = (
        group(tiles, text_anchor="middle")
        + group(scales, text_anchor="end", fill=MUTED)
        + group(sizes, text_anchor="middle", fill=MUTED, font_size=11)
    )
    return Drawing(body, left + len(grid.columns) * width, bottom + _AXIS_HEIGHT)


def key_entry(looks: list[Swatch], meaning: str, width: int = 38) -> Drawing:
    """Some tiles in a row, followed by what they mean."""
    tiles = (_tile(look, index * width, 0, width) for index, look in enumerate(looks))
    left = len(looks) * width + 5
    words = group([text_at(left, _BASELINE, meaning)], fill=MUTED)
    return Drawing(group(tiles, text_anchor="middle") + words, left + text_width(meaning), _HEIGHT)


def _tile(
    look: Swatch, x: int, y: int, width: int, attribute: str = "", has_text: bool = True
) -> Markup:
    box, text = _styles(look)
    svg = (
        f'<rect {attribute} x="{x + _GAP // 2}" y="{y + _GAP // 2}" '
        f'width="{width - _GAP}" height="{_HEIGHT - _GAP}"{box}/>'
    )
    if has_text and (look.text or look.mark):
        svg += f'<text x="{x + width // 2}" y="{y + _BASELINE}"{text}</text>'
    return Markup(svg)


@lru_cache(maxsize=4096)
def _styles(look: Swatch) -> tuple[str, str]:
    """The escaped ends of a tile's box and of its text."""
    box = Markup(' fill="{}"{}').format(look.fill, _HOLLOW if look.hollow else "")
    if not look.mark:
        return box, Markup(' fill="{}">{}').format(look.ink, look.text)
    text = Markup(' fill="{}" font-style="italic" font-size="11">{}{}')
    return box, text.format(look.ink, look.text, look.mark)


def _unaffected_stretches(swatches: list[Swatch], columns: int) -> Iterator[list[int]]:
    """Neighbouring unaffected tiles of a row, which together have room for the word."""
    for (_, swatch), run in groupby(range(len(swatches)), lambda i: (i // columns, swatches[i])):
        if swatch == SYMBOLS[Outcome.UNAFFECTED] and len(indices := list(run)) > 1:
            yield indices
