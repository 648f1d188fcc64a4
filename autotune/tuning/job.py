"""The tuning loop: launch knobs, the per-call search, confirmation, then the profile."""

from collections.abc import Iterable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from optuna.samplers import BaseSampler

from autotune.backends.base import Backend
from autotune.core.cell import Cell, scales_text
from autotune.core.config import Config
from autotune.core.errors import plural
from autotune.core.library import traits_of
from autotune.core.measurement import CallVariant, Phase, Status
from autotune.core.spec import Spec
from autotune.evidence.decision import (
    decide_winners,
    derive_profile,
    restore_profile,
    rules_confirmed,
)
from autotune.evidence.ranges import SizeGrid
from autotune.evidence.reach import with_checks
from autotune.launchers.cluster import Cluster
from autotune.profile.document import load_profile, save_profile
from autotune.profile.model import Profile
from autotune.runs.budget import Schedule
from autotune.runs.folder import RunFolder
from autotune.runs.lifecycle import open_run
from autotune.runs.record import NoteKind, RunKind
from autotune.runs.scope import Scope, scope_of
from autotune.runs.session import Control, Session
from autotune.runs.state import Choice, StageStatus
from autotune.search.state import SearchState
from autotune.tuning.bridging import Bridging
from autotune.tuning.confirmation import Confirmation
from autotune.tuning.launch_knobs import LaunchKnobs
from autotune.tuning.proposal import EDGE_WEIGHT
from autotune.tuning.scouting import Scouting
from autotune.tuning.search import Search
from autotune.tuning.study import RunStudy
from autotune.tuning.trials import restore_study

# A search that the budget ended says little if it tried under this share of the candidates.
_LEAST_SHARE_TRIED = 0.25
_NO_CHOICES = (
    "No cell had an algorithm to try: the library offers no other, or the settings rule them out."
)


def run_tuning(
    spec: Spec,
    cluster: Cluster,
    out: Path,
    control: Control | None = None,
    *,
    backend: Backend | None = None,
    sampler: BaseSampler | None = None,
) -> Profile:
    """Tune into a new run folder, or continue the run that is in it."""
    folder = RunFolder(out)
    scope = scope_of(spec, cluster, folder.work_path, backend)

    def run_stages(session: Session) -> None:
        with closing(RunStudy(session, sampler)) as study:
            Stages(session, study, run.scope).run()

    with open_run(folder, RunKind.TUNE, spec) as run:
        session = run.measure(scope, control, run_stages)
        if session:
            save_profile(derive_profile(session.record, session.measurements), folder.profile_path)
        else:
            restore_profile(folder)
            restore_study(folder, has_lock=True)
        return load_profile(folder.profile_path)


