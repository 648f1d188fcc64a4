"""A profile for a range as a map of regions over size and scale.

Each measured scale is a row in full colour. The scales between two of them share one hatched
band, so that a gap of 255 counts takes no more room than a few rows.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby

from markupsafe import Markup

from autotune.core.cell import Scale
from autotune.core.choices import choice_label, choice_name
from autotune.core.errors import InputError
from autotune.core.grouping import grouped
from autotune.core.ladder import lines_of
from autotune.core.spec import MOST_SCALES
from autotune.core.units import format_size
from autotune.evidence.cell_results import Basis, Outcome
from autotune.profile.model import Bridge, Profile, Rule
from autotune.profile.scale_range import ScaleRange, varying_count
from autotune.report.grid import Grid
from autotune.report.plot import Axis, Drawing, fitted, group, text_at, text_width
from autotune.report.swatch import INK, MARKS, MUTED, SYMBOLS, WHITE
from autotune.report.view.summary import Summary

_ROW, _SLICE, _LEAST_BAND, _MOST_BAND = 22, 6, 14, 36
_LABEL_GAP, _MARGIN, _AXIS_HEIGHT, _NAME_WIDTH, _MOST_TICKS = 8, 16, 22, 24, 9
_DEFAULT = SYMBOLS[Outcome.DEFAULT_KEPT].fill
_HATCH = Markup(
    '<pattern id="{}" width="5" height="5" patternUnits="userSpaceOnUse" '
    'patternTransform="rotate(45)"><rect width="5" height="5" fill="#fff" fill-opacity=".3"/>'
    '<rect width="1.6" height="5" fill="#fff" fill-opacity=".8"/></pattern>'
)
_Extent = tuple[float, float]


def bridges_in(profile: Profile, grid: Grid) -> list[Bridge]:
    """A map's bridges, in the order of their tooltips, which follow those of the grid's cells."""
    return [bridge for bridge in profile.bridges if bridge.collective == grid.collective]


@dataclass(frozen=True)
class _Frame:
    sizes: Axis
    left: int
    width: int
    rows: Mapping[Scale, _Extent]
    bands: Mapping[_Extent, list[Scale]]

    def x(self, size: float) -> float:
        return self.left + self.sizes.share(size) * self.width

    def across(self, rule: Rule) -> _Extent:
        return self.x(rule.min_bytes), self.x(rule.max_bytes + 1)


def region_map(
    summary: Summary,
    grid: Grid,
    rules: Sequence[Rule],
    colours: Mapping[str, str],
    width: int,
    defaults: Sequence[Rule] = (),
) -> Drawing:
    """Draw a collective's rules, or in the same frame the `defaults` that the library chose."""
    profile, shown = summary.profile, defaults or rules
    timed = {result.cell.scale for result in grid.results if result.has_time}
    timed |= {rule.scale for rule in rules if not rule.bridge}
    labels = {row.results[0].cell.scale: row.label for row in grid.rows}
    scales = _in_line({*labels, *(rule.scale for rule in rules), *_asked(profile)})
    rows, bands = _rows(scales, timed)
    names = {rows[scale]: labels.get(scale, str(scale)) for scale in sorted(timed)}
    gaps = {extent: _gap_label(band, varying_count(scales)) for extent, band in bands.items()}
    left = max(text_width(text, 11) for text in (names | gaps).values()) + _LABEL_GAP
    frame = _Frame(_size_axis(grid), left, width - left - _MARGIN, rows, bands)
    bottom = rows[scales[-1]][1]
    numbers = {b: n for n, b in enumerate(bridges_in(profile, grid), len(grid.results))}
    whole, hatch = (left, left + frame.width), f"hatch-{grid.collective}"
    edges = "".join(f"M{left},{y:g}h{frame.width}" for extent in names for y in extent)
    shapes = (
        _boxes(whole, [(0, bottom)], f'fill="{_DEFAULT}"'),
        *_regions(shown, frame, colours, numbers),
        _HATCH.format(hatch),
        _boxes(whole, list(bands), f'fill="url(#{hatch})" pointer-events="none"'),
        Markup(f'<path d="{edges}" stroke="{WHITE}" pointer-events="none"/>'),
    )
    captions = _names(shown, frame, needs_evidence=not defaults)
    checked = sorted(summary.spot_checked & (rows.keys() - timed))
    body = (
        group(shapes, class_="regions", shape_rendering="crispEdges")
        + group(captions, text_anchor="middle", fill=INK, font_size=10)
        + group(_cells(grid, frame, timed), class_="strips", fill="none")
        + group(
            (_diamond(whole[1] + 9, sum(rows[scale]) / 2) for scale in checked if not defaults),
            fill=INK,
        )
        + group(_labels(names, left), text_anchor="end", fill=INK, font_size=11)
        + group(_labels(gaps, left), text_anchor="end", fill=MUTED, font_size=10)
        + _ticks(frame, bottom)
    )
    return Drawing(body, width, round(bottom) + _AXIS_HEIGHT)


