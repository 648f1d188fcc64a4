"""Launches within a budget: each result stored as it comes, each fault set aside."""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from autotune.backends.base import Backend, Batch, BrokenLaunchError, Runner, Trial
from autotune.core.cell import Cell, Scale
from autotune.core.config import DEFAULT, Config
from autotune.core.errors import AutotuneError
from autotune.core.measurement import Measurement, Phase, Status
from autotune.profile.model import Profile
from autotune.runs import journal
from autotune.runs.costs import Costs
from autotune.runs.folder import Record, RunFolder

_LOG = logging.getLogger(__name__)
_FAILED_STARTS = 3


@dataclass(frozen=True, kw_only=True)
class Progress:
    phase: str
    spent_s: float
    budget_s: float
    measurements: int


@dataclass
class Stop:
    """Set from a signal handler or another thread to end a run early but in good order."""

    reason: str | None = None


@dataclass(kw_only=True)
class Session:
    backend: Backend
    runner: Runner
    folder: RunFolder
    record: Record
    measurements: list[Measurement]
    budget_s: float
    origin_s: float
    """The backend's clock at the moment when nothing was spent."""
    seed: int = 0
    stop: Stop = field(default_factory=Stop)
    on_progress: Callable[[Progress], None] = lambda progress: None

    left_on_disk: int = 0
    """Stored measurements that are not in `measurements`."""
    dropped: set[Scale] = field(default_factory=set)
    reserved_s: float = 0.0
    """The end of the budget, which the present stage must leave to a later one."""

    def __post_init__(self) -> None:
        self.costs = Costs(self.backend.cost_s)
        self.costs.add(self.measurements)

    def candidates(self, cells: Sequence[Cell]) -> dict[Cell, list[Config]]:
        return {c: self.runner.candidates(c) for c in cells if c.scale not in self.dropped}

    def stored(self) -> int:
        return self.left_on_disk + len(self.measurements)

    def spent_s(self) -> float:
        return self.backend.clock_s() - self.origin_s

    def seconds_left(self, until_s: float | None = None) -> float:
        """Time until a point of the budget, or its end. None is left once the run is stopped."""
        if self.stop.reason:
            return -math.inf
        return (
            min(self.budget_s - self.reserved_s, math.inf if until_s is None else until_s)
            - self.spent_s()
        )

    def launch_cost_s(self, cells: Sequence[Cell]) -> float:
        return sum(self.runner.launch_cost_s(scale) for scale in {cell.scale for cell in cells})

    def note(self, text: str) -> None:
        if text not in self.record.notes:
            self.record.notes.append(text)

    def save(self) -> None:
        self.record.spent_s = self.spent_s()
        self.folder.write_record(self.record)

    def run_round(
        self,
        phase: Phase,
        trials: Sequence[Trial],
        *,
        until_s: float | None = None,
        env: Config = DEFAULT,
        deployed: Profile | None = None,
    ) -> list[Measurement]:
        """One launch for each scale. Trials run in the order given, so put first what matters."""
        by_scale: dict[Scale, list[Trial]] = {}
        for trial in trials:
            by_scale.setdefault(trial.cell.scale, []).append(trial)
        needs_s = {
            scale: self.runner.launch_cost_s(scale) + sum(trial.expected_s for trial in group)
            for scale, group in by_scale.items()
        }
        first = len(self.measurements)
        for scale, group in by_scale.items():
            own_s, left_s = needs_s.pop(scale), self.seconds_left(until_s)
            later_s = sum(needs_s.values())
            # A launch may overrun its estimate, but not into what the later ones need.
            allowed_s = max(left_s - later_s, left_s * own_s / (own_s + later_s or 1))
            batch = Batch(
                scale=scale,
                trials=group,
                seconds_left=partial(self.seconds_left, self.spent_s() + allowed_s),
                env=env,
                deployed=deployed,
                thorough=phase.is_thorough,
            )
            self._run_batch(phase, batch)
        return self.measurements[first:]

    def measure_defaults(
        self,
        phase: Phase,
        cells: Sequence[Cell],
        *,
        until_s: float | None = None,
        env: Config = DEFAULT,
    ) -> list[Measurement]:
        trials = [
            Trial(cell=cell, expected_s=self.costs.seconds(cell, thorough=phase.is_thorough))
            for cell in cells
        ]
        return self.run_round(
            phase, sorted(trials, key=lambda trial: trial.expected_s), until_s=until_s, env=env
        )

    def _run_batch(self, phase: Phase, batch: Batch) -> None:
        """Launch again after a fault, without the guilty candidate, until the batch is done."""
        pending, failed_starts = {trial.cell: trial for trial in batch.trials}, 0
        while pending and batch.seconds_left() > self.runner.launch_cost_s(batch.scale):
            self.record.launches += 1
            self.save()
            self._show(phase)
            seed = self.seed * 1_000_003 + self.record.launches
            try:
                for results in self.runner.launch(
                    replace(batch, trials=[*pending.values()], seed=seed)
                ):
                    self._store(phase, batch.env, results)
                    del pending[results[0].cell]
                    failed_starts = 0
                return
            except BrokenLaunchError as broken:
                if not pending:
                    return
                _LOG.warning("a launch of %s %s: %s", batch.scale, broken.status, broken.detail)
                if batch.env and (phase is Phase.SURVEY or failed_starts + 1 == _FAILED_STARTS):
                    # The launch knobs are the suspects, and the run goes on without them.
                    self._store(
                        phase, batch.env, [_fault(broken.cell or next(iter(pending)), broken)]
                    )
                    return
                if broken.cell in pending:
                    if batch.deployed:
                        _blame_the_rule(broken, pending[broken.cell])
                    self._set_aside(phase, batch.env, broken, pending)
                    continue
                if broken.cell:  # It broke between two trials, so the launch itself works.
                    continue
                failed_starts += 1
                if failed_starts == _FAILED_STARTS:
                    raise AutotuneError(
                        f"could not start {batch.scale}: {broken.detail}"
                    ) from None
            finally:
                journal.sync(self.folder.journal_path)
                self.save()

    def _set_aside(
        self, phase: Phase, env: Config, broken: BrokenLaunchError, pending: dict[Cell, Trial]
    ) -> None:
        assert broken.cell is not None
        cell, guilty = broken.cell, broken.config
        if not guilty and not pending[cell].careful:
            # Nobody is to blame yet, or it is the default, which deserves a second try.
            pending[cell] = replace(pending[cell], careful=True)
            return
        self._store(phase, env, [_fault(cell, broken)])
        if not guilty:
            del pending[cell]
        for other, trial in pending.items():
            if other.collective == cell.collective:
                innocent = tuple(config for config in trial.candidates if config != guilty)
                pending[other] = replace(trial, candidates=innocent)

    def _store(self, phase: Phase, env: Config, results: list[Measurement]) -> None:
        for result in results:
            result.launch, result.phase, result.env = self.record.launches, phase, env
            result.at_s = self.spent_s()
        journal.append(self.folder.journal_path, results)
        for result in results:
            result.raw = None
            if result.status is Status.UNAVAILABLE and result.detail and not result.config:
                self.note(f"{result.cell} was not measured: {result.detail}.")
        self.measurements += results
        self.costs.add(results)
        self._show(phase)

    def _show(self, phase: Phase) -> None:
        self.on_progress(
            Progress(
                phase=phase.value,
                spent_s=self.spent_s(),
                budget_s=self.budget_s,
                measurements=self.stored(),
            )
        )


def _blame_the_rule(broken: BrokenLaunchError, trial: Trial) -> None:
    """A rule that hangs only now and then would pass a second try, and ship."""
    if broken.config is None and len(trial.candidates) == 1:
        broken.config = trial.candidates[0]
        broken.detail += ", while it took turns with the default"


def _fault(cell: Cell, broken: BrokenLaunchError) -> Measurement:
    config = broken.config or DEFAULT
    return Measurement(cell=cell, config=config, status=broken.status, detail=broken.detail)
