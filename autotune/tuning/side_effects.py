"""Screen the launch knobs that are kept on the collectives and sizes that were not asked for."""

from collections.abc import Sequence

from autotune.backends.base import Trial
from autotune.core.cell import Cell
from autotune.core.config import DEFAULT, Config
from autotune.core.measurement import CallVariant, Phase
from autotune.core.space import knobs_in
from autotune.evidence.launch_knobs import is_baseline_turn
from autotune.evidence.side_effects import cells_to_screen, screening_of, side_effects
from autotune.profile.model import Rule
from autotune.runs.budget import LEAST_PAIRS
from autotune.runs.session import Session
from autotune.runs.state import StageStatus

# A size within this factor of one that was asked for tells nothing new.
_NEAR = 2
# The first launch settles which cells fit. It gets less time, since the knobs may slow them.
_FIRST_SHARE = 0.7
# While the ends of the mean's interval are further apart, spare time goes to more launches.
_WIDEST_INTERVAL = 1.15
# With several knobs, the time that is kept for telling their costs apart.
_ATTRIBUTION_SHARE = 0.3


class SideEffectScreen:
    def __init__(self, session: Session) -> None:
        self._session, self._budget = session, session.budget
        self._stage = session.record.tune.side_effects

    def reserve_s(self, available_s: float) -> float:
        """Choose the grid and the part of `available_s` to keep for it, once."""
        stage = self._stage
        if stage.reserved_s is None:
            stage.cells = self._grid()
            stage.reserved_s = self._budget.side_effects_s(stage.cells, available_s)
        return stage.reserved_s if stage.status is StageStatus.PENDING else 0.0

    def run(self, env: Config, rules: Sequence[Rule]) -> None:
        """Launch with and without `env` in turn, in the time that is left."""
        stage, session, budget = self._stage, self._session, self._budget
        if stage.env != env:
            stage.status, stage.env = StageStatus.PENDING, env
            stage.after_launch, stage.launches = session.record.launches, 0
            stage.attributed_after, stage.attribution_launches = None, 0
            has_time = budget.left_s() > 2 * LEAST_PAIRS * budget.overhead_s(stage.cells)
            stage.pairs = LEAST_PAIRS if has_time else 0
        if stage.status is not StageStatus.PENDING:
            return
        knobs = knobs_in(env, session.runner.launch_knobs())
        kept_s = _ATTRIBUTION_SHARE * budget.left_s() if knobs[1:] else 0.0
        with budget.keeping(kept_s):
            self._screen(env, rules)
        found = side_effects(stage, session.measurements, env, rules)
        if found and found.is_costly and knobs[1:] and not session.measurements.fault_under(env):
            slower = [cell for cell, _ in found.slower]
            self._attribute(knobs, slower or self._timed_cells(rules))
        if found:
            stage.status = StageStatus.OUT_OF_TIME if found.unscreened else StageStatus.DECIDED
        else:
            stage.status = StageStatus.NOTHING_TO_TRY

    def _screen(self, env: Config, rules: Sequence[Rule]) -> None:
        stage, session, budget = self._stage, self._session, self._budget
        while stage.launches < 2 * stage.pairs and not session.measurements.fault_under(env):
            began_s = budget.spent_s()
            self._launch(DEFAULT if is_baseline_turn(stage.launches) else env, rules)
            if not stage.launches:  # Until now, the cost of these cells was a guess.
                stage.pairs = budget.side_effect_pairs(budget.spent_s() - began_s)
            stage.launches += 1
            is_last = stage.launches == 2 * stage.pairs
            if is_last and budget.affords_side_effect_pair(
                stage.pairs, budget.spent_s() - began_s
            ):
                stage.pairs += self._is_too_noisy(env, rules)

    def _attribute(self, knobs: Sequence[Config], cells: Sequence[Cell]) -> None:
        """Time the default and each knob alone in turn, while whole rounds fit."""
        stage, session, budget = self._stage, self._session, self._budget
        arms = [DEFAULT, *(knob for knob in knobs if not session.runner.why_not_env(knob))]
        stage.attributed_after = stage.attributed_after or session.record.launches
        while stage.attribution_launches < max(stage.pairs, LEAST_PAIRS) * len(arms):
            done, turn = divmod(stage.attribution_launches, len(arms))
            due = max(LEAST_PAIRS - done, 1) * len(arms) - turn
            if budget.left_s() < due * budget.round_s(cells):
                break
            self._time(cells, arms[(turn + done) % len(arms)], budget.left_s() / due, done)
            stage.attribution_launches += 1

    def _is_too_noisy(self, env: Config, rules: Sequence[Rule]) -> bool:
        """Whether the interval is too wide. This ignores the result, so it adds no false alarm."""
        found = side_effects(self._stage, self._session.measurements, env, rules)
        return bool(found and found.mean and found.mean.high > _WIDEST_INTERVAL * found.mean.low)

    def _grid(self) -> list[Cell]:
        """Choose the cells to screen, at the largest scale only, which uses every transport."""
        asked = self._session.cells()
        grid = self._session.runner.coarse_grid(max(cell.scale for cell in asked))
        return [
            cell
            for cell in grid
            if not any(
                cell.series == own.series and 1 / _NEAR <= cell.bytes / own.bytes <= _NEAR
                for own in asked
            )
        ]

    def _timed_cells(self, rules: Sequence[Rule]) -> list[Cell]:
        """The cells in which the default ran. Only there can a fault be blamed on the knobs."""
        screening = screening_of(self._stage, self._session.measurements)
        timed = {m.cell for m in screening if m.time_us and not m.env}
        return [cell for cell in cells_to_screen(self._stage, screening, rules) if cell in timed]

    def _launch(self, env: Config, rules: Sequence[Rule]) -> None:
        stage, budget = self._stage, self._budget
        allowed_s = budget.left_s() / (2 * stage.pairs - stage.launches)
        if stage.launches:
            cells = self._timed_cells(rules)
        else:
            cells = cells_to_screen(stage, screening_of(stage, self._session.measurements), rules)
            allowed_s -= (1 - _FIRST_SHARE) * (allowed_s - budget.overhead_s(cells))
        self._time(cells, env, allowed_s, stage.launches // 2)

    def _time(self, cells: Sequence[Cell], env: Config, allowed_s: float, placement: int) -> None:
        budget = self._budget
        # As a variant, these times stay out of everything that reads the run's own cells.
        trials = [
            Trial(cell=cell, variant=CallVariant.OFF_GRID, expected_s=budget.costs.seconds(cell))
            for cell in sorted(cells, key=lambda cell: cell.bytes)
        ]
        until_s = budget.spent_s() + allowed_s
        self._session.run_round(
            Phase.SIDE_EFFECTS, trials, until_s=until_s, env=env, placement=placement
        )