def _regions(
    rules: Sequence[Rule],
    frame: _Frame,
    colours: Mapping[str, str],
    tiles: Mapping[Bridge, int],
) -> Iterator[Markup]:
    """One shape for each rule, and one for all the scales of a bridge."""
    for alike in grouped(rules, lambda r: (r.bridge or r, r.min_bytes, r.max_bytes)).values():
        rule, extents = alike[0], _joined(sorted(frame.rows[each.scale] for each in alike))
        tile = f' data-tile="{tiles[rule.bridge]}"' if rule.bridge else ""
        fill = colours[choice_name(rule.config)]
        yield _boxes(frame.across(rule), extents, f'fill="{fill}"{tile}')


def _names(rules: Sequence[Rule], frame: _Frame, needs_evidence: bool) -> Iterator[Markup]:
    """Name the regions of each row, and each band by its scale with the most rules."""
    by_scale = grouped(rules, lambda rule: rule.scale)
    bands = [
        (extent, max((by_scale.pop(scale, []) for scale in band), key=len))
        for extent, band in frame.bands.items()
    ]
    for row, here in (*bands, *((frame.rows[scale], each) for scale, each in by_scale.items())):
        for rule in here:
            left, right = frame.across(rule)
            if (room := right - left - 4) >= _NAME_WIDTH:
                mark, name = _mark(rule) if needs_evidence else "", choice_label(rule.config)
                if text_width(mark + name, 10) > room:
                    name = choice_name(rule.config)
                start = f'<text x="{(left + right) / 2:.0f}" y="{sum(row) / 2 + 4:.0f}"'
                yield Markup(start + fitted(mark + name, room, 10))


def region_key() -> list[Drawing]:
    def entry(sample: Markup, meaning: str) -> Drawing:
        words = group([text_at(37, 13, meaning)], fill=MUTED)
        return Drawing(sample + words, 37 + text_width(meaning), 18)

    def box(fill: str) -> Markup:
        return _boxes((0, 30), [(0, 18)], f'fill="{fill}"')

    coloured, hatched = box("#9aa5b4"), _HATCH.format("hatch") + box("url(#hatch)")
    return [
        entry(coloured, "measured scale"),
        entry(coloured + hatched, "bridged, not measured"),
        entry(box(_DEFAULT), "the library's own choice"),
        entry(box(_DEFAULT) + _notch(15, 18), "measured size"),
        entry(group([_diamond(22, 9)], fill=INK), "spot check"),
    ]


def _asked(profile: Profile) -> list[Scale]:
    """The scales of the range, so that those without a rule have their room too."""
    with suppress(InputError):  # Its ends may differ in both nodes and ranks per node.
        if profile.scale_range:
            scales = ScaleRange.spanning(*profile.scale_range)
            return list(scales) if len(scales) <= MOST_SCALES else []
    return []


def _in_line(scales: set[Scale]) -> list[Scale]:
    """Keep each layout's scales together, such as whole nodes apart from one rank on each."""
    return [scale for line in sorted(line.scales for line in lines_of(scales)) for scale in line]


