"""The default sampler: measure what the cost model expects to gain the most per second."""

import heapq
import math
from collections.abc import Callable, Container, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy import special
from threadpoolctl import threadpool_limits

from autotune.core.cell import Cell
from autotune.core.config import Config
from autotune.core.measurement import Pair
from autotune.model.cost_model import CostModel, Posterior, expand
from autotune.model.kernel import Array
from autotune.search.sampler import Belief, PairSampler, RoundBudget
from autotune.search.state import SearchState

# A measurement must promise this much log gain, or the search is over.
_LEAST_VALUE = 3e-4
_SHORTLIST, _MOST_LONG_SHOTS = 700, 2000
# Confirming a choice takes launches until its gain is this many standard errors, within limits.
_CONFIRMING_Z, _CONFIRMATIONS = 3, (2.5, 30)
# A candidate that may get no rule is measured only to tell the user what it would gain.
_WITHHELD_WEIGHT = 0.2
# Launch knobs change the default too, so a log ratio under others says only what to try first.
# It is squeezed to within this, and stays this uncertain however often it was measured.
_BORROWED_DEVIATION = 0.25


class CostModelSampler(PairSampler):
    refines_edges = True

    def __init__(self, seed: int) -> None:
        super().__init__(seed)
        self._fitted_to: tuple[SearchState, int, list[Pair]] | None = None
        self._parts: list[_Part] = []

    def _fit(self, state: SearchState) -> list["_Part"]:
        pairs = [(cell, c) for cell, configs in state.candidates().items() for c in configs]
        known = state, len(state.comparisons.candidates), pairs
        if self._fitted_to != known:
            self._fitted_to, self._parts = known, []
            if pairs:
                borrowed = [c._replace(log_ratio=_squeezed(c.log_ratio)) for c in state.borrowed()]
                in_doubt = {(c.cell.series, c.config) for c in borrowed}
                earlier = [*state.earlier, *borrowed]
                # The matrices are small, and threads that spin on would disturb the next launch.
                with threadpool_limits(1):
                    model = CostModel(state.comparisons, {c for _, c in pairs}, earlier)
                    self._parts = [
                        _Part(*part, model.noise_variance, in_doubt)
                        for part in model.posteriors(pairs)
                    ]
        return self._parts

    def beliefs(self, state: SearchState) -> dict[Pair, Belief]:
        if not state.comparisons.candidates and not state.earlier:
            return {}
        return {
            pair: Belief(mean, deviation)
            for part in self._fit(state)
            for pair, mean, deviation in zip(
                part.pairs,
                expand(part.posterior.mean).tolist(),
                np.sqrt(part.variance).tolist(),
                strict=True,
            )
        }

    def _pairs(self, state: SearchState, budget: RoundBudget) -> list[Pair]:
        parts = self._fit(state)
        for part in parts:
            part.price(state, np.random.default_rng([self.seed, len(state.tried)]))
        price = _marginal_gain_per_s(parts, state.seconds_left or budget.spare_s)
        least_s = min((part.cost_s.min() for part in parts), default=0.0)
        chosen = []
        with threadpool_limits(1):
            queues = [part.best_first(price, budget.spare_s) for part in parts]
            for _, pair, cost_s, default_s in heapq.merge(*queues, key=lambda pick: -pick[0]):
                if budget.take(pair[0], cost_s, default_s):
                    chosen.append(pair)
                elif not budget.has_room(least_s):
                    break
        return chosen + _long_shots(parts, state, chosen, budget)


def _long_shots(
    parts: Sequence["_Part"], state: SearchState, chosen: Sequence[Pair], budget: RoundBudget
) -> list[Pair]:
    """Fill the launches that are made anyway with untried pairs, the cheapest first.

    The model can be sure and wrong, as when an algorithm is far faster than its formula.
    """
    scales, known = {cell.scale for cell, _ in chosen}, state.tried.union(chosen)
    costs_s = {
        pair: cost_s
        for part in parts
        for pair, cost_s in zip(part.pairs, part.cost_s.tolist(), strict=True)
        if pair not in known and pair[0].scale in scales and not state.why_no_rule(*pair)
    }
    return [
        pair
        for pair in sorted(costs_s, key=costs_s.__getitem__)[:_MOST_LONG_SHOTS]
        if budget.take(pair[0], costs_s[pair], state.costs.seconds(pair[0]))
    ]


def _squeezed(log_ratio: float) -> float:
    return _BORROWED_DEVIATION * math.tanh(log_ratio / _BORROWED_DEVIATION)


def _marginal_gain_per_s(parts: Sequence["_Part"], seconds: float) -> float:
    """The gain per second of the first cell that the budget has no room to confirm."""
    if not parts:
        return 0.0
    gains = np.concatenate([part.expected_improvement() for part in parts])
    costs_s = np.concatenate([part.confirming_s for part in parts])
    order = np.argsort(-gains / costs_s)
    beyond = order[np.cumsum(costs_s[order]) > seconds]
    return float(gains[beyond[0]] / costs_s[beyond[0]]) if len(beyond) else 0.0


def _expected_excess(distance: Array, deviation: Array) -> Array:
    """E[max(0, X)] for X normal with mean `-distance`."""
    z = -distance / deviation
    result: Array = deviation * (
        z * special.ndtr(z) + np.exp(-0.5 * z * z) / math.sqrt(2 * math.pi)
    )
    return result


