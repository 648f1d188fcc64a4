"""The change between runs with and without a profile, from pairs that ran back to back."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from scipy.special import ndtri, stdtrit

CONFIDENCE = 0.95


class Reading(NamedTuple):
    value: float
    resolution: float = 0.0
    """The value of the last digit that the job printed."""


class RunPair(NamedTuple):
    default: Reading
    tuned: Reading


@dataclass(frozen=True, kw_only=True)
class Change:
    default: float
    tuned: float
    """Geometric means, so their ratio is `speedup`."""
    speedup: float
    """Above 1 the profile is better, whichever way the metric points."""
    low: float
    high: float

    @property
    def verdict(self) -> str:
        return "faster" if self.low > 1 else "slower" if self.high < 1 else "no difference shown"


def paired_change(
    pairs: Sequence[RunPair], *, higher_is_better: bool = False, among: int = 1
) -> Change:
    """The speedup and its confidence interval, by a paired t-test on log ratios.

    The interval is Bonferroni-corrected for `among` comparisons: otherwise a table of twenty
    variants would show one false gain.
    """
    sign = -1 if higher_is_better else 1
    gains = [sign * (math.log(p.default.value) - math.log(p.tuned.value)) for p in pairs]
    level = 1 - (1 - CONFIDENCE) / 2 / among
    sampling = stdtrit(len(gains) - 1, level) * statistics.stdev(gains) / math.sqrt(len(gains))
    # A coarsely printed metric can repeat exactly, and its rounding does not average out.
    steps = [sum((r.resolution / r.value) ** 2 for r in pair) for pair in pairs]
    rounding = ndtri(level) * math.sqrt(statistics.fmean(steps) / 12)
    mean, half_width = statistics.fmean(gains), max(sampling, rounding)

    def ratio(log: float) -> float:
        return math.exp(max(-700, min(log, 700)))

    return Change(
        default=statistics.geometric_mean(pair.default.value for pair in pairs),
        tuned=statistics.geometric_mean(pair.tuned.value for pair in pairs),
        speedup=ratio(mean),
        low=ratio(mean - half_width),
        high=ratio(mean + half_width),
    )
