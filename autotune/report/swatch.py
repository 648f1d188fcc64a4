"""How a cell looks. Each outcome has its own symbol, so that colour is never the only cue."""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import cycle
from string import ascii_uppercase

from autotune.core.config import Config
from autotune.core.grouping import grouped
from autotune.evidence.cell_results import Basis, CellResult, Outcome
from autotune.report.view.search import Effect

INK = "#1b2430"
MUTED = "#5c6775"
WHITE = "#ffffff"
# Blue against orange survives every common kind of colour blindness. Both start at neutral.
_NEUTRAL = "#eef0f3"
_FASTER_RAMP = (_NEUTRAL, "#a9cfea", "#6aaed9", "#2b74b4", "#0b4485")
_SLOWER_RAMP = (_NEUTRAL, "#fdd3a0", "#f7a552", "#b85608", "#8a3b05")
# The scale is fixed, so that a colour means the same in every report.
_FULL_COLOUR_FACTOR = 4
_WHITE_TEXT_FROM = 0.66
# Paul Tol's "light" scheme, made for labelled cells and colour-blind readers.
_LIGHT = ("#77aadd", "#ee8866", "#eedd88", "#44bb99", "#ffaabb", "#99ddff", "#bbcc33", "#aaaa00")
_UNKNOWN = (Outcome.FAILED, Outcome.NOT_MEASURED)


@dataclass(frozen=True, kw_only=True)
class Swatch:
    text: str
    fill: str
    ink: str = INK
    hollow: bool = False
    """Drawn as a dashed outline, because there is nothing in it."""
    mark: str = ""
    """Follows any figure that was not measured and confirmed here."""


SYMBOLS = {
    Outcome.DEFAULT_KEPT: Swatch(text="=", fill=_NEUTRAL, ink=MUTED),
    Outcome.UNAFFECTED: Swatch(text="~", fill="#e9e5da", ink=MUTED),
    Outcome.FAILED: Swatch(text="fail", fill="#30262b", ink=WHITE),
    Outcome.NOT_MEASURED: Swatch(text="", fill=WHITE, ink=MUTED, hollow=True),
}
MEANINGS = {
    Outcome.DEFAULT_KEPT: "default kept",
    Outcome.UNAFFECTED: "unaffected by launch settings",
    Outcome.FAILED: "default failed",
    Outcome.NOT_MEASURED: "not measured",
}
_NO_RIVAL = Swatch(text="-", fill=_NEUTRAL, ink=MUTED)
MARKS = {Basis.REPLAYED: "r", Basis.UNCONFIRMED: "?", Basis.PREDICTED: "p", Basis.BRIDGED: "b"}
_MARK_MEANINGS = {
    Basis.REPLAYED: "replayed, not measured live",
    Basis.UNCONFIRMED: "unconfirmed",
    Basis.PREDICTED: "predicted, never measured",
    Basis.BRIDGED: "bridged from other scales",
}


def swatch(result: CellResult, basis: Basis = Basis.MEASURED) -> Swatch:
    """The cell's tuned time over its default time, or the reason why there is no such figure."""
    if result.outcome in SYMBOLS:
        return _NO_RIVAL if _has_no_rival(result, basis) else SYMBOLS[result.outcome]
    if result.outcome is Outcome.BRIDGED:
        return marked(Swatch(text="", fill=_NEUTRAL), Basis.BRIDGED)
    if result.ratio is None:
        return Swatch(text="<1" if result.outcome is Outcome.FASTER else ">1", fill=_NEUTRAL)
    return marked(ratio_swatch(result.ratio), result.basis(basis))


def marked(look: Swatch, basis: Basis) -> Swatch:
    """Add the mark of a basis. A prediction loses its colour, so as not to look measured."""
    if basis is Basis.PREDICTED:
        look = replace(SYMBOLS[Outcome.NOT_MEASURED], text=look.text)
    return replace(look, mark=MARKS.get(basis, ""))


def ratio_swatch(ratio: float) -> Swatch:
    # The square root spends more of the ramp near 1, where most gains are.
    depth = math.sqrt(min(abs(math.log(ratio, _FULL_COLOUR_FACTOR)), 1))
    return Swatch(
        text=_format_ratio(ratio),
        fill=_along(_FASTER_RAMP if ratio < 1 else _SLOWER_RAMP, depth),
        ink=WHITE if depth >= _WHITE_TEXT_FROM else INK,
    )


