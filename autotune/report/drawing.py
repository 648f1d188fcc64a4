"""Pieces of SVG that know their size. The page and the figures are made of the same ones.

They are written directly: a large report has 6,000 tiles and 200 plots, and a charting library
takes about a millisecond over each label.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from markupsafe import Markup

from autotune.core.text import printable
from autotune.report.swatch import INK

# vl-convert ships Liberation Sans, and Arial has its metrics, so labels fit in every viewer.
FONT = "Liberation Sans, Arial, Helvetica, sans-serif"
_CHAR_WIDTH_EM = 0.53
_SVG = Markup(
    '<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}" '
    'font-family="{2}" font-size="12">{3}</svg>'
)


@dataclass(frozen=True)
class Drawing:
    body: Markup
    width: int
    height: int

    @property
    def svg(self) -> Markup:
        return _SVG.format(self.width, self.height, FONT, self.body)

    def at(self, x: float, y: float) -> Markup:
        return Markup('<g transform="translate({:g},{:g})">{}</g>').format(x, y, self.body)


def text_width(text: str, size: int = 12) -> int:
    """Estimate a text's width, closely enough for ordinary words and numbers."""
    return round(len(text) * size * _CHAR_WIDTH_EM)


def text_at(x: float, y: float, text: str) -> Markup:
    return Markup('<text x="{:.0f}" y="{:.0f}">{}</text>').format(x, y, printable(text))


def group(parts: Iterable[Markup], **attributes: object) -> Markup:
    """Wrap parts in an SVG group. `font_size=11` gives the attribute `font-size`."""
    shared = Markup().join(
        Markup(' {}="{}"').format(name.rstrip("_").replace("_", "-"), value)
        for name, value in attributes.items()
    )
    return Markup("<g{}>{}</g>").format(shared, Markup().join(parts))


def label(text: str, size: int = 12, colour: str = INK, *, bold: bool = False) -> Drawing:
    weight = "bold" if bold else "normal"
    body = group([text_at(0, size, text)], font_size=size, fill=colour, font_weight=weight)
    return Drawing(body, text_width(text, size + 2 if bold else size), round(size * 1.4))


def stack(parts: Sequence[Drawing], gap: int = 0) -> Drawing:
    return flow(parts, width=0, gap=(0, gap))


def flow(parts: Sequence[Drawing], width: int, gap: tuple[int, int]) -> Drawing:
    """Place parts from left to right, and start a new row where `width` would be passed."""
    placed, x, y, right, bottom = [], 0, 0, 0, 0
    for part in parts:
        if x and x + part.width > width:
            x, y = 0, bottom + gap[1]
        placed.append(part.at(x, y))
        right, bottom = max(right, x + part.width), max(bottom, y + part.height)
        x += part.width + gap[0]
    return Drawing(Markup().join(placed), right, bottom)
