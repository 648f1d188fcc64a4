"""Pieces of SVG that know their size, and line plots made of them.

They are written directly: a charting library takes a millisecond over each of 6,000 labels.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from markupsafe import Markup, escape

from autotune.core.text import printable
from autotune.core.units import format_size, format_time_us
from autotune.report.swatch import INK, MUTED, WHITE

_LEFT, _RIGHT, _TOP, _BOTTOM, _INSET = 48, 16, 24, 22, 8
_MOST_TICKS = 5
_GRID = "#e6e9ee"
# vl-convert ships Liberation Sans, and Arial has its metrics, so labels look alike.
FONT = "Liberation Sans, Arial, Helvetica, sans-serif"
# A viewer with neither font gets one as wide as DejaVu Sans, so room is left for that.
_NARROW_EM, _USUAL_EM, _WIDE_EM = 0.37, 0.64, 0.95
_EMS = dict.fromkeys("fijlrtI .,:;/'()-", _NARROW_EM) | dict.fromkeys("mwMW%=…", _WIDE_EM)
_MOST_SQUEEZE = 1.25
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


@lru_cache(maxsize=4096)
def text_width(text: str, size: int = 12) -> int:
    """Estimate a text's width, generously."""
    return math.ceil(size * sum(_EMS.get(char, _USUAL_EM) for char in text))


