"""From what the search believes to the choices that are worth confirming."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from autotune.core.cell import Cell
from autotune.core.config import DEFAULT, Config
from autotune.core.measurement import Pair
from autotune.evidence.ranges import SizeGrid
from autotune.runs.state import Choice
from autotune.search.state import SearchState
from autotune.search.strategy import Belief

# Near ties go to the choice of the next size, which makes fewer rules with more evidence each,
_SWITCH_COST = 0.015
# and then to fewer channels, which leave more of a GPU to compute.
_COST_PER_CHANNEL_DOUBLING = 0.002
_UNCAPPED_CHANNELS = 64


def propose(state: SearchState, beliefs: Mapping[Pair, Belief], margin: float) -> list[Choice]:
    """Choose the most promising configuration of each cell, by gain per second of cost."""
    options: dict[Cell, dict[Config, float]] = defaultdict(dict)
    for (cell, config), belief in beliefs.items():
        if -belief.mean >= math.log1p(margin):
            options[cell][config] = -belief.mean
    choices = [
        Choice(cell, config, options[cell][config])
        for cells in SizeGrid(cell for cell, _ in beliefs).series.values()
        for cell, config in zip(cells, _best_path([options[cell] for cell in cells]), strict=True)
        if config
    ]
    return sorted(choices, key=lambda c: -state.weight(c.cell) * c.log_gain / cost_s(state, c))


def cost_s(state: SearchState, choice: Choice) -> float:
    """What one confirmation launch spends on a choice."""
    return state.costs.confirmation_s(choice.cell, math.exp(-choice.log_gain))


def _best_path(options: Sequence[Mapping[Config, float]]) -> list[Config]:
    """One configuration for each size, for the most gain less the cost of switching."""
    paths: dict[Config, tuple[float, list[Config]]] = {DEFAULT: (0.0, [])}
    for gains in options:
        best_total, best_path = max(paths.values(), key=lambda path: path[0])
        extended = {DEFAULT: (best_total, [*best_path, DEFAULT])}
        for config, gain in gains.items():
            total, path = paths.get(config, (-math.inf, []))
            if total < best_total - _SWITCH_COST:
                total, path = best_total - _SWITCH_COST, best_path
            extended[config] = (total + gain - _channel_cost(config), [*path, config])
        paths = extended
    return max(paths.values(), key=lambda path: path[0])[1]


def _channel_cost(config: Config) -> float:
    channels = config.get("channels", 0)
    count = channels if isinstance(channels, int) and channels else _UNCAPPED_CHANNELS
    return _COST_PER_CHANNEL_DOUBLING * math.log2(count / _UNCAPPED_CHANNELS)
