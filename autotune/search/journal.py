"""`optuna-journal.log`: Optuna's journal storage, written once a round."""

import warnings
from collections.abc import Container, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import optuna
from optuna.storages import JournalStorage
from optuna.storages.journal import BaseJournalBackend, JournalFileBackend
from optuna.trial import FrozenTrial, TrialState

from autotune.core.config import Value
from autotune.core.files import write_atomically
from autotune.search.parameters import ParameterSpace, Params
from autotune.search.sampler import BatchSampler

_encode_lines = msgspec.json.Encoder().encode_lines


class TrialResult(NamedTuple):
    """How a trial ended."""

    params: Params
    state: TrialState
    speedup: float | None
    attrs: dict[str, Value | float]


class _Buffer(BaseJournalBackend):
    """Optuna's own file backend takes a lock and syncs the disk for each operation."""

    def __init__(self) -> None:
        self.unwritten: list[dict[str, Any]] = []
        self._unread: list[dict[str, Any]] = []

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        self.unwritten += logs
        self._unread += logs

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        logs, self._unread = self._unread, []  # Its one reader never goes back.
        return logs


class _Storage(JournalStorage):
    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        # Each `ask` would scan all trials for one that is enqueued, and none ever is.
        if states == (TrialState.WAITING,):
            return []
        return super().get_all_trials(study_id, deepcopy, states)


class Journal:
    """Studies that maximise a speedup, in a file that the first `write` replaces."""

    def __init__(self, path: Path, spaces: Mapping[str, ParameterSpace], metric: str) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._path, self._spaces, self._metric = path, spaces, metric
        self._buffer, self._is_written = _Buffer(), False
        self._storage = _Storage(self._buffer)
        self._studies: dict[str, optuna.Study] = {}

    def study(self, name: str) -> optuna.Study:
        if name not in self._studies:
            study = self._studies[name] = optuna.create_study(
                study_name=name, storage=self._storage, direction="maximize"
            )
            with warnings.catch_warnings(action="ignore"):  # Optuna calls it experimental.
                study.set_metric_names([self._metric])
        return self._studies[name]

    def ask(self, name: str, sampler: BatchSampler) -> Iterator[optuna.Trial]:
        """Ask for each trial of the batch that the sampler has planned."""
        while parameters := sampler.next_parameters():
            study = self.study(name)
            study.sampler = sampler
            yield study.ask(self._spaces[name].of(parameters))

    @staticmethod
    def tell(trial: optuna.Trial, result: TrialResult) -> None:
        for key, value in result.attrs.items():
            trial.set_user_attr(key, value)
        if result.state is TrialState.COMPLETE:
            trial.study.tell(trial, result.speedup)
            return
        if result.speedup:
            trial.report(result.speedup, 0)  # Optuna makes it a pruned trial's value.
        trial.study.tell(trial, state=result.state)

    def add(self, name: str, results: Iterable[TrialResult]) -> None:
        """Add trials that have ended already."""
        for params, state, speedup, attrs in results:
            self.study(name).add_trial(
                optuna.create_trial(
                    params=dict(params),
                    distributions=self._spaces[name].of(params),
                    state=state,
                    value=speedup,
                    user_attrs=attrs,
                )
            )

    def write(self) -> None:
        lines, self._buffer.unwritten = _encode_lines(self._buffer.unwritten), []
        if self._is_written:
            # The run folder's lock keeps other tuners out, and a torn line is rebuilt.
            with self._path.open("ab") as file:
                file.write(lines)
        elif lines:
            write_atomically(self._path, lines)
            self._is_written = True
        else:
            self._path.unlink(missing_ok=True)


def holds(path: Path, results: Mapping[str, list[TrialResult]]) -> bool:
    """Whether the file is a whole journal with these trials, in any order."""
    try:
        if not path.read_bytes().endswith(b"\n"):
            return False
        storage = JournalStorage(JournalFileBackend(str(path)))
        found = {
            name: optuna.load_study(study_name=name, storage=storage).get_trials(deepcopy=False)
            for name in results
            if results[name]
        }
    except Exception:  # Optuna does not check what it reads, so damage can raise anything.
        return False
    return all(
        sorted(_key(t.params, t.state, t.user_attrs) for t in trials)
        == sorted(_key(o.params, o.state, o.attrs) for o in results[name])
        for name, trials in found.items()
    )


def _key(params: Params, state: TrialState, attrs: Mapping[str, Any]) -> str:
    return str((sorted(params.items()), state, sorted(attrs.items())))
