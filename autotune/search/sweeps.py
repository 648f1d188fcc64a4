"""Strategies that learn nothing: every pair once, in order or at random."""

import random

from autotune.search.state import SearchState
from autotune.search.strategy import Round, Strategy, fill_round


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
