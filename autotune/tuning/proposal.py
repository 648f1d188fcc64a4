"""From the search's beliefs to the choices worth confirming, and the sizes between them."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise

from autotune.core.cell import Cell
from autotune.core.config import DEFAULT, Config
from autotune.core.measurement import CallVariant, Pair
from autotune.evidence.ranges import SizeGrid, are_neighbours
from autotune.runs.state import Choice, ReachCheck
from autotune.search.sampler import Belief
from autotune.search.state import SearchState

# Near ties go to the choice of the next size, which makes fewer rules with more evidence each,
_SWITCH_COST = 0.015
# and then to fewer channels, which leave more of a GPU to compute.
_COST_PER_CHANNEL_DOUBLING = 0.002
_UNCAPPED_CHANNELS = 64
EDGE_WEIGHT = 0.3
_LEAST_LOG_GAIN = 0.1
# Sizes this close need nothing between them. Sizes this far apart get two, which also keeps the
# new ones off the powers of two.
_CLOSE_ENOUGH, _WIDE = 1.3, 2.5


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


def effort(checks: Iterable[ReachCheck]) -> float:
    """What checks cost, in launches of their choice. A fresh heap must first be set up."""
    return sum(2 if check.variant is CallVariant.FRESH_HEAP else 1 for check in checks)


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


def edge_cells(
    cells: Sequence[Cell],
    choices: Sequence[Choice],
    resize: Callable[[Cell, int], Cell | None],
    most: int,
) -> list[Cell]:
    """New cells between neighbours that have different choices, where most is at stake first."""
    chosen = {choice.cell: choice for choice in choices}
    gaps = []
    for series in SizeGrid(cells).series.values():
        for smaller, larger in pairwise(series):
            sides = [chosen[cell] for cell in (smaller, larger) if cell in chosen]
            differ = len(sides) == 1 or len({side.config for side in sides}) == 2
            stake = max((side.log_gain for side in sides), default=0)
            if differ and stake >= _LEAST_LOG_GAIN and are_neighbours(smaller, larger):
                gaps.append((stake, smaller, larger))
    found: list[Cell] = []
    for _, smaller, larger in sorted(gaps, reverse=True):
        span = larger.bytes / smaller.bytes
        steps = 3 if span > _WIDE else 2 if span > _CLOSE_ENOUGH else 1
        between = {
            resize(smaller, int(smaller.bytes * span ** (n / steps))) for n in range(1, steps)
        }
        new = sorted(cell for cell in between if cell and smaller < cell < larger)
        if len(found) + len(new) <= most:
            found += new
    return found
