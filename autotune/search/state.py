"""All that a sampler may know: the candidates, and the measurements that it paid for."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache

from autotune.core.cell import Cell
from autotune.core.config import DEFAULT, Config
from autotune.core.measurement import Measurement, Pair, Phase, Status
from autotune.core.measurement_set import Comparisons, Measurements, PairedRatio
from autotune.runs.budget import CostEstimator


class SearchState:
    def __init__(
        self,
        candidates: Mapping[Cell, Sequence[Config]],
        costs: CostEstimator,
        *,
        env: Config = DEFAULT,
        weight: Callable[[Cell], float] = lambda cell: 1.0,
        earlier: Iterable[Measurement] = (),
        why_no_rule: Callable[[Cell, Config], str | None] = lambda cell, config: None,
    ) -> None:
        self._candidates = dict(candidates)
        self.costs = costs
        self.comparisons = Comparisons()
        self.tried: set[Pair] = set()
        self.earlier = Comparisons().add(earlier).candidates
        """What another run found. It guides the search and confirms nothing."""
        self._other_envs = Comparisons()
        self.seconds_left = 0.0
        """Measuring time for the rest of the search and the confirmation together."""
        self.env = env
        """The launch knobs under which this search runs."""
        self.weight = weight
        self.why_no_rule = cache(why_no_rule)
        self._cut_off_s: dict[Pair, float] = {}
        self._measurements = Measurements()

    def add(self, measurements: Sequence[Measurement]) -> None:
        self._measurements.extend(measurements)
        own = [m for m in measurements if m.env == self.env and not m.variant]
        self.comparisons.add(m for m in own if m.phase is Phase.SEARCH)
        others = (m for m in measurements if m.env != self.env and m.phase is Phase.SEARCH)
        self._other_envs.add(others)
        for m in own:
            self.tried.add((m.cell, m.config))
            if m.status is Status.UNFINISHED:
                self._cut_off_s[m.cell, m.config] = m.cost_s

    def borrowed(self) -> list[PairedRatio]:
        """Ratios from other environments, of configurations that this one has yet to time."""
        timed = {(c.cell.series, c.config) for c in self.comparisons.candidates}
        return [c for c in self._other_envs.candidates if (c.cell.series, c.config) not in timed]

    def add_cells(self, candidates: Mapping[Cell, Sequence[Config]]) -> None:
        self._candidates.update(candidates)

    def allows(self, cell: Cell, config: Config) -> bool:
        return self._measurements.allows(cell, config, self.env)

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
        """Estimate a measurement. One that a deadline cut off costs more than it was given."""
        return max(self.costs.seconds(pair[0], ratio), 2 * self._cut_off_s.get(pair, 0.0))
