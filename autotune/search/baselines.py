"""Samplers that use no cost model: sweeps, and any of Optuna's with a study for each cell."""

import math
import random
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, zip_longest

import optuna
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial, TrialState

from autotune.core.cell import Cell
from autotune.core.config import Config
from autotune.core.errors import InputError
from autotune.core.grouping import grouped
from autotune.core.measurement import Pair
from autotune.search.parameters import ParameterSpace, pair_of
from autotune.search.sampler import PairSampler, RoundBudget
from autotune.search.state import SearchState


class Exhaustive(PairSampler):
    """Cell by cell from the smallest size, so that a short budget still finishes some."""

    def _pairs(self, state: SearchState, budget: RoundBudget) -> Iterable[Pair]:
        return _fitting(sorted(state.untried(), key=lambda p: (p[0].bytes, p[0])), state, budget)


class Random(PairSampler):
    def _pairs(self, state: SearchState, budget: RoundBudget) -> Iterable[Pair]:
        pairs = list(state.untried())
        random.Random(self.seed + len(state.tried)).shuffle(pairs)
        return _fitting(pairs, state, budget)


class PerCell(PairSampler):
    """Gives the cells turns, and lets another sampler choose the knobs in each.

    That sampler knows neither costs nor which combinations can run. It sees one cell's trials at
    a time, and gets the untried candidate that is nearest to what it asks for.
    """

    def __init__(self, sampler: BaseSampler, seed: int) -> None:
        super().__init__(seed)
        self._sampler = sampler
        self._space = ParameterSpace()
        self._studies: dict[tuple[Config, Cell], optuna.Study] = {}
        self._asked: dict[Pair, optuna.Trial] = {}

    def _pairs(self, state: SearchState, budget: RoundBudget) -> Iterator[Pair]:
        if not self._space.distributions:
            # Samplers cache their search space, so all cells share one that never changes.
            self._space.cover(chain.from_iterable(state.candidates().values()))
        pairs = list(state.untried())
        random.Random(self.seed + len(state.tried)).shuffle(pairs)  # It breaks ties.
        untried = grouped(pairs, lambda pair: pair[0])
        seen = grouped(self.beliefs(state).items(), lambda item: item[0][0])
        cells = sorted(untried, key=lambda c: (len(seen.get(c, ())), state.costs.seconds(c), c))
        turns = filter(None, chain(*zip_longest(*map(untried.__getitem__, cells))))
        for cell, _ in _fitting(turns, state, budget):
            if (state.env, cell) not in self._studies:
                study = optuna.create_study(sampler=self._sampler, direction="maximize")
                for (_, config), belief in seen.get(cell, ()):
                    self._add(study, config, math.exp(-belief.mean))
                self._studies[state.env, cell] = study
            trial = self._ask(self._studies[state.env, cell])
            asked = trial.params
            pair = min(untried[cell], key=lambda pair: self._space.distance(asked, pair[1]))
            untried[cell].remove(pair)
            self._asked[pair] = trial
            yield pair

    def after_trial(
        self,
        study: optuna.Study,
        trial: FrozenTrial,
        state: TrialState,
        values: Sequence[float] | None,
    ) -> None:
        pair = pair_of(trial.params)
        asked = self._asked.pop(pair)
        was_granted = pair[1].items() <= asked.params.items()
        # Grid and brute-force samplers end with `Study.stop`, which only `optimize` allows.
        with suppress(RuntimeError):
            if values and was_granted:
                asked.study.tell(asked, values)
            else:
                asked.study.tell(asked, state=TrialState.FAIL)
        if values and not was_granted:
            self._add(asked.study, pair[1], values[0])

    def _ask(self, study: optuna.Study) -> optuna.Trial:
        try:
            return study.ask(self._space.distributions)
        except (ValueError, ImportError) as error:
            knobs = ", ".join(self._space.distributions)
            raise InputError(
                f"{type(self._sampler).__name__} cannot choose {knobs}: {str(error).rstrip('.')}.",
                "Fix that and run it again, or start a new run with another sampler.",
            ) from error

    def _add(self, study: optuna.Study, config: Config, speedup: float) -> None:
        params, space = self._space.filled(config), self._space.distributions
        study.add_trial(optuna.create_trial(params=params, distributions=space, value=speedup))


def _fitting(pairs: Iterable[Pair], state: SearchState, budget: RoundBudget) -> list[Pair]:
    """Take the pairs that fit, in order. A candidate is taken to cost what the default does."""
    seconds = state.costs.seconds
    return [(cell, c) for cell, c in pairs if budget.take(cell, seconds(cell), seconds(cell))]