def wrapped(text: str, room: float, size: int) -> list[str]:
    """A name in one line, or else in two that part at the joint nearest to its middle."""
    if text_width(text, size) <= room * _MOST_SQUEEZE:
        return [text]
    if not (joints := [found.end() for found in re.finditer(r"[-_/ ,=](?=\w)", text)]):
        return [f"{text[: len(text) // 2]}-", text[len(text) // 2 :]]
    cut = min(joints, key=lambda joint: abs(2 * joint - len(text)))
    return [text[:cut].rstrip("_ "), text[cut:]]


def fitted(text: str, room: float, size: int) -> str:
    """The escaped end of a <text> element. What is too wide is squeezed, and then cut."""
    text = printable(text)[: int(room)]
    while text[1:] and text_width(text, size) > room * _MOST_SQUEEZE:
        text = f"{text[:-2]}…"
    is_wide = text_width(text, size) > room
    squeeze = f' textLength="{room:.0f}" lengthAdjust="spacingAndGlyphs"' if is_wide else ""
    return f"{squeeze}>{escape(text)}</text>"


def text_at(x: float, y: float, text: str) -> Markup:
    return Markup(f'<text x="{x:.0f}" y="{y:.0f}">{escape(printable(text))}</text>')


def group(parts: Iterable[Markup], **attributes: object) -> Markup:
    """Wrap parts in an SVG group. `font_size=11` gives the attribute `font-size`."""
    shared = "".join(
        f' {name.rstrip("_").replace("_", "-")}="{escape(value)}"'
        for name, value in attributes.items()
    )
    return Markup(f"<g{shared}>{''.join(map(escape, parts))}</g>")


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


@dataclass(frozen=True, kw_only=True)
class Axis:
    low: float
    high: float
    ticks: Sequence[tuple[float, str]]
    title: str = ""
    is_log: bool = False

    def share(self, value: float) -> float:
        """How far along the axis a value lies, from 0 to 1."""
        scaled: Callable[[float], float] = _log if self.is_log else float
        low, high = scaled(self.low), scaled(self.high)
        return min(max((scaled(value) - low) / (high - low), 0), 1) if high > low else 0.5


class Point(NamedTuple):
    x: float
    y: float
    band: tuple[float, float] | None = None
    has_dot: bool = True


@dataclass(frozen=True, kw_only=True)
class Pen:
    name: str
    colour: str
    is_dashed: bool = False
    """Dashes and hollow dots are for what is unconfirmed."""


Line = tuple[Pen, Sequence[Point]]


def size_axis(sizes: Sequence[int]) -> Axis:
    low, high = min(sizes), max(sizes)
    powers = range(max(low - 1, 0).bit_length(), high.bit_length())
    steps = ([2**n for n in powers if n % step == 0] for step in (1, 2, 3, 5, 6, 8, 10, 20))
    ticks = next(ticks for ticks in steps if len(ticks) < _MOST_TICKS)
    if len(ticks) < 2:
        ticks = sorted({low, high})
    return Axis(low=low, high=high, ticks=[(t, format_size(t)) for t in ticks], is_log=True)


def time_axis(times_us: Sequence[float], title: str) -> Axis:
    low, high = min(times_us) / 1.25, max(times_us) * 1.25
    decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for leads in ((1, 1.5, 2, 3, 4, 5, 6, 8), (1, 2, 5), (1, 3), (1,)):
        ticks = [t for n in decades for lead in leads if low <= (t := lead * 10.0**n) <= high]
        if len(ticks) <= _MOST_TICKS + 1:
            break
    ticks = ticks[:: -(-len(ticks) // (_MOST_TICKS + 1)) or 1]
    labels = [(t, format_time_us(t).replace(".00 s", " s")) for t in ticks]
    return Axis(low=low, high=high, ticks=labels, title=title, is_log=True)


def linear_axis(high: float, title: str = "", low: float = 0) -> Axis:
    """An axis that ends at a round number at or above `high`."""
    span = high - low or 1
    power = 10.0 ** math.floor(math.log10(span / _MOST_TICKS))
    step = next(lead * power for lead in (1, 2, 5, 10, 20) if span <= lead * power * _MOST_TICKS)
    first, last = math.floor(low / step + 1e-9), math.ceil((low + span) / step - 1e-9)
    ticks = [(n * step, f"{n * step:g}") for n in range(first, last + 1)]
    return Axis(low=first * step, high=last * step, ticks=ticks, title=title)


def plot(
    x: Axis,
    y: Axis,
    lines: Sequence[Line],
    *,
    size: tuple[int, int] = (280, 190),
    stamp: str = "",
    tiles: Sequence[tuple[float, int]] = (),
) -> Drawing:
    """Draw lines. `stamp` names the figures' basis, and `tiles` gives each x a tooltip."""
    width, height = size
    right, bottom = width - _RIGHT, height - _BOTTOM

    def across(value: float) -> float:
        return _LEFT + _INSET + x.share(value) * (right - _LEFT - 2 * _INSET)

    def up(value: float) -> float:
        return bottom - y.share(value) * (bottom - _TOP)

    def path(points: Iterable[tuple[float, float]]) -> list[str]:
        return [f"{across(a):.0f},{up(b):.1f}" for a, b in points]

    rules = "".join(f"M{_LEFT},{up(tick):.0f}H{right}" for tick, _ in y.ticks)
    rules += "".join(f"M{across(tick):.0f},{_TOP}V{bottom + 4}" for tick, _ in x.ticks)
    labels = [
        text_at(0, 11, y.title),
        group((text_at(_LEFT - 5, up(t) + 4, name) for t, name in y.ticks), text_anchor="end"),
        group((text_at(across(t), height - 5, name) for t, name in x.ticks), text_anchor="middle"),
    ]
    if stamp:
        words = text_at(right, 11, stamp)
        labels.append(group([words], text_anchor="end", font_style="italic", fill="#8a5a00"))
    shapes = [f'<path d="{rules}" stroke="{_GRID}"/>']
    for pen, points in lines:
        if any(point.band for point in points):
            edges = [(point.x, point.band or (point.y, point.y)) for point in points]
            outline = [(a, b[0]) for a, b in edges] + [(a, b[1]) for a, b in reversed(edges)]
            shapes.append(_band(pen, path(outline)))
    for pen, points in lines:
        dots = path(point[:2] for point in points if point.has_dot)
        shapes.append(_stroke(pen, path(point[:2] for point in points), dots))
    shapes += _strips([(across(value), index) for value, index in tiles], right, bottom)
    return Drawing(Markup("".join(shapes)) + group(labels, fill=MUTED, font_size=11), *size)


def pen_key(pen: Pen, has_band: bool = True) -> Drawing:
    band = _band(pen, ["0,3", "30,3", "30,15", "0,15"]) if has_band else ""
    sample = Markup(band + _stroke(pen, ["0,9", "30,9"], ["15,9"]))
    words = group([text_at(37, 13, pen.name)], fill=MUTED)
    return Drawing(sample + words, 37 + text_width(pen.name), 18)


def _log(value: float) -> float:
    """The logarithm, with zero bytes placed a little before one byte."""
    return math.log(value if value > 0 else 0.5)


def _band(pen: Pen, outline: list[str]) -> str:
    return f'<path d="M{" ".join(outline)}z" fill="{pen.colour}" opacity=".18"/>'


def _stroke(pen: Pen, line: list[str], dots: list[str]) -> str:
    dashes = ' stroke-dasharray="4 3"' if pen.is_dashed else ""
    spots = "".join(f"M{dot}h.01" for dot in dots)
    hole = f'<path d="{spots}" stroke="{WHITE}" stroke-width="3"/>' if pen.is_dashed else ""
    dot_size = 9 if len(line) == 1 else 6 if hole else 4.5
    return (
        f'<g fill="none" stroke="{pen.colour}" stroke-linejoin="round">'
        f'<path d="M{" ".join(line)}" stroke-width="1.6"{dashes}/><g stroke-linecap="round">'
        f'<path d="{spots}" stroke-width="{dot_size}"/>{hole}</g></g>'
    )


def _strips(places: list[tuple[float, int]], right: int, bottom: int) -> Iterator[str]:
    if not places:
        return
    edges = [_LEFT, *(round((a + b) / 2) for (a, _), (b, _) in pairwise(places)), right]
    yield '<g class="strips" fill="none">'
    for (_, index), (start, end) in zip(places, pairwise(edges), strict=True):
        yield f'<path data-tile="{index}" d="M{start},{_TOP}H{end}V{bottom}H{start}z"/>'
    yield "</g>"
