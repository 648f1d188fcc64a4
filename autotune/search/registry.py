"""The strategies, by the name that a spec gives."""

from autotune.search.baselines import Exhaustive, Random, TpePerCell
from autotune.search.modelled import Modelled
from autotune.search.strategy import Strategy

STRATEGIES: dict[str, type[Strategy]] = {
    "model": Modelled,
    "tpe": TpePerCell,
    "random": Random,
    "exhaustive": Exhaustive,
}
