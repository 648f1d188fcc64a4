"""The samplers, by the name that a spec gives."""

import warnings
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec

from optuna.exceptions import ExperimentalWarning
from optuna.samplers import BaseSampler, GPSampler, NSGAIISampler, QMCSampler, TPESampler

from autotune.core.errors import InputError
from autotune.search.baselines import Exhaustive, PerCell, Random
from autotune.search.modelled import CostModelSampler
from autotune.search.sampler import PairSampler

# A cell has few candidates, so Optuna's usual 10 or 50 random trials would be all of them.
_RANDOM_TRIALS = 3

SAMPLERS: dict[str, Callable[..., BaseSampler]] = {
    "model": CostModelSampler,
    "tpe": partial(TPESampler, n_startup_trials=_RANDOM_TRIALS),
    "random": Random,
    "exhaustive": Exhaustive,
    "gp": partial(GPSampler, n_startup_trials=_RANDOM_TRIALS),
    "nsgaii": partial(NSGAIISampler, population_size=_RANDOM_TRIALS),
    "qmc": partial(QMCSampler, scramble=True, warn_independent_sampling=False),
}


def pair_sampler(sampler: str | BaseSampler, seed: int) -> PairSampler:
    """Make a sampler, given by name or as an object, one that can fill rounds."""
    if isinstance(sampler, str):
        with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
            sampler = SAMPLERS[sampler](seed=seed)
    # Optuna would notice only after the random trials had been paid for.
    if isinstance(sampler, GPSampler) and not find_spec("torch"):
        raise InputError("the gp sampler needs torch.", "Install it with: pip install torch")
    return sampler if isinstance(sampler, PairSampler) else PerCell(sampler, seed)
