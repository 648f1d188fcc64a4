"""Which rules the confirmation launches support, with one error rate for the whole profile."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import NamedTuple

import scipy  # Its parts are slow to load, and load at their first use.

from autotune.core.cell import Cell
from autotune.core.config import Config
from autotune.core.gain import Gain
from autotune.core.measurement import Pair
from autotune.core.measurement_set import Comparisons, PairedRatio
from autotune.evidence.estimate import Estimate
from autotune.evidence.noise import Noise, Ratios, fit_noise, launch_means
from autotune.evidence.ranges import SizeGrid
from autotune.profile.model import Rule

# The chance that a profile has any rule with no true gain is held to 5%. One look at the evidence
# gets half of that, since there is one after every launch.
FAMILY_ERROR = 0.025
# A test that stands alone is made at this level, which keeps about 2.5% over two looks.
_SINGLE_ERROR = 0.015
# A size joins a rule only if a loss of this much there is unlikely.
_LOSS, _LOSS_DOUBT = 0.05, 0.1
_LEAST_ERROR = 0.005


class Evidence:
    """Log ratios to the default by pair and launch, with the noise that they show.

    The ratios that were `searched` confirm nothing, but their repeats show the noise too.
    """

    def __init__(self, comparisons: Comparisons, searched: Iterable[PairedRatio] = ()) -> None:
        self.ratios: dict[Pair, dict[int, float]] = {}
        for cell, config, launch, log_ratio in comparisons.candidates:
            self.ratios.setdefault((cell, config), {})[launch] = log_ratio
        self._across_launches = comparisons.across_launches
        seen: dict[Pair, dict[int, float]] = defaultdict(dict)
        for cell, config, launch, log_ratio in chain(searched, comparisons.candidates):
            seen[cell, config][launch] = log_ratio
        scales = {cell.scale for cell, _ in self.ratios}
        repeats = {
            pair: ratios
            for pair, ratios in seen.items()
            if pair in self.ratios or (len(ratios) > 1 and pair[0].scale in scales)
        }
        self.noise = fit_noise(repeats, comparisons.controls)
        self._log_gains: dict[Pair, float] = {}

    def launches(self, pair: Pair) -> int:
        return len(self.ratios.get(pair, ()))

    def log_gain(self, pair: Pair) -> float:
        if pair not in self._log_gains:
            self._log_gains[pair] = self.noise[pair[0].scale].log_gain(self.ratios[pair])
        return self._log_gains[pair]

    def pooled(self, pairs: Sequence[Pair]) -> Estimate:
        """Estimate the mean gain with the noise of the whole run."""
        return self._noise_of(pairs).estimate([self.ratios[pair] for pair in pairs])

    def estimate(self, pairs: Sequence[Pair]) -> Estimate:
        """Estimate the mean gain. Across launches, all cells share their launches' noise."""
        if not self._across_launches:
            return self.pooled(pairs)
        means = self.launch_gains(pairs)
        deviation = statistics.stdev(means) if means[1:] else math.inf
        return Estimate(
            log_gain=statistics.fmean(means),
            error=max(deviation, _LEAST_ERROR) / math.sqrt(len(means)),
            dof=max(len(means) - 1, 1),
            launches=len(means),
        )

    def gain(self, pairs: Sequence[Pair]) -> Gain:
        return self.estimate(pairs).gain()

    def p_value(self, pairs: Sequence[Pair], log_gain: float = 0.0) -> float:
        """The chance of data this good if the pairs gain no more than `log_gain`."""
        if self._across_launches:
            found = self.estimate(pairs)
            return float(scipy.special.stdtr(found.dof, (log_gain - found.log_gain) / found.error))
        return self._noise_of(pairs).p_value([self.ratios[pair] for pair in pairs], log_gain)

    def is_confirmed(
        self, pairs: Sequence[Pair], margin: float, level: float = _SINGLE_ERROR
    ) -> bool:
        return (
            self.p_value(pairs) <= level
            and sum(mean > 0 for mean in self.launch_gains(pairs)) >= 2
            and statistics.fmean(map(self.log_gain, pairs)) >= math.log1p(margin)
        )

    def gain_if_confirmed(
        self, pairs: Sequence[Pair], margin: float, level: float = _SINGLE_ERROR
    ) -> Gain:
        """The gain, corrected for being reported only because `is_confirmed` held."""

        def excess(log_gain: float) -> float:
            return self.p_value(pairs, log_gain) - level

        # How much less the pairs could have gained, and still have passed.
        slack = 0.0 if excess(0) >= 0 else float(scipy.optimize.brentq(excess, 0, 50, xtol=1e-4))
        estimate, least = self.estimate(pairs), math.log1p(margin)
        return estimate.gain_if_selected(max(estimate.log_gain - slack, least), least)

    def _noise_of(self, pairs: Sequence[Pair]) -> Noise:
        return max((self.noise[cell.scale] for cell, _ in pairs), key=lambda noise: noise.spread)

    def launch_gains(self, pairs: Sequence[Pair]) -> list[float]:
        """Each launch's mean log gain."""
        means = launch_means([self.ratios[p] for p in pairs], [-self.log_gain(p) for p in pairs])
        return [-mean for mean in means.values()]


