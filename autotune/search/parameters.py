"""Pairs and environments as Optuna parameters."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping

from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

from autotune.core.cell import Cell
from autotune.core.config import Config, Value
from autotune.core.measurement import Pair

Params = Mapping[str, Value]
# The prefix keeps these apart from knobs, which a user's search space may name freely.
_CELL = {f"cell.{field}": field for field in ("collective", "nodes", "ranks", "bytes")}
# Optuna stores a number as a float.
_LARGEST_EXACT = 2**53


def cell_params(cell: Cell) -> Params:
    return {name: getattr(cell, field) for name, field in _CELL.items()}


def pair_params(pair: Pair) -> Params:
    return {**cell_params(pair[0]), **pair[1]}


def pair_of(params: Params) -> Pair:
    cell = Cell(**{field: params[name] for name, field in _CELL.items()})  # type: ignore[arg-type]
    return cell, Config({name: value for name, value in params.items() if name not in _CELL})


def env_params(env: Config) -> Params:
    """Variables hold text. Whole numbers become numbers, so that Optuna knows their order."""
    return {
        name: int(value) if re.fullmatch(r"0|-?[1-9][0-9]{0,18}", str(value)) else value
        for name, value in env.items()
    }


def env_of(params: Params) -> Config:
    return Config({name: str(value) for name, value in params.items()})


class ParameterSpace:
    """One distribution for each parameter. A trial has only the parameters that it sets."""

    def __init__(self, points: Iterable[Params] = ()) -> None:
        self._values: dict[str, set[Value]] = defaultdict(set)
        self.distributions: dict[str, BaseDistribution] = {}
        self.cover(points)

    def cover(self, points: Iterable[Params]) -> bool:
        """Grow to hold these points, and say whether an existing distribution changed."""
        for point in points:
            for name, value in point.items():
                self._values[name].add(value)
        before = self.distributions
        self.distributions = {name: _distribution(values) for name, values in self._values.items()}
        return any(self.distributions[name] != before[name] for name in before)

    def of(self, names: Iterable[str]) -> dict[str, BaseDistribution]:
        return {name: self.distributions[name] for name in names}

    def filled(self, point: Params) -> dict[str, Value]:
        """Give every parameter a value that the space holds: the point's, or else the least."""
        return {
            name: point[name] if point.get(name) in values else min(values, key=_in_order)
            for name, values in self._values.items()
        }

    def distance(self, asked: Params, point: Params) -> float:
        """Sum each parameter's difference, from 0 to 1. One that `point` lacks counts half."""
        return sum(
            _difference(self.distributions[name], value, point[name]) if name in point else 0.5
            for name, value in asked.items()
        )


def _in_order(value: Value) -> tuple[bool, Value]:
    return isinstance(value, str), value


def _distribution(values: set[Value]) -> BaseDistribution:
    numbers = [value for value in values if isinstance(value, int) and abs(value) < _LARGEST_EXACT]
    if len(numbers) < len(values):
        return CategoricalDistribution(sorted(values, key=_in_order))
    return IntDistribution(min(numbers), max(numbers), log=min(numbers) > 0)


def _difference(distribution: BaseDistribution, one: Value, other: Value) -> float:
    if not isinstance(distribution, IntDistribution) or isinstance(other, str) or one == other:
        return float(one != other)
    # Sizes and counts matter by their ratio, also where 0 or -1 stands for "off".
    low, high, first, second = map(
        math.asinh, (distribution.low, distribution.high, int(one), other)
    )
    return min(abs(first - second) / (high - low or 1), 1.0)
