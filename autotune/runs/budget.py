"""A run's time, and how it is split between the stages. `plan` and the tuner both ask here."""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass

from autotune.core.cell import Cell, Scale
from autotune.runs.costs import CostEstimator

LEAST_CONFIRM_ROUNDS, _MOST_CONFIRM_ROUNDS, _MOST_ROUNDS = 2, 5, 12
LEAST_PAIRS, _MOST_PAIRS = 3, 5
# Two defaults and three trials, then three pairs of launches without rules and three with.
LEAST_KNOB_ROUNDS = 17

# Shares of the budget for launch overhead: the aim, and the limit at which scales are dropped.
_OVERHEAD_SHARE, _MOST_OVERHEAD_SHARE = 0.55, 0.9
# Shares for launch knobs, where there are per-call knobs too and where not.
_KNOB_SHARE, _KNOB_SHARE_ALONE = 0.65, 0.95
_PAIRS_SHARE = 0.5
_QUICK_SEARCH_SHARE = 0.2
# Shares of the measuring time that the search leaves to confirmation: at first, and at most.
_FIRST_RESERVE, _LARGEST_RESERVE = 0.35, 0.5


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """A round is one launch at each scale."""

    search_rounds: int
    confirm_rounds: int


@dataclass(kw_only=True)
class Budget:
    total_s: float
    costs: CostEstimator
    launch_s: Callable[[Scale], float]
    """Estimates a launch that measures nothing."""
    spent_s: Callable[[], float] = lambda: 0.0
    reserved_s: float = 0.0
    """The end of the budget, which the present stage must leave to a later one."""

    def left_s(self, until_s: float = math.inf) -> float:
        """Time until a point of the budget, or its end."""
        return min(self.total_s - self.reserved_s, until_s) - self.spent_s()

    def overhead_s(self, cells: Iterable[Cell]) -> float:
        """Estimate the launch overhead of one round over these cells."""
        return sum(map(self.launch_s, {cell.scale for cell in cells}))

    def round_s(self, cells: Collection[Cell], *, thorough: bool = False) -> float:
        """Estimate one round that times the default in each cell."""
        measuring_s = sum(self.costs.seconds(cell, thorough=thorough) for cell in cells)
        return self.overhead_s(cells) + measuring_s

    def dropped_scales(self, cells: Iterable[Cell]) -> set[Scale]:
        """The smaller scales whose search and confirmation cannot be launched in time. Never all.

        This goes by the whole budget, so that a resumed run decides as the first did.
        """
        scales = sorted({cell.scale for cell in cells}, reverse=True)
        dropped, left_s = set(), _MOST_OVERHEAD_SHARE * self.total_s
        for scale in scales:
            needed_s = (LEAST_CONFIRM_ROUNDS + 1) * self.launch_s(scale)
            if needed_s <= left_s or scale == scales[0]:
                left_s -= needed_s
            else:
                dropped.add(scale)
        return dropped

    def schedule(self, seconds: float, cells: Iterable[Cell], other_rounds: int = 0) -> Schedule:
        """Plan as many rounds as leave about half of `seconds` for measuring."""
        most, overhead_s = _MOST_ROUNDS - other_rounds, self.overhead_s(cells)
        affordable = _OVERHEAD_SHARE * seconds / overhead_s if overhead_s else most
        rounds = min(max(round(affordable), LEAST_CONFIRM_ROUNDS + 1), most)
        # Two launches confirm little on a noisy machine, so a third comes before a second search.
        confirm_rounds = min(rounds // 2 + 1, _MOST_CONFIRM_ROUNDS)
        return Schedule(search_rounds=rounds - confirm_rounds, confirm_rounds=confirm_rounds)

    def knobs_until_s(self, has_per_call: bool) -> float:
        """The point of the budget by which launch knobs must be decided."""
        return self.total_s * (_KNOB_SHARE if has_per_call else _KNOB_SHARE_ALONE)

    def affords_knobs(self, round_s: float, has_per_call: bool) -> bool:
        return LEAST_KNOB_ROUNDS * round_s <= self.left_s(self.knobs_until_s(has_per_call))

    def least_for_knobs_s(self, round_s: float) -> float:
        """The budget that affords launch knobs from now on, even if a round is underestimated."""
        return (self.spent_s() + 1.3 * LEAST_KNOB_ROUNDS * round_s) / _KNOB_SHARE

    def pair_s(self, cells: Collection[Cell]) -> float:
        """Estimate one round with launch knobs and one without."""
        return 2 * self.round_s(cells, thorough=True)

    def affordable_pairs(self, cells: Collection[Cell], until_s: float = math.inf) -> float:
        return _PAIRS_SHARE * self.left_s(until_s) / self.pair_s(cells)

    def pairs_for_each(self, comparisons: int, cells: Collection[Cell], until_s: float) -> int:
        pairs = int(self.affordable_pairs(cells, until_s) / comparisons)
        return min(max(pairs, LEAST_PAIRS), _MOST_PAIRS)

    def quick_search_s(self, cells: Iterable[Cell]) -> float:
        """Measuring time for the rules that a launch knob is judged with."""
        return _QUICK_SEARCH_SHARE * self.left_s() - self.overhead_s(cells)

    @staticmethod
    def confirmation_reserve_s(
        needs_s: Iterable[float], measuring_s: float, unsearched_share: float
    ) -> float:
        """Time to keep for the choices found so far, and for those that may yet be found."""
        known_s = 0.0
        for need_s in needs_s:
            if known_s + need_s <= _LARGEST_RESERVE * measuring_s:
                known_s += need_s
        return max(known_s, _FIRST_RESERVE * measuring_s * unsearched_share)
