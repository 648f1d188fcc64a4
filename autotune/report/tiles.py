"""Grids of labelled tiles, for heatmaps and regime maps."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import groupby

from markupsafe import Markup

from autotune.evidence.cell_results import CellResult, Outcome
from autotune.report.grid import Grid
from autotune.report.plot import Drawing, fitted, group, text_at, text_width, wrapped
from autotune.report.swatch import MUTED, SYMBOLS, UNCONFIRMED_INK, Swatch

# Two panels fill a wide page, and one a narrow or a printed page.
PANEL_WIDTH = 640
_HEIGHT, _GAP, _BASELINE, _LINE, _CAPTION_SIZE = 26, 2, 17, 11, 9
_LABEL_GAP, _AXIS_HEIGHT, _PADDING = 8, 32, 6
_NARROWEST, _NARROW, _ROOMY, _WIDEST, _MOST_ROOMY = 36, 46, 54, 110, 18
_HOLLOW = Markup(' stroke="#b4bcc7" stroke-dasharray="2 3" class="hollow"')
_DASHED = Markup(f' stroke="{UNCONFIRMED_INK}" stroke-dasharray="4 2" class="unsure"')


def tile_width(all_grids: list[Grid]) -> int:
    """One width for a whole report: the widest grid fills a panel, if its sizes fit into one."""
    columns = max(len(grid.columns) for grid in all_grids)
    width = (PANEL_WIDTH - max(map(_left, all_grids))) // columns
    if width >= _NARROW:
        return min(width, _WIDEST)
    return _ROOMY if columns <= _MOST_ROOMY else _NARROWEST


def tile_chart(grid: Grid, look: Callable[[CellResult], Swatch], width: int) -> Drawing:
    """Draw a grid. Each tile's `data-tile` is its index in `grid.results`, for the tooltip."""
    swatches = [look(result) for result in grid.results]
    word = replace(SYMBOLS[Outcome.UNAFFECTED], text="unaffected")
    spans = [
        (word if run[1:] else swatches[run[0]], run)
        for swatch, whole in _stretches(swatches, grid)
        for run in ([whole] if swatch == SYMBOLS[Outcome.UNAFFECTED] else [[i] for i in whole])
    ]
    return _chart(grid, spans, width)


def region_chart(grid: Grid, look: Callable[[CellResult], Swatch], width: int) -> Drawing:
    """Draw a grid in which like neighbours of a row make one region, with room for its name."""
    return _chart(grid, list(_stretches([look(r) for r in grid.results], grid)), width, 1)


def _stretches(swatches: list[Swatch], grid: Grid) -> Iterator[tuple[Swatch, list[int]]]:
    columns = len(grid.columns)
    for (_, swatch), run in groupby(range(len(swatches)), lambda i: (i // columns, swatches[i])):
        yield swatch, list(run)


def _chart(
    grid: Grid, spans: Sequence[tuple[Swatch, list[int]]], width: int, least_lines: int = 0
) -> Drawing:
    lines = max(len(_captions(look, len(run) * width)) - (not look.text) for look, run in spans)
    height = _HEIGHT + _LINE * max(lines, least_lines)
    left, bottom = _left(grid), len(grid.rows) * height

    def corner(index: int) -> tuple[int, int]:
        row, column = divmod(index, len(grid.columns))
        return left + column * width, row * height

    tiles, overlays = [], []
    for look, run in spans:
        number = "" if run[1:] else f' data-tile="{run[0]}"'
        tiles.append(_tile(look, *corner(run[0]), (len(run) * width, height), number))
        overlays += [
            '<path data-tile="{}" d="M{},{}h{w}v{}h-{w}z"/>'.format(i, *corner(i), height, w=width)
            for i in (run if run[1:] else ())
        ]
    scales = (
        text_at(left - _LABEL_GAP, (index + 0.5) * height + 4, row.label)
        for index, row in enumerate(grid.rows)
    )
    sizes = (
        text_at(left + (column + 0.5) * width, bottom + 15 + 13 * line, part)
        for column, size in enumerate(grid.columns)
        for line, part in enumerate(size.split())
    )
    body = (
        group([Markup("".join(tiles))], text_anchor="middle")
        + group([Markup("".join(overlays))], class_="strips", fill="none")
        + group(scales, text_anchor="end", fill=MUTED, font_size=11)
        + group(sizes, text_anchor="middle", fill=MUTED, font_size=11)
    )
    return Drawing(body, left + len(grid.columns) * width, bottom + _AXIS_HEIGHT)


def _left(grid: Grid) -> int:
    return max(text_width(row.label, 11) for row in grid.rows) + _LABEL_GAP


def key_entry(looks: Iterable[Swatch], meaning: str, width: int = 44) -> Drawing:
    """Some tiles in a row, followed by what they mean."""
    tiles = [_tile(look, n * width, 0, (width, _HEIGHT)) for n, look in enumerate(looks)]
    left = len(tiles) * width + 5
    words = group([text_at(left, _BASELINE, meaning)], fill=MUTED)
    body = group(map(Markup, tiles), text_anchor="middle") + words
    return Drawing(body, left + text_width(meaning), _HEIGHT)


def _tile(look: Swatch, x: int, y: int, size: tuple[int, int], attribute: str = "") -> str:
    box, texts = _parts(look, *size)
    words = "".join(f'<text x="{x + size[0] // 2}" y="{y + down}"{rest}' for down, rest in texts)
    return f'<rect{attribute} x="{x + _GAP // 2}" y="{y + _GAP // 2}"{box}/>{words}'


@lru_cache(maxsize=4096)
def _captions(look: Swatch, width: int) -> tuple[str, ...]:
    """Beside a figure, names need a wide tile. Alone, they are cut to fit any."""
    if look.text and width < _NARROW:
        return look.caption[:1] if look.is_unsure else ()
    room = width - _PADDING
    return tuple(part for line in look.caption for part in wrapped(line, room, _CAPTION_SIZE))[:4]


@lru_cache(maxsize=4096)
def _parts(look: Swatch, width: int, height: int) -> tuple[str, list[tuple[int, str]]]:
    """The escaped end of a tile's box, and of each of its texts with its distance from the top."""
    outline = _HOLLOW if look.hollow else _DASHED if look.is_unsure else ""
    box = f' width="{width - _GAP}" height="{height - _GAP}" fill="{look.fill}"{outline}'
    figure, captions = look.text + look.mark, _captions(look, width)
    room, ink = width - _PADDING, f' fill="{look.ink}"'
    top = (height - _LINE * len(captions) - (14 if figure else 0)) // 2
    texts = []
    if figure:
        style = ' font-style="italic" font-size="11"' if look.mark else ""
        texts.append((top + 11, f"{ink}{style}{fitted(figure, room, 11)}"))
        top += 14
    for line, text in enumerate(captions):
        is_title = not (figure or line) and text_width(text, 11) <= room
        size = 11 if is_title else _CAPTION_SIZE
        rest = f'{ink} font-size="{size}"{fitted(text, room, size)}'
        texts.append((top + 9 + _LINE * line, rest))
    return box, texts
