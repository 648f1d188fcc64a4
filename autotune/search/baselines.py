"""Strategies to compare the model with: sweeps, and one Optuna study for each cell."""

import random
from collections import defaultdict
from collections.abc import Iterator
from itertools import count

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution

from autotune.core.cell import Cell
from autotune.core.config import Config
from autotune.core.measurement import Pair
from autotune.search.state import SearchState
from autotune.search.strategy import Round, Strategy, fill_round

_STARTUP_TRIALS = 3
_ASKS_PER_CELL = 4


class Exhaustive(Strategy):
    """Cell by cell from the smallest size, so that a short budget still finishes some."""

    def propose(self, state: SearchState, seconds: float, spare_s: float) -> Round:
        pairs = sorted(state.untried(), key=lambda pair: (pair[0].bytes, pair[0]))
        return fill_round(pairs, state, seconds, spare_s)


class Random(Strategy):
    def propose(self, state: SearchState, seconds: float, spare_s: float) -> Round:
        pairs = list(state.untried())
        random.Random(self.seed + len(state.tried)).shuffle(pairs)
        return fill_round(pairs, state, seconds, spare_s)


class TpePerCell(Strategy):
    def propose(self, state: SearchState, seconds: float, spare_s: float) -> Round:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        seen: dict[Cell, dict[Config, float]] = defaultdict(dict)
        for (cell, config), belief in self.beliefs(state).items():
            seen[cell][config] = belief.mean
        candidates = state.candidates()
        cells = sorted(candidates, key=lambda cell: (len(seen[cell]), state.costs.seconds(cell)))
        askers = {
            cell: self._ask(
                candidates[cell],
                [config for config in candidates[cell] if (cell, config) not in state.tried],
                seen[cell],
                self.seed + len(state.tried) + number,
            )
            for number, cell in enumerate(cells)
            if 2 * state.costs.seconds(cell) <= spare_s
        }
        return fill_round(_in_turn(askers), state, seconds, spare_s)

    def _ask(
        self, configs: list[Config], untried: list[Config], seen: dict[Config, float], seed: int
    ) -> Iterator[Config]:
        """Untried configurations, each the nearest to what the study asks for."""
        if not untried:
            return
        knobs = sorted({knob for config in configs for knob in config})
        space: dict[str, BaseDistribution] = {
            knob: CategoricalDistribution(sorted({str(c.get(knob)) for c in configs}))
            for knob in knobs
        }
        sampler = optuna.samplers.TPESampler(n_startup_trials=_STARTUP_TRIALS, seed=seed % 2**32)
        study = optuna.create_study(sampler=sampler)
        for config, value in seen.items():
            params = {knob: str(config.get(knob)) for knob in knobs}
            study.add_trial(optuna.create_trial(params=params, distributions=space, value=value))
        for asks in count():
            if len(untried) == 1 or asks == _ASKS_PER_CELL:
                yield from untried
                return
            asked = study.ask(space).params
            nearest = max(untried, key=lambda c: sum(str(c.get(k)) == v for k, v in asked.items()))
            untried.remove(nearest)
            yield nearest


def _in_turn(askers: dict[Cell, Iterator[Config]]) -> Iterator[Pair]:
    while askers:
        for cell in list(askers):
            if (config := next(askers[cell], None)) is None:
                del askers[cell]
            else:
                yield cell, config
