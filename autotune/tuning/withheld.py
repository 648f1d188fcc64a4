"""What the candidates that may get no rule would have gained."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping

from autotune.core.cell import Cell
from autotune.core.errors import plural
from autotune.core.measurement import Pair
from autotune.search.sampler import Belief
from autotune.search.state import SearchState


def withheld_gains(
    state: SearchState, beliefs: Mapping[Pair, Belief], margin: float
) -> Iterator[str]:
    """Say, for each reason to withhold rules, how far they beat the best that is allowed."""
    timed = {(c.cell, c.config) for c in state.comparisons.candidates}
    allowed: dict[Cell, float] = defaultdict(float)
    for (cell, config), belief in beliefs.items():
        if not state.why_no_rule(cell, config):
            allowed[cell] = min(allowed[cell], belief.mean)
    log_gains: dict[str, dict[Cell, float]] = defaultdict(dict)
    for (cell, config), belief in beliefs.items():
        reason, log_gain = state.why_no_rule(cell, config), allowed[cell] - belief.mean
        # The best of many noisy estimates would clear the margin by chance alone.
        if reason and (cell, config) in timed and log_gain - belief.deviation > math.log1p(margin):
            log_gains[reason][cell] = max(log_gain, log_gains[reason].get(cell, 0))
    for reason, by_cell in log_gains.items():
        speedup = math.exp(statistics.fmean(by_cell.values()))
        names = " and ".join(sorted({cell.collective for cell in by_cell}))
        yield (
            f"Rules that were held back would add about {speedup:.2f}x in "
            f"{plural(len(by_cell), 'cell')} of {names}, by the search's unconfirmed estimate. "
            f"{reason}"
        )