def effect_swatch(effect: Effect | None) -> Swatch:
    """A launch knob's unconfirmed effect, coloured only where it stands out from the noise."""
    if effect is None:
        return SYMBOLS[Outcome.NOT_MEASURED]
    mark = MARKS[Basis.UNCONFIRMED]
    if effect.is_clear:
        return replace(ratio_swatch(effect.ratio), mark=mark)
    return Swatch(text=_format_ratio(effect.ratio), fill=WHITE, ink=MUTED, mark=mark)


def ratio_legend(results: list[CellResult]) -> list[Swatch]:
    """Samples of the colour scale. The slower half is left out where no cell uses it."""
    slower = any(r.outcome not in SYMBOLS and (r.ratio or 1) > 1 for r in results)
    ratios = (0.25, 0.5, 0.7, 0.9, 1.0, *((1.1, 1.5, 2.0) if slower else ()))
    return [ratio_swatch(ratio) for ratio in ratios]


def symbol_legend(
    results: list[CellResult], basis: Basis = Basis.MEASURED
) -> list[tuple[Swatch, str]]:
    present = {swatch(result, basis) for result in results if result.outcome in SYMBOLS}
    meanings = {_NO_RIVAL: "only the default was logged"}
    meanings |= {look: MEANINGS[outcome] for outcome, look in SYMBOLS.items()}
    symbols = [(look, meaning) for look, meaning in meanings.items() if look in present]
    return [*mark_legend(results, basis), *symbols]


def mark_legend(results: list[CellResult], basis: Basis) -> list[tuple[Swatch, str]]:
    present = {result.basis(basis) for result in results if result.outcome not in SYMBOLS}
    return [
        (marked(Swatch(text="", fill=_NEUTRAL), each), meaning)
        for each, meaning in _MARK_MEANINGS.items()
        if each in present
    ]


def _has_no_rival(result: CellResult, basis: Basis) -> bool:
    return basis is Basis.IMPORTED and result.outcome is Outcome.DEFAULT_KEPT


def _format_ratio(ratio: float) -> str:
    if ratio < 0.005:
        return "<.01"
    return f"{ratio:.{2 if ratio < 9.995 else 1 if ratio < 99.95 else 0}f}"


def _along(ramp: tuple[str, ...], depth: float) -> str:
    position = depth * (len(ramp) - 1)
    stop = min(int(position), len(ramp) - 2)
    start, end = (bytes.fromhex(colour[1:]) for colour in ramp[stop : stop + 2])
    mixed = (round(a + (b - a) * (position - stop)) for a, b in zip(start, end, strict=True))
    return f"#{bytes(mixed).hex()}"


def winners(results: list[CellResult], others: Iterable[Config] = ()) -> dict[Config, Swatch]:
    """Give each winning configuration a letter, and each algorithm a colour. Most wins first."""
    wins = Counter(r.config for r in results if r.config and r.outcome not in _UNKNOWN)
    wins.update(dict.fromkeys(others, 0))
    families = grouped(dict(wins.most_common()), lambda config: config.get("algorithm", config))
    looks: dict[Config, Swatch] = {}
    for family, colour in zip(families.values(), cycle(_LIGHT)):
        for config in family:
            looks[config] = Swatch(text=_letters(len(looks)), fill=colour)
    return looks


def regime_swatch(result: CellResult, looks: dict[Config, Swatch], basis: Basis) -> Swatch:
    if result.outcome in _UNKNOWN:
        return SYMBOLS[result.outcome]
    if result.config not in looks:
        return SYMBOLS[Outcome.DEFAULT_KEPT]
    return marked(looks[result.config], result.basis(basis))


def regime_legend(results: list[CellResult], basis: Basis) -> list[tuple[Swatch, str]]:
    return [
        *mark_legend([result for result in results if result.config], basis),
        (SYMBOLS[Outcome.DEFAULT_KEPT], "the library's own choice"),
        *symbol_legend([result for result in results if result.outcome in _UNKNOWN]),
    ]


def _letters(index: int) -> str:
    """A to Z, then AA, AB and so on."""
    rest, last = divmod(index, len(ascii_uppercase))
    return (_letters(rest - 1) if rest else "") + ascii_uppercase[last]