class Stages:
    """Runs the stages in order. Each records its decisions, so a resumed run skips it."""

    def __init__(self, session: Session, study: RunStudy, scope: Scope) -> None:
        self._session, self._study, self._scope = session, study, scope
        self._record, self._budget = session.record, session.budget
        # Confirmed rules at some scales are worth more than an unconfirmed search at all.
        self._dropped = session.left_out - set(self._record.inherited.scales)

    def run(self) -> None:
        session, record, budget = self._session, self._record, self._budget
        if self._dropped:
            names = scales_text(self._dropped)
            record.note(NoteKind.BUDGET, f"The budget left no time for launches of {names}.")
        offered = self._candidates(record.cells).values()
        has_no_choices = bool(offered) and not any(offered)
        if has_no_choices and traits_of(record.system.backend).takes_rules:
            record.note(NoteKind.SETUP, _NO_CHOICES)

        knobs = LaunchKnobs(session, self._study, self._quick_search, has_per_call=any(offered))
        knobs.choose()

        budget.reserved_s = knobs.reserve_s()
        env, lines = record.tune.launch_knobs.env, self._scope.lines()
        if record.tune.search.available_s is None:
            record.tune.search.available_s = max(budget.left_s(), 0.0)
        # The quick search takes a round, and so do cells that have only a default to measure.
        other_rounds = record.tune.launch_knobs.needs_rules + (not all(offered))
        plan = partial(budget.schedule, record.tune.search.available_s, other_rounds=other_rounds)
        if lines and not has_no_choices:
            Scouting(session, lines, self._scope.weights, partial(self._search_of, env)).run(plan)
            budget.reserved_s = knobs.reserve_s()
        state = self._search_state(env, record.all_cells())
        schedule = plan(state.candidates())
        search = Search(session, state, self._candidates, self._study)
        bridging = Bridging(session, lines)
        with budget.keeping(bridging.reserve_s()):
            self._search(search, schedule)

        confirmation = Confirmation(session, state, search.choices)
        with budget.keeping(spot_checks_s := bridging.reserve_s()):
            confirmation.run(schedule.confirm_rounds)
            self._measure_untunable(state)
        budget.reserved_s = 0.0
        with budget.keeping(spot_checks_s):
            knobs.prove(rules_confirmed(record, session.measurements))
        bridging.run()
        if lines and session.measurements.fault_under(env):
            knobs.prove(())  # A spot check may have been the first to fail under them.
        self._record_what_was_left(state, confirmation.unsettled())

    def _candidates(self, cells: Iterable[Cell]) -> dict[Cell, list[Config]]:
        runner, left_out = self._session.runner, self._session.left_out
        return {cell: runner.candidates(cell) for cell in cells if cell.scale not in left_out}

    def _search_of(self, env: Config, cells: Sequence[Cell]) -> Search:
        wanted = set(cells)

        def candidates(cells: Iterable[Cell]) -> dict[Cell, list[Config]]:
            return self._candidates(cell for cell in cells if cell in wanted)

        return Search(self._session, self._search_state(env, cells), candidates, self._study)

    def _search_state(self, env: Config, cells: Iterable[Cell]) -> SearchState:
        weights = self._scope.weights | self._record.cell_weights()
        state = SearchState(
            self._candidates(cells),
            self._budget.costs,
            env=env,
            weight=lambda cell: weights.get(cell, EDGE_WEIGHT),
            earlier=() if self._record.inherited.scales else self._scope.earlier,
            why_no_rule=self._session.runner.why_no_rule,
        )
        state.add(list(self._session.measurements))
        return state

    def _quick_search(self, env: Config, cells: Sequence[Cell]) -> list[Choice]:
        """Search these cells for one round, unless that was done, and give their choices."""
        search, wanted = self._search_of(env, cells), set(cells)
        searched = self._session.measurements.under(env, Phase.SEARCH)
        if not any(m.config and m.cell in wanted for m in searched):
            search.run_round(self._budget.quick_search_s(cells))
        return [choice for choice in search.choices() if choice.cell in wanted]

    def _search(self, search: Search, schedule: Schedule) -> None:
        stage = self._record.tune.search
        if stage.status is not StageStatus.PENDING:
            return
        found = search.run(schedule)
        # When a finished run is given more time, what it confirmed stays.
        rules = rules_confirmed(self._record, self._session.measurements)
        settled = {cell for rule in rules for cell in rule.measured_cells()}
        choices = [choice for choice in stage.choices if choice.cell in settled]
        choices += [choice for choice in found if choice.cell not in settled]
        grid = SizeGrid(self._record.all_cells())
        stage.choices = with_checks(choices, grid, self._session.runner)
        stage.status = StageStatus.DECIDED
        self._session.save()

    def _measure_untunable(self, state: SearchState) -> None:
        """Measure the default in the cells that have no candidates, if there is time."""
        done = {m.cell for m in self._session.measurements} | state.candidates().keys()
        self._session.measure_defaults(
            Phase.SEARCH, [cell for cell in self._record.cells if cell not in done]
        )

    def _record_what_was_left(self, state: SearchState, unsettled: int) -> None:
        record, budget, candidates = self._record, self._budget, state.candidates()
        timed = {m.cell for m in self._session.measurements if m.time_us}
        unmeasured = (set(self._session.cells()) & set(candidates)) - timed
        tried = len({(c.cell, c.config) for c in state.comparisons.candidates})
        record.tune.search.candidates = sum(map(len, candidates.values()))
        record.tune.search.tried = tried
        # A search that ends with time to spare has found nothing else worth trying.
        was_cut_short = budget.left_s() < budget.total_s / 2
        is_sparse = was_cut_short and tried < _LEAST_SHARE_TRIED * record.tune.search.candidates
        takes_rules = traits_of(record.system.backend).takes_rules
        if not takes_rules and self._session.runner.launch_knobs():
            record.tune.search.status = StageStatus.DECIDED  # Those knobs are all there is.
        elif not tried and not candidates:
            record.tune.search.status = StageStatus.NOTHING_TO_TRY
        elif not tried or is_sparse or unmeasured or self._dropped:
            record.tune.search.status = StageStatus.OUT_OF_TIME
        record.tune.confirmation.status = (
            StageStatus.OUT_OF_TIME if unsettled else StageStatus.DECIDED
        )
        left = [f"{plural(len(unmeasured), 'cell')} unmeasured"] if unmeasured else []
        left += [f"{plural(unsettled, 'possible gain')} unconfirmed"] if unsettled else []
        if left:
            text = f"The budget left {' and '.join(left)}. A larger --budget reaches more."
            record.note(NoteKind.BUDGET, text)
        for m in self._session.measurements.varied:
            is_captured_default = m.variant is CallVariant.IN_GRAPH and not m.config
            if is_captured_default and m.status not in (Status.OK, Status.UNFINISHED):
                why = f"the default failed ({m.status})" if m.status.is_fault else m.detail
                text = f"Not all rules were checked in a CUDA graph: {why}."
                record.note(NoteKind.SETUP, text)
        kept = Config(decide_winners(record, self._session.measurements).env)
        is_decided = record.tune.launch_knobs.status is StageStatus.DECIDED
        judged = {name for m in self._session.measurements if is_decided for name in m.env}
        for advice in self._session.runner.advice(kept, judged):
            record.note(NoteKind.LAUNCH_KNOBS, advice)
