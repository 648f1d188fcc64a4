"""How logs labelled with launch variables compare with the default, and the `env` they suggest.

Each time is from a launch of its own, usually the only one, so nothing here is confirmed. A
difference counts if it passes the usual difference between two launches and the logs' own scatter,
and if a neighbouring size shows it too. All sizes of a log share that launch's luck,
so it decides only if it is repeated, or if half of the scales with that size agree.
"""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

from autotune.core.cell import Cell
from autotune.core.config import DEFAULT, Config
from autotune.core.grouping import grouped
from autotune.core.labels import knobs_of, variables_of
from autotune.core.library import LIBRARIES
from autotune.core.measurement import Measurement, Status
from autotune.core.secrets import HIDDEN
from autotune.profile.model import Profile
from autotune.profile.target import target_for
from autotune.runs.record import Record

# Two launches of real NCCL typically differ by 8%.
_LAUNCH_NOISE = math.log(1.08)
# How many times that, and how many standard errors, a difference must pass. Doubt favours a loss.
_CLEAR_GAIN, _CLEAR_LOSS = (2, 3), (1, 2)
_LEAST_SIZES_FOR_SCATTER = 6
_MEDIAN_OF_HALF_NORMAL = 0.6745

_LogTimes = Mapping[Cell, Sequence[float]]


@dataclass(frozen=True, kw_only=True)
class SizeEffect:
    cell: Cell
    speedup: float
    """The default's median time over the label's."""
    sign: int
    """1 if it is faster beyond noise, -1 if it is slower, and otherwise 0."""
    is_repeated: bool


@dataclass(frozen=True, kw_only=True)
class LabelEffects:
    label: Config
    effects: Sequence[SizeEffect]
    """In the order of their cells."""
    objection: str = ""
    """Why it is not the suggested `env`. Empty if it is."""

    def clear(self, sign: int) -> list[SizeEffect]:
        return [effect for effect in self.effects if effect.sign == sign]

    def borne_out(self, sign: int) -> list[SizeEffect]:
        """The clear effects that are more than one launch's luck."""
        scales = Counter((e.cell.collective, e.cell.bytes) for e in self.effects)
        alike = grouped(self.clear(sign), lambda e: (e.cell.collective, e.cell.bytes))
        return [
            effect
            for key, effects in alike.items()
            for effect in effects
            if effect.is_repeated or 2 * len(effects) >= scales[key]
        ]

    @property
    def typical_speedup(self) -> float:
        """The median over collectives and scales of the geometric mean over sizes."""
        series = grouped(self.effects, lambda effect: effect.cell.series).values()
        return statistics.median(statistics.geometric_mean(e.speedup for e in s) for s in series)

    def telling_cells(self) -> list[Cell]:
        """Of each collective and scale, the sizes with the best and the worst figure."""
        series = grouped(self.effects, lambda effect: effect.cell.series).values()
        return [
            pick(effects, key=lambda effect: (effect.sign, effect.speedup)).cell
            for effects in series
            for pick in (min, max)
        ]


def compare_labels(record: Record, measurements: Iterable[Measurement]) -> list[LabelEffects]:
    """Each label that has variables and shares a cell with the default, the suggested first."""
    measurements = [m for m in measurements if m.source]
    if not (labels := {c for c in {m.config for m in measurements} if variables_of(c)}):
        return []
    logs: dict[Config, dict[Cell, list[float]]] = defaultdict(lambda: defaultdict(list))
    for m in measurements:
        if m.time_us and m.status is Status.OK:
            logs[m.config][m.cell].append(math.log(m.time_us))
    failed = {str(m.config) for m in measurements if m.status.is_fault}
    failed |= {source.config for source in record.sources if source.failure}
    compared = [
        LabelEffects(label=label, effects=effects)
        for label in sorted(labels, key=str)
        if (effects := list(_effects(logs[DEFAULT], logs[label], record.settings.margin)))
    ]
    judged = [replace(c, objection=_objection(c, record, failed)) for c in compared]
    judged.sort(key=lambda c: (bool(c.objection), -c.typical_speedup))
    outdone = "another label gained more, and the two were not run together."
    # Per-call knobs under the suggested variables are judged as rules.
    others = (c for c in judged[1:] if variables_of(c.label) != suggested_env(judged))
    return judged[:1] + [replace(c, objection=c.objection or outdone) for c in others]


