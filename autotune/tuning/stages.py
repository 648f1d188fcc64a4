"""The stages of a run in order: launch knobs, per-call search, confirmation, the profile."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from autotune.core.cell import Cell
from autotune.core.config import Config
from autotune.core.errors import plural
from autotune.core.measurement import Measurement, Phase
from autotune.core.spec import Spec
from autotune.evidence.uniform import uniform_choices
from autotune.profile.document import load_profile, save_profile
from autotune.profile.model import Cost, Profile
from autotune.runs.session import Session
from autotune.search.registry import STRATEGIES
from autotune.search.state import SearchState
from autotune.tuning.confirmation import Confirmation
from autotune.tuning.edges import EDGE_WEIGHT
from autotune.tuning.launch_knobs import Deployed, LaunchKnobs, without_faults
from autotune.tuning.proposal import Choice
from autotune.tuning.schedule import Schedule, scales_that_fit, schedule_for
from autotune.tuning.search import Search

_THIN_SHARE = 0.25
_NO_CHOICES = (
    "No cell had an algorithm to try: the library offers no other, or the settings rule them out."
)


@dataclass(kw_only=True)
class Stages:
    """Each stage notes its decisions in the checkpoint, so a resumed run passes through it."""

    session: Session
    spec: Spec
    weights: Mapping[Cell, float] = field(default_factory=dict)
    """How much each cell matters, where they do not all matter alike. The mean is 1."""
    earlier: list[Measurement] = field(default_factory=list)
    """Another run's measurements, to start from."""

    def run(self) -> Profile:
        session, record = self.session, self.session.record
        self._drop_scales_that_do_not_fit()
        candidates = session.candidates(record.cells).values()
        has_per_call = any(candidates)
        if candidates and not has_per_call:
            session.note(_NO_CHOICES)
        knobs = LaunchKnobs(session, self.spec, self.weights, has_per_call)
        env = knobs.choose(self._quick_search)
        session.reserved_s = knobs.reserve_s(env)
        state = self._state(env)
        seconds = max(session.seconds_left(), 0.0)
        if not session.stop.reason:
            seconds = record.checkpoint.setdefault("per_call_s", seconds)
        # The quick search takes a round, and so do cells that have only a default to measure.
        other_rounds = knobs.unlocks_rules(env) + (not all(candidates))
        overhead_s = session.launch_cost_s(list(state.candidates()))
        schedule = schedule_for(seconds, overhead_s, other_rounds)
        confirmation = Confirmation(
            session, state, self._choices(state, schedule), margin=self.spec.margin
        )
        confirmation.run(schedule.confirm_rounds)
        self._measure_cells_without_candidates(state)
        session.reserved_s = 0.0
        deployed = knobs.prove(env, confirmation.rules())
        record.finished = not session.stop.reason
        if record.finished:
            self._note_what_the_budget_left(state, confirmation.unsettled())
            for advice in session.runner.advice(deployed.env):
                session.note(advice)
        elif record.checkpoint.get("reopened"):
            deployed = self._finished_before(knobs) or deployed
        return self._write(deployed)

    def _finished_before(self, knobs: LaunchKnobs) -> Deployed | None:
        """A run that is stopped in its extra time keeps its result, less what has since failed."""
        path = self.session.folder.profile_path
        if not path.exists():
            return None
        before = load_profile(path)
        env = Config(before.env)
        if env and knobs.fault_under(env):
            return None
        rules = without_faults(before.rules, self.session.measurements)
        return Deployed(env=env, env_gain=before.env_gain, rules=rules)

    def _drop_scales_that_do_not_fit(self) -> None:
        """Better confirmed rules at some scales than an unconfirmed search at all."""
        session = self.session
        launch_s = {c.scale: session.runner.launch_cost_s(c.scale) for c in session.record.cells}
        # A resumed run must decide as the first did, so this goes by the whole budget.
        session.dropped = set(launch_s) - scales_that_fit(launch_s, session.budget_s)
        if session.dropped:
            names = "; ".join(map(str, sorted(session.dropped)))
            session.note(f"The budget left no time for launches of {names}.")

    def _state(self, env: Config) -> SearchState:
        session = self.session
        asked = {cell: self.weights.get(cell, 1.0) for cell in session.record.cells}
        state = SearchState(
            session.candidates(session.record.all_cells()),
            session.costs,
            env=env,
            weight=lambda cell: asked.get(cell, EDGE_WEIGHT),
        )
        state.start_from(self.earlier)
        state.add(session.measurements)
        return state

    def _search(self, state: SearchState) -> Search:
        strategy = STRATEGIES[self.spec.strategy](self.spec.seed)
        # A job's exact sizes are known, so the sizes between them do not matter.
        strategy.refines_edges &= not self.spec.workload
        return Search(self.session, state, strategy, self.spec.margin)

    def _quick_search(self, env: Config, seconds: float) -> list[Choice]:
        state = self._state(env)
        search = self._search(state)
        if not state.comparisons.candidates:
            search.run_round(seconds - self.session.launch_cost_s(self.session.record.cells))
        return search.choices()

    def _choices(self, state: SearchState, schedule: Schedule) -> list[Choice]:
        session, checkpoint = self.session, self.session.record.checkpoint
        if not checkpoint.get("searched") and not session.stop.reason:
            found = self._search(state).run(schedule, checkpoint.setdefault("search", {}))
            if not session.stop.reason:
                # When a finished run is given more time, what it confirmed stays.
                rules = Confirmation(
                    session, state, self._stored_choices(), margin=self.spec.margin
                ).rules()
                settled = {cell for rule in rules for cell in rule.measured_cells()}
                choices = [c for c in self._stored_choices() if c.cell in settled]
                choices += [c for c in found if c.cell not in settled]
                index = {cell: number for number, cell in enumerate(session.record.all_cells())}
                checkpoint["choices"] = [
                    [index[c.cell], str(c.config), c.log_gain] for c in choices
                ]
                checkpoint["searched"] = True
                session.save()
        return self._stored_choices()

    def _stored_choices(self) -> list[Choice]:
        cells = self.session.record.all_cells()
        return [
            Choice(cells[number], Config.parse(config), log_gain)
            for number, config, log_gain in self.session.record.checkpoint.get("choices", [])
        ]

    def _measure_cells_without_candidates(self, state: SearchState) -> None:
        """With time to spare, a cell that nothing can tune still gets its default measured."""
        session = self.session
        seen = {m.cell for m in session.measurements}
        tunable = state.candidates()
        if left := [
            cell for cell in session.record.cells if cell not in seen and cell not in tunable
        ]:
            session.measure_defaults(Phase.SEARCH, left)

    def _note_what_the_budget_left(self, state: SearchState, unsettled: int) -> None:
        session = self.session
        tunable = set(session.record.cells) & set(state.candidates())
        unmeasured = tunable - {m.cell for m in session.measurements if m.time_us}
        parts = [
            *([f"{plural(len(unmeasured), 'cell')} unmeasured"] if unmeasured else []),
            *([f"{plural(unsettled, 'possible gain')} unconfirmed"] if unsettled else []),
        ]
        session.record.unconfirmed = unsettled
        tried = len({(c.cell, c.config) for c in state.comparisons.candidates})
        # A search that ends with time to spare has found nothing else worth trying.
        is_cut_short = session.seconds_left() < session.budget_s / 2
        offered = sum(map(len, state.candidates().values()))
        is_sparse = not tried or (is_cut_short and tried < _THIN_SHARE * offered)
        session.record.is_thin = is_sparse or "env_refused" in session.record.checkpoint
        if parts:
            session.note(f"The budget left {' and '.join(parts)}. A larger --budget reaches more.")

    def _write(self, deployed: Deployed) -> Profile:
        session, system = self.session, self.session.record.system
        profile = Profile(
            backend=system.backend,
            rules=tuple(deployed.rules),
            env={name: str(value) for name, value in deployed.env.items()},
            env_gain=deployed.env_gain,
            uniform=uniform_choices(
                (m for m in session.measurements if m.env == deployed.env), deployed.rules
            ),
            fingerprint=system.fingerprint,
            conditions={} if self.spec.replay else session.record.conditions(),
            labels=system.labels,
            cost=Cost(
                measured_s=round(session.spent_s(), 3),
                launches=session.record.launches,
                measurements=session.stored(),
            ),
        )
        saved = save_profile(profile, session.folder.profile_path)
        session.save()
        return saved
