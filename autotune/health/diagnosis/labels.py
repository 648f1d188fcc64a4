"""What the logs that are labelled with launch variables show against the default."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from itertools import groupby

from autotune.core.cell import scales_text
from autotune.core.grouping import grouped
from autotune.core.measurement import Measurement
from autotune.core.units import format_size, format_size_range
from autotune.evidence.imported_variables import LabelEffects, SizeEffect, compare_labels
from autotune.health.findings import Finding, first_lines
from autotune.runs.record import Record

_MOST_LINES = 12
_RARE = " (most scales do not show that)"
_VERDICTS = {1: "faster", 0: "within noise", -1: "slower"}


def label_findings(record: Record, measurements: Iterable[Measurement]) -> list[Finding]:
    return list(map(_finding, compare_labels(record, measurements)))


def _finding(compared: LabelEffects) -> Finding:
    settings = " ".join(f"{name}={value}" for name, value in compared.label.items())
    ends = [
        f"up to {_factor(end)} for {end.cell}{'' if compared.borne_out(sign) else _RARE}"
        for sign in (1, -1)
        if (end := _strongest(compared.borne_out(sign) or compared.clear(sign)))
    ]
    series = grouped(compared.effects, lambda effect: effect.cell.series).values()
    outcome = ", but ".join(ends) or "within noise of the default"
    return Finding(
        kind="launch_variables",
        message=f"In the logs, {settings} was {outcome}.",
        evidence=first_lines([*map(_line, series)], _MOST_LINES),
        advice=_advice(compared),
        is_alarm=False,
        details={
            "label": {name: str(value) for name, value in compared.label.items()},
            "suggested": not compared.objection,
            "cases": [
                asdict(e.cell) | {"speedup": round(e.speedup, 4), "verdict": _VERDICTS[e.sign]}
                for e in compared.effects
            ],
        },
    )


def _advice(compared: LabelEffects) -> str:
    if compared.objection:
        return f"Keep it out of the profile: {compared.objection}"
    advice = "It is the suggested env, unconfirmed until `autotune verify` has measured it."
    if slower := {effect.cell.scale for effect in compared.clear(-1)}:
        advice += f" Verify it also where it was slower: {scales_text(slower)}."
    return advice


def _line(effects: Sequence[SizeEffect]) -> str:
    """The stretches of sizes that differ, or else how far the times do."""
    stretches = [list(same) for sign, same in groupby(effects, lambda e: e.sign) if sign]
    parts = [_stretch(stretch) for stretch in stretches]
    speedups, cell = [effect.speedup for effect in effects], effects[0].cell
    if not parts:
        parts = [f"within noise, at {min(speedups):.2f}x to {max(speedups):.2f}x the speed"]
    elif (worst := min(effects, key=lambda e: e.speedup)).speedup < 0.8 and not worst.sign:
        parts.append(f"{_factor(worst)} at {format_size(worst.cell.bytes)}, which may be noise")
    return f"{cell.collective}, {cell.scale}: {'; '.join(parts)}."


def _stretch(effects: Sequence[SizeEffect]) -> str:
    sizes = format_size_range(effects[0].cell.bytes, effects[-1].cell.bytes)
    least, *_, most = sorted([*effects, effects[0]], key=_strength)
    factors = dict.fromkeys(f"{_strength(effect):.3g}x" for effect in (least, most))
    return f"{' to '.join(factors)} {_VERDICTS[most.sign]} at {sizes}"


def _strength(effect: SizeEffect) -> float:
    return max(effect.speedup, 1 / effect.speedup)


def _strongest(effects: Sequence[SizeEffect]) -> SizeEffect | None:
    return max(effects, key=_strength, default=None)


def _factor(effect: SizeEffect) -> str:
    return f"{_strength(effect):.3g}x {'faster' if effect.speedup > 1 else 'slower'}"