def suggested_env(compared: Sequence[LabelEffects]) -> Config:
    return variables_of(compared[0].label) if compared and not compared[0].objection else DEFAULT


def _effects(default: _LogTimes, labelled: _LogTimes, margin: float) -> Iterator[SizeEffect]:
    for cells in grouped(sorted(default.keys() & labelled.keys()), lambda c: c.series).values():
        sides = [(default[cell], labelled[cell]) for cell in cells]
        gains = [statistics.median(ours) - statistics.median(theirs) for ours, theirs in sides]
        scatter, spread = _scatter(gains), _spread(sides)
        repeats, signs = [min(map(len, pair)) for pair in sides], []
        for gain, pair, count in zip(gains, sides, repeats, strict=True):
            error = max(scatter, spread * math.sqrt(sum(1 / len(side) for side in pair)))
            times, errors = _CLEAR_GAIN if gain > 0 else _CLEAR_LOSS
            luck = times * _LAUNCH_NOISE / math.sqrt(count)
            is_clear = abs(gain) > max(luck, errors * error, math.log1p(margin))
            signs.append(int(math.copysign(is_clear, gain)))
        widths = [len(run) for _, same in groupby(signs) for run in [list(same)] for _ in run]
        for cell, gain, sign, width, count in zip(
            cells, gains, signs, widths, repeats, strict=True
        ):
            # A loss at the largest size has no neighbour above, and stands for all larger calls.
            is_firm_loss = gain < -2 * _LAUNCH_NOISE and (count > 1 or cell == cells[-1])
            stands = width > 1 or not cells[1:] or is_firm_loss
            yield SizeEffect(
                cell=cell, speedup=math.exp(gain), sign=sign * stands, is_repeated=count > 1
            )


def _scatter(gains: Sequence[float]) -> float:
    """The noise from size to size. Second differences ignore a trend, and their median a step."""
    if len(gains) < _LEAST_SIZES_FOR_SCATTER:
        return 0.0
    bends = (abs(a - 2 * b + c) for a, b, c in zip(gains, gains[1:], gains[2:], strict=False))
    return statistics.median_low(bends) / _MEDIAN_OF_HALF_NORMAL / math.sqrt(6)


def _spread(sides: Sequence[tuple[Sequence[float], Sequence[float]]]) -> float:
    """The standard deviation between repeats, on the side where it is larger."""
    each = ([statistics.stdev(x) for x in side if x[1:]] for side in zip(*sides, strict=True))
    return float(max(statistics.median(deviations or [0]) for deviations in each))


def _objection(compared: LabelEffects, record: Record, failed: set[str]) -> str:
    label = compared.label
    if str(label) in failed:
        return "a run of it failed or gave wrong data."
    if not compared.clear(1):
        return "it was not faster beyond noise."
    if not (compared.borne_out(1) or compared.borne_out(-1)):
        return "it gained at few of the scales, which may be luck. Import repeats of those logs."
    if compared.borne_out(-1) or (compared.clear(-1) and compared.typical_speedup <= 1):
        return (
            "a variable holds for every call of a job, also for those that it slows. "
            "To see whether your job gains, set it by hand and time the job."
        )
    if knobs_of(label):
        return "its label also has per-call knobs. Import a log with the variables alone."
    if secret := [name for name, value in label.items() if value == HIDDEN]:
        return f"{secret[0]} may hold a secret, so its value was not kept."
    return _hazard(variables_of(label), record)


def _hazard(variables: Config, record: Record) -> str:
    system = record.system
    if system.backend not in LIBRARIES:
        return ""
    target, env = target_for(system.backend), {n: str(v) for n, v in variables.items()}
    profile = Profile(backend=system.backend, env=env, fingerprint=system.fingerprint)
    unsafe = target.corrupting_variables(profile, env) | target.unsafe_variables(profile)
    reason = next(iter(unsafe.values()), None)
    reason = reason or target.why_unsafe_knobs(variables, record.settings.assumptions())
    return f"{reason.rstrip('.')}." if reason else ""
