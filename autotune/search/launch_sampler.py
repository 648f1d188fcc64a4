"""The sampler for launch knobs: one at a time, then the best of each together, then TPE."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, zip_longest

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution

from autotune.core.config import Config, Value
from autotune.core.space import LaunchKnob
from autotune.search.parameters import ParameterSpace, Params, env_params
from autotune.search.sampler import BatchSampler

# Few launches can be afforded, so this share of them tries one knob at a time: that finds most
# gains, and shows each knob's own effect. TPE combines what they found.
_ONE_AT_A_TIME = 0.6
_ASKS = 20

Speedups = Mapping[Config, float | None]
"""Each environment that was tried, and its speedup unless it failed."""


class LaunchSampler(BatchSampler):
    def __init__(
        self,
        knobs: Sequence[LaunchKnob],
        seed: int,
        why_not: Callable[[Config], str | None] = lambda env: None,
        why_withheld: Callable[[Config], str | None] = lambda env: None,
    ) -> None:
        """`why_withheld` marks settings that are only tried alone, to show their gain."""
        super().__init__(seed)
        self._knobs, self._why_not, self._why_withheld = knobs, why_not, why_withheld
        self.settings = [env_params(env) for env in self._one_at_a_time()]
        """Every value of every knob."""

    def plan(self, tried: Speedups, planned_trials: int) -> None:
        """Make the next batch an environment that has not been tried, if one can be found."""
        singles = list(self._one_at_a_time())
        # Where knobs are many, trying each once comes before all but one combination.
        each_once = min(len(self._knobs), planned_trials - 1)
        first = singles[: max(round(_ONE_AT_A_TIME * planned_trials), each_once, 1)]
        combined = (env for env in self._by_tpe(tried) if not self._why_withheld(env))
        envs = chain(first, [self._best_of_each(tried)], combined, singles)
        new = (env for env in envs if env not in tried and self._is_consistent(env))
        has_more = len(tried) < math.prod(len(knob.values) + 1 for knob in self._knobs)
        env = next(new, None) if has_more else None
        self._batch = iter([env_params(env)] if env else [])

    def _one_at_a_time(self) -> Iterator[Config]:
        """Every knob's last value first, then every knob's first, then those between."""
        orders = [
            [Config(knob.setting(value)) for value in (knob.values[-1], *knob.values[:-1])]
            for knob in self._knobs
        ]
        return (env for turn in zip_longest(*orders) for env in turn if env)

    def _best_of_each(self, tried: Speedups) -> Config:
        allowed = (env for env in self._one_at_a_time() if not self._why_withheld(env))
        helpful = {env: gain for env in allowed if (gain := tried.get(env) or 0) > 1}
        best: dict[str, Value] = {}
        for env in sorted(helpful, key=helpful.__getitem__, reverse=True):
            if best.keys().isdisjoint(env) and self._is_consistent(Config({**best, **env})):
                best |= env
        return Config(best)

    def _by_tpe(self, tried: Speedups) -> Iterator[Config]:
        # Asking a copy keeps repeats and impossible combinations out of the run's study. "Unset"
        # has no place among ordered values, so the copy has a switch for each knob.
        space = ParameterSpace(
            env_params(Config({knob.name: value})) for knob in self._knobs for value in knob.values
        )
        switches: dict[str, BaseDistribution] = {
            f"set {knob.name}": CategoricalDistribution([False, True]) for knob in self._knobs
        }
        tpe = optuna.samplers.TPESampler(n_startup_trials=2, seed=(self.seed + len(tried)) % 2**32)
        copy = optuna.create_study(sampler=tpe, direction="maximize")
        for env, gain in tried.items():
            listed = {k.name: env[k.name] for k in self._knobs if env.get(k.name) in k.values}
            point = env_params(Config(listed))
            is_set = {f"set {knob.name}": knob.name in point for knob in self._knobs}
            params, distributions = {**is_set, **point}, switches | space.of(point)
            copy.add_trial(
                optuna.create_trial(params=params, distributions=distributions, value=gain or 0)
            )
        for _ in range(_ASKS):
            trial = copy.ask(switches | space.distributions)
            copy.tell(trial, 0)  # Another ask means that this was of no use, so TPE must move on.
            asked = trial.params
            chosen = (knob for knob in self._knobs if asked[f"set {knob.name}"])
            items = {item for k in chosen for item in k.setting(_nearest(k, asked, space)).items()}
            if len(dict(items)) == len(items):  # Else two knobs disagree on a variable.
                yield Config(dict(sorted(items)))

    def _is_consistent(self, env: Config) -> bool:
        return not self._why_not(env) and all(
            int(env[knob.name]) <= int(env[knob.at_most])
            for knob in self._knobs
            if knob.name in env and knob.at_most and knob.at_most in env
        )


class GivenEnv(LaunchSampler):
    """Asks for an environment that was chosen from each collective's own results."""

    def __init__(self, knobs: Sequence[LaunchKnob], env: Config) -> None:
        super().__init__(knobs, 0)
        self._env = env

    def plan(self, tried: Speedups, planned_trials: int) -> None:
        self._batch = iter([] if self._env in tried else [env_params(self._env)])


def _nearest(knob: LaunchKnob, asked: Params, space: ParameterSpace) -> str:
    """Round what TPE asks for to one of the knob's listed values."""
    points = {value: env_params(Config({knob.name: value})) for value in knob.values}
    return min(points, key=lambda value: space.distance(asked, points[value]))
