"""How a cell looks. Each outcome has its own symbol, so that colour is never the only cue."""

import math
from dataclasses import dataclass, replace

from autotune.core.choices import choice_details, choice_name
from autotune.core.config import Config
from autotune.evidence.cell_results import Basis, CellResult, Outcome
from autotune.report.unshipped import REASONS
from autotune.report.view.search import Effect

INK = "#1b2430"
MUTED = "#5c6775"
WHITE = "#ffffff"
UNCONFIRMED_INK = "#8a2f86"
# Blue against orange survives every common kind of colour blindness. Both start at neutral.
_NEUTRAL = "#eef0f3"
_FASTER_RAMP = (_NEUTRAL, "#a9cfea", "#6aaed9", "#2b74b4", "#0b4485")
_UNCONFIRMED_RAMP = ("#fbf7fb", "#ecd6ec", "#d9aadb", "#9c449c", "#672066")
_SLOWER_RAMP = (_NEUTRAL, "#fdd3a0", "#f7a552", "#b85608", "#8a3b05")
# The scale is fixed, so that a colour means the same in every report.
_FULL_COLOUR_FACTOR = 4
_WHITE_TEXT_FROM = 0.66


@dataclass(frozen=True, kw_only=True)
class Swatch:
    text: str
    fill: str
    ink: str = INK
    hollow: bool = False
    """Drawn as a dashed outline, because there is nothing in it."""
    mark: str = ""
    """Follows any figure that was not measured and confirmed here."""
    caption: tuple[str, ...] = ()
    """Lines of words under the text, where there is room."""
    is_unsure: bool = False
    """Drawn with a dashed outline, because no fresh launch has confirmed it."""


SYMBOLS = {
    Outcome.DEFAULT_KEPT: Swatch(text="=", fill=_NEUTRAL, ink=MUTED),
    Outcome.UNAFFECTED: Swatch(text="~", fill="#e9e5da", ink=MUTED),
    Outcome.FAILED: Swatch(text="fail", fill="#30262b", ink=WHITE),
    Outcome.NOT_MEASURED: Swatch(text="", fill=WHITE, ink=MUTED, hollow=True),
}
MEANINGS = {
    Outcome.DEFAULT_KEPT: "default kept",
    Outcome.UNAFFECTED: "unaffected by launch knobs",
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
    if result.basis(basis) is Basis.UNCONFIRMED:
        return unconfirmed_swatch(result.ratio)
    return marked(ratio_swatch(result.ratio), result.basis(basis))


def named_swatch(result: CellResult, basis: Basis) -> Swatch:
    """The same, captioned with the library's choice and what takes its place."""
    look, config = swatch(result, basis), result.rival[0] if result.rival else result.config
    if result.outcome is Outcome.UNAFFECTED or not (config or result.default_choice):
        return look
    return replace(look, caption=_change(result.default_choice, config))


def best_swatch(result: CellResult, basis: Basis) -> Swatch:
    """The best that was seen, with why it was not shipped. What was shipped looks as it does."""
    if not (result.reason and result.best_ratio and result.best_config is not None):
        return named_swatch(result, basis)
    caption = (REASONS[result.reason][0], choice_name(result.best_config))
    return replace(unconfirmed_swatch(result.best_ratio), caption=caption)


def _change(default: Config | None, config: Config) -> tuple[str, ...]:
    if not (default and config):
        return (choice_name(default or config),)
    before, after = choice_name(default), choice_name(config)
    if before == after:
        return after, choice_details(config)
    return before, f"to {after}"


def unconfirmed_swatch(ratio: float) -> Swatch:
    look = ratio_swatch(ratio, _UNCONFIRMED_RAMP)
    return replace(look, mark=MARKS[Basis.UNCONFIRMED], is_unsure=True)


def marked(look: Swatch, basis: Basis) -> Swatch:
    """Add the mark of a basis. A prediction loses its colour, so as not to look measured."""
    if basis is Basis.PREDICTED:
        look = replace(SYMBOLS[Outcome.NOT_MEASURED], text=look.text)
    return replace(look, mark=MARKS.get(basis, ""), is_unsure=basis is Basis.UNCONFIRMED)


def ratio_swatch(ratio: float, faster_ramp: tuple[str, ...] = _FASTER_RAMP) -> Swatch:
    # The square root spends more of the ramp near 1, where most gains are.
    depth = math.sqrt(min(abs(math.log(ratio, _FULL_COLOUR_FACTOR)), 1))
    return Swatch(
        text=_format_ratio(ratio),
        fill=along(faster_ramp if ratio < 1 else _SLOWER_RAMP, depth),
        ink=WHITE if depth >= _WHITE_TEXT_FROM else INK,
    )


def effect_swatch(effect: Effect | None) -> Swatch:
    """A launch knob's unconfirmed effect, coloured only where it stands out from the noise."""
    if effect is None:
        return SYMBOLS[Outcome.NOT_MEASURED]
    mark = MARKS[Basis.UNCONFIRMED]
    if effect.is_clear:
        return unconfirmed_swatch(effect.ratio)
    return Swatch(text=_format_ratio(effect.ratio), fill=WHITE, ink=MUTED, mark=mark)


def ratio_legend(results: list[CellResult], is_confirmed: bool = True) -> list[Swatch]:
    """Samples of the colour scale. The slower half is left out where no cell uses it."""
    slower = any(r.outcome not in SYMBOLS and (r.ratio or 1) > 1 for r in results)
    ratios = (0.25, 0.5, 0.7, 0.9, 1.0, *((1.1, 1.5, 2.0) if slower else ()))
    return list(map(ratio_swatch if is_confirmed else unconfirmed_swatch, ratios))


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


def along(ramp: tuple[str, ...], depth: float) -> str:
    position = depth * (len(ramp) - 1)
    stop = min(int(position), len(ramp) - 2)
    start, end = (bytes.fromhex(colour[1:]) for colour in ramp[stop : stop + 2])
    mixed = (round(a + (b - a) * (position - stop)) for a, b in zip(start, end, strict=True))
    return f"#{bytes(mixed).hex()}"
