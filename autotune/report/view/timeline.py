"""What the search had found by each moment of the budget. Best times overstate the gain."""

import math
import statistics
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import groupby
from typing import NamedTuple

from autotune.core.cell import Cell
from autotune.core.comparison import Comparisons
from autotune.core.config import Config
from autotune.core.measurement import Phase
from autotune.core.measurement_set import Measurements
from autotune.evidence.across_launches import Survey

_MOST_MOMENTS = 120


class Moment(NamedTuple):
    at_s: float
    speedup: float
    """The geometric mean over all cells of the best that had been seen. Unconfirmed."""


def timeline(
    measurements: Measurements, env: Config, cells: Collection[Cell]
) -> tuple[Moment, ...]:
    """`env` is the environment that was kept. The last moment is the end of the search."""
    found = [
        Moment(at_s, math.exp(total / len(cells)))
        for at_s, total in (_total_log_gains(measurements, env, cells) if cells else ())
    ]
    if not found:
        return ()
    step = -(-len(found) // _MOST_MOMENTS)
    return (Moment(0, 1), *found[::-step][::-1])


def _total_log_gains(
    measurements: Measurements, env: Config, cells: Collection[Cell]
) -> Iterator[tuple[float, float]]:
    survey = Survey(measurements)
    of_env = {
        tried: -sum(r for cell, r in survey.log_ratios(tried).items() if cell in cells)
        for tried in survey.envs
    }
    ends_s = {m.env: m.at_s for m in measurements if m.phase is Phase.SURVEY and m.env in of_env}
    best = 0.0
    for tried in sorted(ends_s, key=ends_s.__getitem__):
        best = max(best, of_env[tried])
        yield ends_s[tried], best
    # Per-call choices build on the environment that was kept, whichever looked best.
    total = of_env.get(env, best if env else 0.0)
    logs: dict[Cell, dict[Config, list[float]]] = defaultdict(lambda: defaultdict(list))
    means: dict[Cell, dict[Config, float]] = defaultdict(dict)
    own = (m for m in measurements.under(env, Phase.SEARCH) if m.cell in cells)
    for (_, cell), group in groupby(own, lambda m: (m.launch, m.cell)):
        trial = list(group)
        before = min([0.0, *means[cell].values()])
        for _, config, _, log_ratio in Comparisons().add(trial).candidates:
            if not measurements.is_banned(cell.collective, config):
                logs[cell][config].append(log_ratio)
                means[cell][config] = statistics.fmean(logs[cell][config])
        total += before - min([0.0, *means[cell].values()])
        yield trial[-1].at_s, total
