"""A run's time, and how it is split between the stages. `plan` and the tuner both ask here."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from autotune.backends.base import USUAL_BYTES_PER_S
from autotune.core.cell import Cell, Scale
from autotune.core.grouping import grouped
from autotune.core.measurement import Measurement, Phase, Status
from autotune.runs.allocation import Allocation

LEAST_CONFIRM_ROUNDS, _MOST_CONFIRM_ROUNDS, _MOST_ROUNDS = 2, 5, 12
LEAST_PAIRS, _MOST_PAIRS = 3, 5
# Two defaults and three trials, then three pairs of launches without rules and three with.
LEAST_KNOB_ROUNDS = 17

# Shares of the budget for launch overhead: the aim, and the limit at which scales are dropped.
_OVERHEAD_SHARE, _MOST_OVERHEAD_SHARE = 0.55, 0.9
# A scale is searched if this many rounds fit. That is fewer than a rule takes, since the search
# shows which scales are not worth confirming.
_ROUNDS_TO_KEEP = 2.5
# Shares for launch knobs, where there are per-call knobs too and where not.
_KNOB_SHARE, _KNOB_SHARE_ALONE = 0.65, 0.95
_PAIRS_SHARE = 0.5
# The rest of a survey's rounds time the untouched default.
_SURVEY_TRIALS_SHARE = 0.8
_SECOND_LOOK_SHARE, _MOST_SECOND_LOOK = 0.65, 3
_SIDE_EFFECTS_SHARE = 0.35
_LAUNCHES_VARY = 1.2
_QUICK_SEARCH_SHARE = 0.2
# A quick search, a survey round, and then the least search and confirmation.
_REPAIR_ROUNDS = 6
# Shares of the measuring time that the search leaves to confirmation: at first, and at most.
_FIRST_RESERVE, _LARGEST_RESERVE = 0.5, 0.65
CostFunction = Callable[[int, float, bool], float]
# A guess at a hop's latency, for use before anything is measured.
_HOP_US = 10.0


class CostEstimator:
    """Predicts the default's time from the sizes around it, and prices calls by the backend."""

    def __init__(
        self,
        cost_s: CostFunction,
        measurements: Iterable[Measurement] = (),
        earlier: Iterable[Measurement] = (),
        bytes_per_s: float = USUAL_BYTES_PER_S,
    ) -> None:
        self._cost_s, self._us_per_byte = cost_s, 1e6 / bytes_per_s
        self._times_us: dict[tuple[str, int, int], dict[int, float]] = defaultdict(dict)
        self._paid_s: dict[tuple[int, int], float] = defaultdict(float)
        self._quoted_s: dict[tuple[int, int], float] = defaultdict(float)
        self._predicted_us: dict[Cell, float] = {}
        self.add(measurements)
        for m in earlier:  # Another run's defaults stand in until this one has its own.
            if m.time_us and m.is_untouched:
                self._times_us[m.cell.series].setdefault(m.cell.bytes, m.time_us)

    def add(self, measurements: Iterable[Measurement]) -> None:
        for m in measurements:
            if m.variant:
                continue
            if m.time_us:
                self._paid_s[_kind(m.cell)] += m.cost_s
                thorough = m.phase.is_thorough
                self._quoted_s[_kind(m.cell)] += self._cost_s(m.cell.bytes, m.time_us, thorough)
            # A survey's settings may be far off, and the untouched default is the safer guide.
            if m.config or (m.env and m.phase is Phase.SURVEY):
                continue
            times_us = self._times_us[m.cell.series]
            if m.time_us:
                times_us[m.cell.bytes] = m.time_us
            elif m.status is Status.UNFINISHED and m.cell.bytes not in times_us:
                times_us[m.cell.bytes] = max(m.cost_s * 1e6, self.default_us(m.cell))
            self._predicted_us.clear()

    def seconds(self, cell: Cell, ratio: float = 1.0, *, thorough: bool = False) -> float:
        """The cost of one configuration that takes `ratio` times as long as the default."""
        quoted_s = self._quoted_s.get(_kind(cell))
        correction = (self._paid_s[_kind(cell)] / quoted_s if quoted_s else 0.0) or 1.0
        return correction * self._cost_s(cell.bytes, ratio * self.default_us(cell), thorough)

    def confirmation_s(self, cell: Cell, ratio: float = 1.0) -> float:
        """The cost of a candidate and the default in one confirmation launch."""
        return self.seconds(cell, thorough=True) + self.seconds(cell, ratio, thorough=True)

    def default_us(self, cell: Cell) -> float:
        if cell not in self._predicted_us:
            self._predicted_us[cell] = self._predict_us(cell)
        return self._predicted_us[cell]

    def _predict_us(self, cell: Cell) -> float:
        if own := self._times_us.get(cell.series):
            return self._along_sizes(own, cell.bytes)
        related = [s for s, times in self._times_us.items() if s[0] == cell.collective and times]
        if not related:
            return _HOP_US * math.log2(cell.ranks + 1) + self._us_per_byte * cell.bytes
        nearest = sorted(related, key=lambda series: abs(math.log(series[2] / cell.ranks)))[:2]
        return statistics.fmean(self._along_sizes(self._times_us[s], cell.bytes) for s in nearest)

    def _along_sizes(self, times_us: dict[int, float], size: int) -> float:
        sizes = sorted(times_us)
        largest = sizes[-1]
        if size <= largest:
            logs = [math.log(times_us[known]) for known in sizes]
            return math.exp(np.interp(math.log(size), np.log(sizes), logs))
        # Beyond the largest size, time grows at the slope seen so far, but never more than in
        # proportion. While latency hides that slope, the guessed bandwidth stands in for it.
        seen = (times_us[largest] - times_us[sizes[0]]) / max(largest - sizes[0], 1)
        slope = min(max(seen, self._us_per_byte), times_us[largest] / largest)
        return times_us[largest] + slope * (size - largest)


