"""An Optuna study over launch knobs, kept in a journal file that is safe on NFS."""

import math
from collections.abc import Iterator, Sequence
from itertools import chain, zip_longest
from pathlib import Path

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution
from optuna.storages.journal import JournalFileBackend, JournalFileSymlinkLock
from optuna.trial import FrozenTrial, TrialState

from autotune.core.config import DEFAULT, Config
from autotune.core.space import LaunchKnob

STUDY_NAME = "launch-knobs"
_UNSET = "unset"
# Few launches can be afforded, so this share of them tries one knob at a time: that finds most
# gains, and shows each knob's own effect. The sampler combines what they found.
_ONE_AT_A_TIME = 0.6
_ASKS = 20


class LaunchStudy:
    """Its value is the weighted mean log of time over the untouched default's."""

    def __init__(self, path: Path, knobs: Sequence[LaunchKnob], seed: int) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        # The run folder's lock keeps others out, so a lock here was left by a killed tuner.
        Path(f"{path}.lock").unlink(missing_ok=True)
        file = str(path.absolute())
        storage = optuna.storages.JournalStorage(
            JournalFileBackend(file, JournalFileSymlinkLock(file))
        )
        self._knobs, self._seed = knobs, seed
        self._space: dict[str, BaseDistribution] = {
            knob.name: CategoricalDistribution([_UNSET, *knob.values]) for knob in knobs
        }
        self._study = optuna.create_study(
            study_name=STUDY_NAME, storage=storage, load_if_exists=True
        )
        if not self._trials():
            self.tell(DEFAULT, 0.0)

    def results(self) -> dict[Config, float | None]:
        """Each environment that was tried, and its value unless it failed."""
        return {_env(trial.params): trial.value for trial in self._trials()}

    def ask(self, planned_trials: int) -> Config | None:
        """An environment that has not been tried, if one can be found."""
        results = self.results()
        if len(results) >= math.prod(len(knob.values) + 1 for knob in self._knobs):
            return None
        singles = list(self._one_at_a_time())[: max(round(_ONE_AT_A_TIME * planned_trials), 1)]
        for env in chain(singles, [self._best_of_each(results)], self._sampled()):
            if env not in results and self._is_consistent(env):
                return env
        return next((env for env in self._one_at_a_time() if env not in results), None)

    def tell(self, env: Config, value: float | None) -> None:
        params = {name: env.get(name, _UNSET) for name in self._space}
        state = TrialState.FAIL if value is None else TrialState.COMPLETE
        self._study.add_trial(
            optuna.create_trial(params=params, distributions=self._space, value=value, state=state)
        )

    def _trials(self) -> list[FrozenTrial]:
        return self._study.get_trials(deepcopy=False)

    def _one_at_a_time(self) -> Iterator[Config]:
        """Every knob's last value first, then every knob's first, then those between."""
        orders = [
            [Config({knob.name: value}) for value in (knob.values[-1], *knob.values[:-1])]
            for knob in self._knobs
        ]
        return (env for turn in zip_longest(*orders) for env in turn if env)

    def _best_of_each(self, results: dict[Config, float | None]) -> Config:
        helpful = {
            env: value for env, value in results.items() if len(env) == 1 and value and value < 0
        }
        worst_first = sorted(helpful, key=lambda env: -helpful[env])
        return Config({name: value for env in worst_first for name, value in env.items()})

    def _sampled(self) -> Iterator[Config]:
        # Asking a copy keeps repeats and impossible combinations out of the stored study.
        seed = (self._seed + len(self._trials())) % 2**32
        copy = optuna.create_study(
            sampler=optuna.samplers.TPESampler(n_startup_trials=2, seed=seed)
        )
        copy.add_trials(self._trials())
        for _ in range(_ASKS):
            yield _env(copy.ask(self._space).params)

    def _is_consistent(self, env: Config) -> bool:
        return all(
            int(env[knob.name]) <= int(env[knob.at_most])
            for knob in self._knobs
            if knob.name in env and knob.at_most and knob.at_most in env
        )


def _env(params: dict[str, str]) -> Config:
    return Config({name: value for name, value in params.items() if value != _UNSET})
