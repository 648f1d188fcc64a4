"""All that a strategy may know: the candidates, and the measurements that it paid for."""

from collections.abc import Iterable, Mapping, Sequence

from autotune.core.cell import Cell
from autotune.core.comparison import Comparison, Comparisons
from autotune.core.config import Config
from autotune.core.measurement import Measurement, Pair, Phase, Status
from autotune.search.costs import Costs


class SearchState:
    def __init__(
        self,
        candidates: Mapping[Cell, Sequence[Config]],
        costs: Costs,
        weights: Mapping[Cell, float] | None = None,
    ) -> None:
        self._candidates = dict(candidates)
        self.costs = costs
        self.comparisons = Comparisons()
        self.tried: set[Pair] = set()
        self.earlier: list[Comparison] = []
        """What another run found. It guides the search and confirms nothing."""
        self.seconds_left = 0.0
        """Measuring time for the rest of the search and the confirmation together."""
        self._weights = weights or {}
        self._cut_off_s: dict[Pair, float] = {}
        self._closed: set[Pair] = set()
        self._banned: set[tuple[str, Config]] = set()

    def add(self, measurements: Sequence[Measurement]) -> None:
        self.costs.add(measurements)
        self.comparisons.add(m for m in measurements if m.phase is Phase.SEARCH)
        for m in measurements:
            self.tried.add((m.cell, m.config))
            if m.status.is_fault and m.config:
                # What fails at one size cannot be trusted at the sizes that nobody checked.
                self._banned.add((m.cell.collective, m.config))
            elif m.status.is_fault or m.status is Status.UNAVAILABLE:
                self._closed.add((m.cell, m.config))
            elif m.status is Status.UNFINISHED:
                self._cut_off_s[m.cell, m.config] = m.cost_s

    def add_cells(self, candidates: Mapping[Cell, Sequence[Config]]) -> None:
        self._candidates.update(candidates)

    def allows(self, cell: Cell, config: Config) -> bool:
        return not (
            (cell.collective, config) in self._banned
            or (cell, config) in self._closed
            or (cell, Config()) in self._closed
        )

    def candidates(self) -> dict[Cell, list[Config]]:
        """What may still be measured or chosen, for each cell that has any."""
        allowed = {
            cell: [config for config in configs if self.allows(cell, config)]
            for cell, configs in self._candidates.items()
        }
        return {cell: configs for cell, configs in allowed.items() if configs}

    def untried(self) -> Iterable[Pair]:
        pairs = ((cell, c) for cell, configs in self.candidates().items() for c in configs)
        return (pair for pair in pairs if pair not in self.tried)

    def cost_s(self, pair: Pair, ratio: float) -> float:
        """What was cut off by a deadline costs more than it was given, whatever is predicted."""
        return max(self.costs.seconds(pair[0], ratio), 2 * self._cut_off_s.get(pair, 0.0))

    def weight(self, cell: Cell) -> float:
        """How much a cell matters. The mean is 1."""
        return self._weights.get(cell, 1.0)