class _Part:
    """Pairs that the model judges together, grouped by cell."""

    def __init__(
        self,
        pairs: list[Pair],
        posterior: Posterior,
        noise_of: Callable[[Cell], float],
        in_doubt: Container[tuple[object, Config]],
    ) -> None:
        self.pairs, self.posterior = pairs, posterior
        is_borrowed = np.array([(cell.series, config) in in_doubt for cell, config in pairs])
        self.variance = posterior.variance + np.where(is_borrowed, _BORROWED_DEVIATION**2, 0)
        self._cells = list(dict.fromkeys(cell for cell, _ in pairs))
        self._noise = np.array([noise_of(cell) for cell in self._cells])
        numbers = {cell: number for number, cell in enumerate(self._cells)}
        self._cell_of = np.array([numbers[cell] for cell, _ in pairs])
        self._starts = np.searchsorted(self._cell_of, np.arange(len(self._cells)))

    def price(self, state: SearchState, rng: np.random.Generator) -> None:
        mean, deviation = self.posterior.mean, np.sqrt(self.variance)
        # Slow candidates are expensive to measure, so the cost is taken on the slow side.
        ratios = np.exp(expand(mean + deviation)).tolist()
        self.cost_s = np.array(
            [state.cost_s(pair, ratio) for pair, ratio in zip(self.pairs, ratios, strict=True)]
        )
        self._default_s = np.array([state.costs.seconds(cell) for cell in self._cells])
        is_withheld = np.array([bool(state.why_no_rule(*pair)) for pair in self.pairs])
        self._rule_mean = np.where(is_withheld, np.inf, mean)
        best_mean = np.minimum.reduceat(self._rule_mean, self._starts)
        best = np.exp(expand(np.minimum(best_mean, 0))).tolist()
        hoped = np.maximum.reduceat(deviation - self._rule_mean, self._starts)
        launches = _CONFIRMING_Z**2 * self._noise / np.maximum(hoped, 1e-3) ** 2
        self.confirming_s = np.clip(launches, *_CONFIRMATIONS) * np.array(
            [
                state.costs.confirmation_s(cell, ratio)
                for cell, ratio in zip(self._cells, best, strict=True)
            ]
        )
        self._weights = np.array([state.weight(cell) for cell in self._cells])
        tie_breaks = 1 + 1e-3 * rng.random(len(self.pairs))
        self._priority = np.where(is_withheld, _WITHHELD_WEIGHT, 1) * tie_breaks

    def expected_improvement(self) -> Array:
        expected = _expected_excess(self.posterior.mean, np.sqrt(self.variance))
        expected[np.isinf(self._rule_mean)] = 0
        result: Array = self._weights * np.maximum.reduceat(expected, self._starts)
        return result

    def _distance_to_rival(self, price: float) -> Array:
        """How far each pair's mean is from changing its cell's decision."""
        mean = self._rule_mean
        # A gain too small to pay for its confirmation is as good as none.
        bar = -price * self.confirming_s / np.maximum(self._weights, 1e-9)
        best = np.minimum.reduceat(mean, self._starts)[self._cell_of]
        second = np.minimum.reduceat(np.where(mean == best, np.inf, mean), self._starts)
        rival = np.minimum(np.where(mean == best, second[self._cell_of], best), bar[self._cell_of])
        result: Array = np.abs(self.posterior.mean - rival)
        return result

    def _value(self, distance: Array, variance: Array, cells: NDArray[np.intp]) -> Array:
        """The knowledge gradient: how much better the cell's decision should get."""
        moved = variance / np.sqrt(variance + self._noise[cells])
        result: Array = self._weights[cells] * _expected_excess(distance, moved)
        return result

    def best_first(
        self, price: float, spare_s: float
    ) -> Iterator[tuple[float, Pair, float, float]]:
        """Pairs by value per second, each valued as if those before it had been measured."""
        distance, default_s = self._distance_to_rival(price), self._default_s[self._cell_of]
        value = self._value(distance, self.variance, self._cell_of) * self._priority
        usable = np.flatnonzero((value > _LEAST_VALUE) & (self.cost_s + default_s <= spare_s))
        listed = usable[np.argsort(-(value / (self.cost_s + default_s / 2))[usable])[:_SHORTLIST]]
        if not len(listed):
            return
        covariance = self.posterior.covariance(listed.tolist())
        variance, cells = self.variance[listed], self._cell_of[listed]
        # A cell's first candidate brings its default along, and later ones may share that.
        price_s = self.cost_s[listed] + default_s[listed] / 2
        factors = np.zeros((len(listed), len(listed)))
        for count in range(len(listed)):
            value = self._value(distance[listed], variance, cells) * self._priority[listed]
            score = np.where(value > _LEAST_VALUE, value / price_s, 0)
            pick = int(np.argmax(score))
            if score[pick] <= 0:
                return
            index = listed[pick]
            yield float(score[pick]), self.pairs[index], self.cost_s[index], default_s[index]
            left = covariance[pick] - factors[:count, pick] @ factors[:count]
            factors[count] = left / math.sqrt(variance[pick] + self._noise[cells[pick]])
            variance = np.maximum(variance - factors[count] ** 2, 1e-8)
            opened = (cells == cells[pick]) & np.isfinite(price_s)
            price_s[opened] = self.cost_s[listed][opened]
            price_s[pick] = np.inf
