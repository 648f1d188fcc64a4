"""What a search strategy is."""

import statistics
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import NamedTuple

from autotune.core.cell import Cell
from autotune.core.config import Config
from autotune.core.grouping import grouped
from autotune.core.measurement import Pair
from autotune.search.state import SearchState

Round = dict[Cell, list[Config]]


class Belief(NamedTuple):
    """A candidate's log time over the default's: negative is faster."""

    mean: float
    deviation: float = 0.0


class Strategy(ABC):
    """Proposes rounds of measurements, and says what it then believes.

    It keeps nothing that it cannot rebuild from the state, so that a run can be resumed.
    """

    refines_edges = False
    """Whether it should be given extra sizes where the winner changes."""

    def __init__(self, seed: int) -> None:
        self.seed = seed

    @abstractmethod
    def propose(self, state: SearchState, seconds: float, spare_s: float) -> Round:
        """Candidates that take about `seconds`, each cell's default included.

        `spare_s` is all that the search may still spend. An empty round ends the search.
        """

    def beliefs(self, state: SearchState) -> dict[Pair, Belief]:
        allowed = (c for c in state.comparisons.candidates if state.allows(c.cell, c.config))
        by_pair = grouped(allowed, lambda c: (c.cell, c.config))
        return {p: Belief(statistics.fmean(c.log_ratio for c in cs)) for p, cs in by_pair.items()}


def fill_round(pairs: Iterable[Pair], state: SearchState, seconds: float, spare_s: float) -> Round:
    """Take pairs in order while they fit. A round's first may use all the spare time."""
    chosen: Round = {}
    for cell, config in pairs:
        cost_s = state.costs.seconds(cell) * (1 if cell in chosen else 2)
        if cost_s <= (seconds if chosen else spare_s):
            chosen.setdefault(cell, []).append(config)
            seconds -= cost_s
    return chosen
