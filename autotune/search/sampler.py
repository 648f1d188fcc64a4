"""Optuna samplers that plan a whole launch, and hand it out one trial at a time."""

import statistics
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from optuna import Study
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial

from autotune.core.cell import Cell, Scale
from autotune.core.grouping import grouped
from autotune.core.measurement import Pair
from autotune.runs.allocation import RoundTime
from autotune.search.parameters import Params, pair_params
from autotune.search.state import SearchState


class BatchSampler(BaseSampler):
    """Samples whole points, since only some combinations of values can run."""

    def __init__(self, seed: int) -> None:
        self.seed = seed
        self._batch: Iterator[Params] = iter(())
        self._point: Params = {}

    def next_parameters(self) -> list[str]:
        """Name the parameters of the batch's next trial. There are none once it is used up."""
        self._point = next(self._batch, {})
        return list(self._point)

    def infer_relative_search_space(
        self, study: Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return {}

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        return {}

    def sample_independent(
        self,
        study: Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        return self._point[param_name]


class Belief(NamedTuple):
    """A candidate's log time over the default's: negative is faster."""

    mean: float
    deviation: float = 0.0


class RoundBudget:
    """What a round may still take. A pair is charged only what it adds to the round's length."""

    def __init__(self, waves: Sequence[Sequence[Scale]], seconds: float, spare_s: float) -> None:
        self.spare_s = spare_s
        """All that the search may still spend. A round's first pair may use it up."""
        self._left_s, self._time = seconds, RoundTime(waves)
        self._scales = {scale for wave in waves for scale in wave}
        self._cells: set[Cell] = set()

    def take(self, cell: Cell, cost_s: float, default_s: float) -> bool:
        """Book a candidate if it fits. A cell's first brings the default along."""
        cost_s += 0 if cell in self._cells else default_s
        if cell.scale not in self._scales or not self._fits(cell.scale, cost_s):
            return False
        self._cells.add(cell)
        self._left_s = max(self._left_s - self._time.add(cell.scale, cost_s), 0.0)
        return True

    def has_room(self, cost_s: float) -> bool:
        """Whether a measurement this long still fits at some scale."""
        return any(self._fits(scale, cost_s) for scale in self._scales)

    def _fits(self, scale: Scale, cost_s: float) -> bool:
        return self._time.cost_s(scale, cost_s) <= (self._left_s if self._cells else self.spare_s)


class PairSampler(BatchSampler):
    """Chooses pairs of cell and configuration, and says what it believes of them.

    It keeps nothing that it cannot rebuild from the state, so that a run can be resumed.
    """

    refines_edges = False
    """Whether it should be given extra sizes where the winner changes."""

    def plan(self, state: SearchState, budget: RoundBudget) -> None:
        """Make a round the next batch. An empty one ends the search."""
        self._batch = map(pair_params, self._pairs(state, budget))

    @abstractmethod
    def _pairs(self, state: SearchState, budget: RoundBudget) -> Iterable[Pair]: ...

    def beliefs(self, state: SearchState) -> dict[Pair, Belief]:
        allowed = (c for c in state.comparisons.candidates if state.allows(c.cell, c.config))
        by_pair = grouped(allowed, lambda c: (c.cell, c.config))
        return {p: Belief(statistics.fmean(c.log_ratio for c in cs)) for p, cs in by_pair.items()}
