"""The strategies, by the name that a spec gives."""

from autotune.search.modelled import Modelled
from autotune.search.strategy import Strategy
from autotune.search.sweeps import Exhaustive, Random
from autotune.search.tpe import TpePerCell

STRATEGIES: dict[str, type[Strategy]] = {
    "model": Modelled,
    "tpe": TpePerCell,
    "random": Random,
    "exhaustive": Exhaustive,
}
