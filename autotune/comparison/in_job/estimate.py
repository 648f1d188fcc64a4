"""Each arm's step time against the default's, from blocks that ran in shuffled order.

The unit is the block, so steps may be correlated within it. Between blocks, the shuffle makes
whatever the job does by itself independent of the arm, which is why the interval holds under any
drift. Fitting the drift, as a line through each round, only makes the interval narrower.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtrit

from autotune.comparison.paired_runs import Change

LEAST_DOF = 6
_STALL_SIGMAS = 3.0
_SIGMA_PER_MAD = 1.4826
_CLIPPING_PASSES = 20
_RESOLUTION = 1e-4
"""Of a log time. Events and clocks tell nothing finer, however alike the steps are."""

Floats = NDArray[np.float64]


class TimedStep(NamedTuple):
    round: int
    block: int
    arm: int
    seconds: float


@dataclass(frozen=True, kw_only=True)
class ArmFit:
    arms: Sequence[int]
    log_times: Floats
    """By arm, at the mean of the drift."""
    covariance: Floats
    dof: int
    stalls: Mapping[int, int]
    """By arm, the steps that were so slow that they count only in part."""

    def difference(self, arm: int, baseline: int) -> tuple[float, float]:
        """How much lower the arm's log time is than the baseline's, and the standard error."""
        contrast = np.array([(each == baseline) - (each == arm) for each in self.arms], float)
        error = np.sqrt(max(contrast @ self.covariance @ contrast, _RESOLUTION**2))
        return float(contrast @ self.log_times), float(error)

    def change(self, arm: int, baseline: int, confidence: float) -> Change:
        gain, error = self.difference(arm, baseline)
        half_width = stdtrit(self.dof, (1 + confidence) / 2) * error
        return Change(
            default=float(np.exp(self.log_times[self.arms.index(baseline)])),
            tuned=float(np.exp(self.log_times[self.arms.index(arm)])),
            speedup=float(np.exp(gain)),
            low=float(np.exp(gain - half_width)),
            high=float(np.exp(gain + half_width)),
        )


def fit_arms(steps: Sequence[TimedStep]) -> ArmFit | None:
    """Regress the blocks' mean log times on arm and drift. None if there are too few."""
    if not steps:
        return None
    rounds, blocks, arm_of, seconds = map(np.array, zip(*steps, strict=True))
    arms = sorted(set(arm_of.tolist()))
    drift = _drift(rounds, blocks)
    design = np.column_stack([*(arm_of == arm for arm in arms), drift - drift.mean(axis=0)])
    _, first, block_of, counts = np.unique(
        blocks, return_index=True, return_inverse=True, return_counts=True
    )
    rank = int(np.linalg.matrix_rank(design[first]))
    dof = len(counts) - rank
    if dof < LEAST_DOF or rank < len(arms) + np.linalg.matrix_rank(design[first, len(arms) :]):
        return None
    log_times, is_stall = _clipped(np.log(seconds), design)
    weights = np.sqrt(counts)
    weighted = design[first] * weights[:, None]
    means = np.bincount(block_of, log_times) / counts * weights
    solver = np.linalg.pinv(weighted, 1e-10)
    fitted = solver @ means
    # A clipped step follows the fit, so it adds nothing to what is known.
    variance = np.sum((means - weighted @ fitted) ** 2) / dof / (1 - is_stall.mean()) ** 2
    return ArmFit(
        arms=arms,
        log_times=fitted[: len(arms)],
        covariance=variance * (solver @ solver.T)[: len(arms), : len(arms)],
        dof=dof,
        stalls={arm: int(is_stall[arm_of == arm].sum()) for arm in arms},
    )


def _drift(rounds: NDArray[np.int_], blocks: NDArray[np.int_]) -> Floats:
    """The basis of a broken line that bends where a round starts."""
    starts = [blocks[rounds == number].min() for number in np.unique(rounds)]
    knots = np.array([*starts, blocks.max() + 1]) - 0.5
    return np.column_stack([np.interp(blocks, knots, row) for row in np.eye(len(knots))[1:]])


def _clipped(log_times: Floats, design: Floats) -> tuple[Floats, NDArray[np.bool_]]:
    """Huber's clipping, so that a checkpoint or a late batch does not drown a gain of 1%."""
    solver, clipped = np.linalg.pinv(design, 1e-10), log_times
    for _ in range(_CLIPPING_PASSES):
        fitted = design @ (solver @ clipped)
        residuals = log_times - fitted
        sigma = _SIGMA_PER_MAD * np.median(np.abs(residuals - np.median(residuals)))
        limit = _STALL_SIGMAS * max(float(sigma), _RESOLUTION)
        clipped = fitted + np.clip(residuals, -limit, limit)
    return clipped, residuals > limit