def _kind(cell: Cell) -> tuple[int, int]:
    """Cells whose quotes are likely to be off by the same factor."""
    return cell.ranks, cell.bytes.bit_length() // 4


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """A round is one launch at each scale, in as many waves as that takes."""

    search_rounds: int
    confirm_rounds: int


@dataclass(kw_only=True)
class Budget:
    total_s: float
    costs: CostEstimator
    launch_s: Callable[[Scale], float]
    """Estimates a launch that measures nothing."""
    allocation: Allocation = field(default_factory=Allocation)
    spent_s: Callable[[], float] = lambda: 0.0
    reserved_s: float = 0.0
    """The end of the budget, which the present stage must leave to a later one."""

    @contextmanager
    def keeping(self, seconds: float) -> Iterator[None]:
        """Leave this much more to what comes after the block."""
        before = self.reserved_s
        self.reserved_s += seconds
        try:
            yield
        finally:
            self.reserved_s = before

    def left_s(self, until_s: float = math.inf) -> float:
        """Time until a point of the budget, or its end."""
        return min(self.total_s - self.reserved_s, until_s) - self.spent_s()

    def waves(self, scales: Iterable[Scale]) -> list[list[Scale]]:
        return self.allocation.waves(scales)

    def wall_s(self, seconds: Mapping[Scale, float]) -> float:
        """How long launches of these lengths take. A wave lasts as long as its slowest."""
        return sum(max(map(seconds.__getitem__, wave)) for wave in self.waves(seconds))

    def launches_s(self, scales: Iterable[Scale]) -> float:
        return self.wall_s({scale: self.launch_s(scale) for scale in set(scales)})

    def overhead_s(self, cells: Iterable[Cell]) -> float:
        """Estimate the launch overhead of one round over these cells."""
        return self.launches_s(cell.scale for cell in cells)

    def round_s(self, cells: Iterable[Cell], *, thorough: bool = False) -> float:
        """Estimate one round that times the default in each cell."""
        return self.wall_s(
            {
                scale: self.launch_s(scale)
                + sum(self.costs.seconds(cell, thorough=thorough) for cell in own)
                for scale, own in grouped(cells, lambda cell: cell.scale).items()
            }
        )

    def most_promising(self, promises: Mapping[Scale, float], launches_s: float) -> set[Scale]:
        """Choose the scales that promise most for their share of a round of `launches_s`.

        At least one is kept.
        """
        if self.launches_s(promises) <= launches_s:
            return set(promises)

        def fill(worth: Callable[[Scale], float]) -> set[Scale]:
            kept: set[Scale] = set()
            for scale in sorted(promises, key=lambda scale: (worth(scale), scale), reverse=True):
                if not kept or self.launches_s({*kept, scale}) <= launches_s:
                    kept.add(scale)
            return kept

        def for_its_cost(scale: Scale) -> float:
            return promises[scale] / (self.launch_s(scale) * self.allocation.share(scale) or 1)

        # As for any knapsack, either greedy order alone can be far from the best.
        fills = fill(for_its_cost), fill(promises.__getitem__)
        return max(fills, key=lambda kept: sum(map(promises.__getitem__, kept)))

    def dropped_scales(self, promises: Mapping[Scale, float]) -> set[Scale]:
        """The scales whose launches the budget has no room for.

        This goes by the whole budget, so that a resumed run decides as the first did.
        """
        allowed_s = _MOST_OVERHEAD_SHARE * self.total_s / _ROUNDS_TO_KEEP
        return set(promises) - self.most_promising(promises, allowed_s)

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

    def survey_trials(self, cells: Collection[Cell], until_s: float) -> int:
        """How many environments can be tried before a point of the budget."""
        return int(_SURVEY_TRIALS_SHARE * (self.left_s(until_s) / self.round_s(cells) - 1))

    def more_pairs(self, pairs: int, cells: Collection[Cell], kept_s: float) -> int:
        """For a second look: as many pairs again, or more if later stages can spare the time."""
        if pairs > self.affordable_pairs(cells):
            return 0
        spare = (self.left_s() - kept_s) / self.pair_s(cells) - pairs
        return min(max(int(_SECOND_LOOK_SHARE * spare), pairs), _MOST_SECOND_LOOK * pairs)

    def affords_repair(self, pairs: int, cells: Collection[Cell]) -> bool:
        """Whether knobs can be screened with rules, and those then be confirmed and proven."""
        rounds_s = _REPAIR_ROUNDS * self.round_s(cells)
        return 2 * pairs * self.pair_s(cells) + rounds_s <= self.left_s()

    def side_effects_s(self, cells: Collection[Cell], available_s: float) -> float:
        """Time to keep for screening launch knobs in other cells, unless it would be in vain."""
        share_s = _SIDE_EFFECTS_SHARE * available_s
        if share_s <= 2 * LEAST_PAIRS * self.overhead_s(cells):
            return 0.0
        return min(share_s, 2 * _MOST_PAIRS * self.round_s(cells))

    def side_effect_pairs(self, first_s: float) -> int:
        """How many pairs of launches that screening gets, now that its first took this long."""
        pairs = (self.left_s() + first_s) / (2 * _LAUNCHES_VARY * first_s) if first_s else math.inf
        return int(min(max(pairs, LEAST_PAIRS), _MOST_PAIRS))

    def affords_side_effect_pair(self, pairs: int, last_s: float) -> bool:
        """Whether one more pair fits after a launch that took this long."""
        is_allowed = pairs < (1 + _MOST_SECOND_LOOK) * _MOST_PAIRS
        return is_allowed and 2 * _LAUNCHES_VARY**2 * last_s < self.left_s()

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