class Confirmed(NamedTuple):
    rules: list[Rule]
    level_per_cell: float
    """What is left of the error rate for each cell that is not confirmed."""


def confirm(
    evidence: Evidence, choices: Mapping[Cell, Config], grid: SizeGrid, margin: float
) -> Confirmed:
    """Test each stretch of sizes that share a choice, by Holm's procedure.

    Every cell has an equal share of the error rate, and one more for each further choice that
    was tested in it. A stretch that is confirmed hands its share on to the rest.
    """
    contributing = {
        c: config for c, config in choices.items() if _gains(evidence, (c, config), margin)
    }
    waiting = [[(cell, choices[cell]) for cell in run] for run in grid.runs(contributing)]
    tested = {cell for cell, _ in evidence.ratios}
    tests = len(evidence.ratios) + sum(
        c not in tested for cells in grid.series.values() for c in cells
    )
    passed: list[list[Pair]] = []
    while True:
        level = FAMILY_ERROR / max(tests - sum(map(len, passed)), 1)
        parts = [_confirmed_part(evidence, pairs, margin, level) for pairs in waiting]
        if not any(parts):
            break
        passed += filter(None, parts)
        rest = {
            c: k
            for pairs, part in zip(waiting, parts, strict=True)
            for c, k in pairs
            if (c, k) not in part
        }
        waiting = [[(cell, rest[cell]) for cell in run] for run in grid.runs(rest)]
    rules = []
    for run in grid.runs({cell: config for pairs in passed for cell, config in pairs}):
        pairs = [(cell, choices[cell]) for cell in run]
        gain = evidence.gain_if_confirmed(pairs, margin, min(level * len(pairs), FAMILY_ERROR))
        rules.append(grid.rule(run, choices[run[0]], gain))
    return Confirmed(rules, level)


def _gains(evidence: Evidence, pair: Pair, margin: float) -> bool:
    """Whether a size gains half the margin by itself, and is unlikely to lose 5%."""
    return (
        evidence.launches(pair) >= 2
        and evidence.log_gain(pair) >= math.log1p(margin) / 2
        and is_no_loss(evidence.noise[pair[0].scale], evidence.ratios[pair])
    )


def is_no_loss(noise: Noise, ratios: Ratios) -> bool:
    return noise.p_value([ratios], -_LOSS) <= _LOSS_DOUBT


def _confirmed_part(
    evidence: Evidence, pairs: list[Pair], margin: float, level_per_cell: float
) -> list[Pair]:
    """Drop the weaker end of a stretch until the rest is confirmed."""
    while pairs and not evidence.is_confirmed(pairs, margin, level_per_cell * len(pairs)):
        is_first_weaker = evidence.log_gain(pairs[0]) < evidence.log_gain(pairs[-1])
        pairs = pairs[1:] if is_first_weaker else pairs[:-1]
    return pairs
