"""A run's Optuna studies: a batch of trials is asked for, measured, and told."""

from collections import defaultdict
from collections.abc import Iterable
from itertools import chain, islice

import optuna
from optuna.samplers import BaseSampler
from optuna.trial import TrialState

from autotune.core.cell import Cell
from autotune.core.config import DEFAULT, Config
from autotune.core.measurement import Pair, Phase
from autotune.runs.session import Session
from autotune.search.journal import Journal, TrialResult
from autotune.search.launch_sampler import LaunchSampler, Speedups
from autotune.search.parameters import ParameterSpace, Params, cell_params, env_of, pair_of
from autotune.search.registry import pair_sampler
from autotune.search.sampler import RoundBudget
from autotune.search.state import SearchState
from autotune.tuning.trials import (
    LAUNCH,
    MOST_MEASUREMENTS,
    PER_CALL,
    env_results,
    pair_results,
    read_for_study,
    recorded_results,
    write_study,
)

Round = dict[Cell, list[Config]]
_NOT_RUN = TrialResult({}, TrialState.PRUNED, None, {"reason": "not run"})


class RunStudy:
    """The studies of one start of a run. All its searches ask and tell through this.

    It never reads the journal. Rebuilding it is quicker, and cannot disagree with the record.
    """

    def __init__(self, session: Session, sampler: BaseSampler | None = None) -> None:
        self._session, settings = session, session.record.settings
        self.sampler = pair_sampler(sampler or settings.strategy, settings.seed)
        self._spaces: dict[str, ParameterSpace] = defaultdict(ParameterSpace)
        self._journal: Journal | None = None
        self._open_pairs: dict[Pair, optuna.Trial] = {}
        self._open_envs: dict[Config, optuna.Trial] = {}
        self._told = 0
        """How many of the session's measurements the studies have seen."""
        self._matches_record = False

    def ask_round(self, state: SearchState, budget: RoundBudget) -> Round:
        """Ask for as many pairs as fit a round."""
        candidates = state.candidates()
        cells = map(cell_params, {*candidates, *self._session.record.cells})
        configs = set(chain.from_iterable(candidates.values()))
        journal = self._covering(PER_CALL, chain(cells, configs))
        self.sampler.plan(state, budget)
        chosen: Round = {}
        for trial in journal.ask(PER_CALL, self.sampler):
            cell, config = pair_of(trial.params)
            self._open_pairs[cell, config] = trial
            chosen.setdefault(cell, []).append(config)
        journal.write()
        return chosen

    def tried_envs(self, sampler: LaunchSampler) -> Speedups:
        trials = self._covering(LAUNCH, sampler.settings).study(LAUNCH).get_trials(deepcopy=False)
        return {DEFAULT: 1.0} | {env_of(trial.params): trial.value for trial in trials}

    def ask_env(self, sampler: LaunchSampler, planned_trials: int) -> Config | None:
        """Ask for an environment that has not been tried, if one can be found."""
        sampler.plan(self.tried_envs(sampler), planned_trials)
        journal = self._covering(LAUNCH, sampler.settings)
        self._open_envs = {env_of(trial.params): trial for trial in journal.ask(LAUNCH, sampler)}
        journal.write()
        return next(iter(self._open_envs), None)

    def tell(self) -> None:
        """End every open trial by what has been measured since, and write the journal."""
        if not self._journal:
            return
        record, measurements = self._session.record, self._session.measurements
        new = list(islice(measurements, self._told, None))
        self._told += len(new)
        for result in pair_results(new):
            if trial := self._open_pairs.pop(pair_of(result.params), None):
                self._journal.tell(trial, result)
            else:  # It was copied in from another run.
                self._matches_record = False
        if any(m.phase is Phase.SURVEY and m.env and m.env not in self._open_envs for m in new):
            self._matches_record = False  # A repeat, or an environment that no trial asked for.
        if self._open_envs:
            for env, result in env_results(record, measurements).items():
                if trial := self._open_envs.pop(env, None):
                    self._journal.tell(trial, result)
        # The launch ended before their turn, so the record knows nothing of them.
        for trial in (*self._open_pairs.values(), *self._open_envs.values()):
            self._journal.tell(trial, _NOT_RUN)
            self._matches_record = False
        self._open_pairs, self._open_envs = {}, {}
        self._journal.write()

    def close(self) -> None:
        """Leave the journal with the trials that a rebuild would give."""
        self.tell()
        if not self._matches_record:
            self._rebuild()

    def _covering(self, name: str, points: Iterable[Params]) -> Journal:
        # Optuna allows a parameter only one distribution, so a wider one needs a new study.
        has_changed = self._spaces[name].cover(points)
        return self._journal if self._journal and not has_changed else self._rebuild()

    def _rebuild(self) -> Journal:
        folder, record = self._session.folder, self._session.record
        held = self._session.measurements
        is_enough = len(held) >= record.measurements or record.measurements > MOST_MEASUREMENTS
        results = recorded_results(record, held if is_enough else read_for_study(folder, record))
        self._journal = write_study(folder, record, results, self._spaces)
        self._told, self._matches_record = sum(1 for _ in held), True
        return self._journal
