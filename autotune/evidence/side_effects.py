"""What launch knobs cost in the cells that were not asked for.

Each cell gets a two-sample t test of its log times, with a Bonferroni correction for the grid.
With five pairs and 50 cells, a loss must be about 3.5 standard deviations of a launch to be found.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import scipy  # Its parts are slow to load, and load at their first use.

from autotune.core.cell import Cell
from autotune.core.config import Config
from autotune.core.gain import Gain
from autotune.core.measurement import Measurement, Phase, Status
from autotune.core.measurement_set import Measurements
from autotune.evidence.launch_knobs import is_clearly_slower
from autotune.evidence.noise import launch_means
from autotune.profile.model import Rule
from autotune.profile.side_effects import SideEffects
from autotune.runs.budget import LEAST_PAIRS
from autotune.runs.state import SideEffectStage

# The chance that noise alone makes any cell look slower. The mean's interval adds no more.
_FALSE_ALARM = 0.025
_LEAST_VARIANCE = 0.005**2
# With fewer launches a rank test could not reach its level in a whole grid.
_LEAST_RANKED = 8


class _Samples(NamedTuple):
    """Log times by launch, for a two-sample t test."""

    untouched: dict[int, float]
    tuned: dict[int, float]

    @property
    def launches(self) -> int:
        return min(map(len, self))

    @property
    def dof(self) -> int:
        return sum(map(len, self)) - 2

    @property
    def variance(self) -> float:
        return sum((len(arm) - 1) * statistics.variance(arm.values()) for arm in self) / self.dof

    def gain(self, least_variance: float = 0.0, tail: float = 0.025) -> Gain:
        centre = statistics.fmean(self.untouched.values()) - statistics.fmean(self.tuned.values())
        variance = max(self.variance, least_variance, _LEAST_VARIANCE)
        error = math.sqrt(variance * sum(1 / len(arm) for arm in self))
        width = -float(scipy.special.stdtrit(self.dof, tail)) * error
        speedup, low, high = (round(math.exp(centre + side * width), 4) for side in (0, -1, 1))
        return Gain(speedup=speedup, low=low, high=high, launches=self.launches)

    def is_slower(self, least_variance: float, tail: float) -> bool:
        """Test for a loss. Outliers can hide one from the t test, so a rank test helps."""
        if self.launches < _LEAST_RANKED:
            return is_clearly_slower(self.gain(least_variance, tail))
        logs = ([*arm.values()] for arm in self)
        ranked = scipy.stats.mannwhitneyu(*logs, alternative="less")
        by_ranks = ranked.pvalue <= tail / 2 and is_clearly_slower(self.gain(least_variance))
        return bool(by_ranks or is_clearly_slower(self.gain(least_variance, tail / 2)))


def screening_of(stage: SideEffectStage, measurements: Measurements) -> list[Measurement]:
    """The measurements of the stage's present screening."""
    own = (m for m in measurements.varied if m.phase is Phase.SIDE_EFFECTS)
    return [
        m for m in own if stage.after_launch < m.launch <= (stage.attributed_after or math.inf)
    ]


def cells_to_screen(
    stage: SideEffectStage, screening: Iterable[Measurement], rules: Sequence[Rule]
) -> list[Cell]:
    """The grid, less the cells that a rule governs and those that fail without the knobs too."""
    ran = (Status.OK, Status.UNFINISHED)
    failing = {m.cell for m in screening if not m.env and m.status not in ran}
    return [c for c in stage.cells if c not in failing and not any(r.covers(c) for r in rules)]


def side_effects(
    stage: SideEffectStage, measurements: Measurements, env: Config, rules: Sequence[Rule]
) -> SideEffects | None:
    """Compare the launches with `env` and those without. None if there is no cell to screen."""
    screening = screening_of(stage, measurements) if env == stage.env else []
    if not (cells := cells_to_screen(stage, screening, rules)):
        return None
    return _compared(screening, cells)


def costs_by_knob(stage: SideEffectStage, measurements: Measurements) -> dict[Config, SideEffects]:
    """What each knob costs alone, in fresh launches of the cells where they cost together."""
    own = [
        m
        for m in measurements.varied
        if m.phase is Phase.SIDE_EFFECTS and m.launch > (stage.attributed_after or math.inf)
    ]
    cells = list(dict.fromkeys(m.cell for m in own))
    return {
        knob: _compared([m for m in own if not m.env or m.env == knob], cells)
        for knob in dict.fromkeys(m.env for m in own if m.env)
    }


def _compared(screening: Iterable[Measurement], cells: Sequence[Cell]) -> SideEffects:
    timed: dict[Cell, _Samples] = defaultdict(lambda: _Samples({}, {}))
    for m in screening:
        if m.time_us:
            arm = timed[m.cell].tuned if m.env else timed[m.cell].untouched
            arm[m.launch] = math.log(m.time_us)
    samples = {cell: timed[cell] for cell in cells if timed[cell].launches >= LEAST_PAIRS}
    if not samples:
        return SideEffects(unscreened=len(cells))
    # Among many cells, some have a small variance by chance, which would pass for certainty.
    typical = statistics.median(each.variance for each in samples.values())
    return SideEffects(
        screened=len(samples),
        unscreened=len(cells) - len(samples),
        mean=_Samples(*map(_launch_means, zip(*samples.values(), strict=True))).gain(),
        slower=tuple(
            (cell, each.gain(typical))
            for cell, each in samples.items()
            if each.is_slower(typical, _FALSE_ALARM / len(samples))
        ),
    )


def _launch_means(cells: Sequence[dict[int, float]]) -> dict[int, float]:
    return launch_means(cells, [statistics.fmean(cell.values()) for cell in cells])
