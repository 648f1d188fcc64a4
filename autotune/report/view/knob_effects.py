"""Each launch knob's effect by size, as far as the survey shows it. It confirms nothing.

A trial changes several knobs at once, so their effects are separated by an additive fit.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from autotune.core.config import Config
from autotune.core.grouping import grouped
from autotune.evidence.across_launches import CLEARLY_SLOWER, Survey

# A knob may well halve or double a time. This prior only settles what the trials leave open.
_PRIOR_SPREAD = math.log(2)
_LEAST_SPREAD = 0.01
# Dozens of effects are shown side by side, and noise alone should colour none of them.
_DEVIATIONS = 3


class Effect(NamedTuple):
    ratio: float
    """Time with the setting over time without."""
    is_clear: bool


@dataclass(frozen=True, kw_only=True)
class KnobRow:
    settings: Config
    """One setting, or several that were only ever tried together."""
    trials: int
    by_size: Mapping[int, Effect]


@dataclass(frozen=True, kw_only=True)
class KnobEffects:
    sizes: tuple[int, ...]
    """Powers of two. Each pools the cells nearest to it, of every collective and scale."""
    rows: tuple[KnobRow, ...]


def knob_effects(survey: Survey) -> KnobEffects | None:
    logs: dict[int, dict[Config, list[float]]] = defaultdict(lambda: defaultdict(list))
    spreads: dict[int, dict[object, float]] = defaultdict(dict)
    for env in survey.envs:
        for cell, log_ratio in survey.log_ratios(env).items():
            size = 2 ** round(math.log2(max(cell.bytes, 1)))
            logs[size][env].append(log_ratio)
            if cell not in spreads[size]:
                spreads[size][cell] = survey.spread(cell)
    if not logs:
        return None
    groups = _inseparable([env for env in survey.envs if any(env in at for at in logs.values())])
    effects = {
        size: _fit(list(groups), logs[size], statistics.fmean(spreads[size].values()))
        for size in sorted(logs)
    }
    rows = (
        KnobRow(
            settings=group,
            trials=trials,
            by_size={size: at[group] for size, at in effects.items() if group in at},
        )
        for group, trials in groups.items()
    )
    return KnobEffects(sizes=tuple(effects), rows=tuple(rows))


def _inseparable(envs: Sequence[Config]) -> dict[Config, int]:
    """Settings grouped by the trials that they were in, with the number of those trials."""
    settings = {setting for env in envs for setting in env.items()}
    # Shorter values first, which puts numbers in order.
    ordered = sorted(settings, key=lambda s: (s[0], len(str(s[1])), str(s[1])))
    groups = grouped(ordered, lambda setting: tuple(setting in env.items() for env in envs))
    return {Config(dict(group)): sum(trials) for trials, group in groups.items()}


def _fit(
    groups: Sequence[Config], logs: Mapping[Config, list[float]], spread: float
) -> dict[Config, Effect]:
    design = np.array([[g.items() <= env.items() for g in groups] for env in logs], dtype=float)
    seen = np.array([statistics.fmean(values) for values in logs.values()])
    # A launch moves all its cells alike, so pooling them does not shrink the noise. All trials
    # also share one baseline, and with it its error.
    noise = max(spread, _LEAST_SPREAD) ** 2 * (np.eye(len(seen)) + 0.5)
    weighted = np.linalg.solve(noise, design)
    covariance = np.linalg.inv(design.T @ weighted + np.eye(len(groups)) / _PRIOR_SPREAD**2)
    means = covariance @ weighted.T @ seen
    bars = np.maximum(_DEVIATIONS * np.sqrt(np.diag(covariance)), math.log(CLEARLY_SLOWER))
    tried = design.sum(axis=0) > 0
    return {
        group: Effect(math.exp(mean), bool(abs(mean) > bar))
        for group, mean, bar, was_tried in zip(groups, means, bars, tried, strict=True)
        if was_tried
    }