def _rows(
    scales: Sequence[Scale], timed: set[Scale]
) -> tuple[dict[Scale, _Extent], dict[_Extent, list[Scale]]]:
    """Each scale's top and bottom, and the bands of those that were not measured."""
    rows, bands, top = {}, {}, 0
    for is_timed, run in groupby(scales, timed.__contains__):
        band = list(run)
        height = min(max(_SLICE * len(band), _LEAST_BAND), _MOST_BAND)
        height = _ROW * len(band) if is_timed else height
        for n, scale in enumerate(band):
            rows[scale] = (top + height * n / len(band), top + height * (n + 1) / len(band))
        if not is_timed:
            bands[float(top), float(top + height)] = band
        top += height
    return rows, bands


def _gap_label(band: Sequence[Scale], unit: str) -> str:
    ends = dict.fromkeys(str(getattr(scale, unit)) for scale in (band[0], band[-1]))
    return f"{' to '.join(ends)} {unit}"


def _size_axis(grid: Grid) -> Axis:
    """As far as a rule can reach: a factor of two past the sizes that were measured."""
    sizes = [max(result.cell.bytes, 1) for result in grid.results]
    low, high = min(sizes) / 2, max(sizes) * 2
    powers = range(math.floor(math.log2(low)) + 1, math.ceil(math.log2(high)))
    step = -(-len(powers) // _MOST_TICKS)
    ticks = [(2**n, format_size(2**n)) for n in powers if n % step == 0]
    return Axis(low=low, high=high, ticks=ticks, is_log=True)


def _joined(extents: Sequence[_Extent]) -> list[_Extent]:
    joined = [extents[0]]
    for top, bottom in extents[1:]:
        if top == joined[-1][1]:
            top = joined.pop()[0]
        joined.append((top, bottom))
    return joined


def _boxes(across: _Extent, extents: Sequence[_Extent], attributes: str) -> Markup:
    left, right = across
    path = "".join(f"M{left:.1f},{a:.2f}H{right:.1f}V{b:.2f}H{left:.1f}z" for a, b in extents)
    return Markup(f'<path d="{path}" {attributes}/>')


def _mark(rule: Rule) -> str:
    if rule.gain or rule.bridge:  # The hatching marks a bridge.
        return ""
    return f"({MARKS[Basis.PREDICTED if rule.predicted else Basis.UNCONFIRMED]}) "


def _cells(grid: Grid, frame: _Frame, timed: set[Scale]) -> Iterator[Markup]:
    """A notch under each measured cell, and a clear tile over it for its tooltip."""
    half = frame.width / (len(grid.columns) + 1) / 2
    for index, result in enumerate(grid.results):
        if result.cell.scale not in timed:
            continue
        x, row = frame.x(result.cell.bytes), frame.rows[result.cell.scale]
        across = (max(x - half, frame.left), min(x + half, frame.left + frame.width))
        if result.has_time:
            yield _notch(x, row[1])
        elif not result.config:
            yield _boxes(across, [row], f'fill="{SYMBOLS[result.outcome].fill}" opacity=".8"')
        yield _boxes(across, [row], f'data-tile="{index}"')


def _notch(x: float, bottom: float) -> Markup:
    return Markup(f'<path d="M{x:.0f},{bottom - 1:g}v-3" stroke="{MUTED}"/>')


def _diamond(x: float, y: float) -> Markup:
    return Markup(f'<path d="M{x - 4:g},{y:.1f}l4,-4l4,4l-4,4z"/>')


def _labels(texts: Mapping[_Extent, str], left: int) -> list[Markup]:
    return [
        text_at(left - _LABEL_GAP, sum(row) / 2 + 4, text) for row, text in sorted(texts.items())
    ]


def _ticks(frame: _Frame, bottom: float) -> Markup:
    marks = "".join(f"M{frame.x(size):.0f},{bottom:g}v4" for size, _ in frame.sizes.ticks)
    names = (text_at(frame.x(size), bottom + 17, name) for size, name in frame.sizes.ticks)
    lines = Markup(f'<path d="{marks}" stroke="{MUTED}"/>')
    return lines + group(names, text_anchor="middle", fill=MUTED, font_size=11)
