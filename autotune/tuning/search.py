"""The search for per-call configurations: rounds, until confirmation needs the rest."""

from collections.abc import Callable, Collection, Iterable
from itertools import accumulate

from autotune.backends.base import Trial
from autotune.core.cell import Cell
from autotune.core.config import Config
from autotune.core.grouping import grouped
from autotune.core.measurement import Pair, Phase
from autotune.evidence.ranges import SizeGrid
from autotune.evidence.reach import with_checks
from autotune.runs.budget import Schedule
from autotune.runs.record import NoteKind
from autotune.runs.session import Session
from autotune.runs.state import Choice
from autotune.search.sampler import RoundBudget
from autotune.search.state import SearchState
from autotune.tuning import proposal
from autotune.tuning.proposal import edge_cells
from autotune.tuning.study import Round, RunStudy
from autotune.tuning.withheld import withheld_gains

CandidatesOf = Callable[[Iterable[Cell]], dict[Cell, list[Config]]]
# What an average choice takes to confirm, with the close calls.
_EXPECTED_LAUNCHES = 4
# The most extra sizes, in relation to those that were asked for.
_EDGES_PER_CELL, _LEAST_EDGES = 0.3, 6
# After one round most apparent changes of winner are noise.
_ROUNDS_BEFORE_EDGES = 2


class Search:
    def __init__(
        self, session: Session, state: SearchState, candidates: CandidatesOf, study: RunStudy
    ) -> None:
        self._session, self._state, self._candidates = session, state, candidates
        self._budget, self._settings = session.budget, session.record.settings
        self._study, self._sampler = study, study.sampler
        self._overhead_s = self._budget.overhead_s(state.candidates())

    def run(self, schedule: Schedule) -> list[Choice]:
        """Measure in rounds, and return the choices that deserve confirmation."""
        budget, overhead_s, stage = (
            self._budget,
            self._overhead_s,
            self._session.record.tune.search,
        )
        if stage.measuring_s is None:
            rounds = schedule.search_rounds + schedule.confirm_rounds
            stage.measuring_s = budget.left_s() - rounds * overhead_s
        # Where launches are expensive, each one that is made should confirm everything.
        launches = schedule.confirm_rounds if overhead_s else _EXPECTED_LAUNCHES
        for number in range(stage.rounds, schedule.search_rounds):
            choices, rounds_left = self.choices(), schedule.search_rounds - number
            needs_s = [
                (launches + proposal.effort(choice.checks)) * proposal.cost_s(self._state, choice)
                for choice in choices
            ]
            # Each further size must be confirmed too, so edges wait for a budget that has room.
            has_room = sum(needs_s) < budget.left_s()
            if has_room and number >= max(schedule.search_rounds / 2, _ROUNDS_BEFORE_EDGES):
                self._add_edges(choices)
            reserve_s = budget.confirmation_reserve_s(
                needs_s,
                stage.measuring_s,
                (rounds_left - 1) / schedule.search_rounds if choices else 1,
            )
            kept_s = reserve_s + schedule.confirm_rounds * overhead_s
            spare_s = budget.left_s() - kept_s - rounds_left * overhead_s
            if spare_s <= 0 and number == 0:
                # Too little time to confirm anything, but one launch still shows what there is.
                self.run_round(budget.left_s() - overhead_s)
                break
            share = (spare_s, rounds_left, reserve_s)
            # With nothing left to learn at the present sizes, the edges need not wait.
            if spare_s <= 0 or not (
                self.run_round(*share) or (self._add_edges(choices) and self.run_round(*share))
            ):
                break
            stage.rounds = number + 1
        beliefs = self._sampler.beliefs(self._state)
        for text in withheld_gains(self._state, beliefs, self._settings.margin):
            self._session.record.note(NoteKind.WITHHELD, text)
            stage.withheld_gain = True
        return self.choices()

    def run_round(self, spare_s: float, rounds_left: int = 1, reserve_s: float = 0.0) -> bool:
        """Spend one round's share of the spare time, and say whether the search goes on."""
        session, state = self._session, self._state
        if spare_s <= 0:
            return False
        state.seconds_left = spare_s + reserve_s
        waves = self._budget.waves({cell.scale for cell in state.candidates()} - session.left_out)
        chosen = self._study.ask_round(state, RoundBudget(waves, spare_s / rounds_left, spare_s))
        if not chosen:
            return False
        trials = self._trials(chosen | ({} if state.tried else self._untunable(chosen, spare_s)))
        # A round whose costs were guessed badly may overrun, but it leaves some for the others.
        by_scale = grouped(trials, lambda trial: trial.cell.scale)
        expected_s = {scale: sum(t.expected_s for t in own) for scale, own in by_scale.items()}
        allowed_s = min(spare_s, 2 * max(spare_s / rounds_left, self._budget.wall_s(expected_s)))
        until_s = self._budget.spent_s() + self._overhead_s + allowed_s
        state.add(session.run_round(Phase.SEARCH, trials, until_s=until_s, env=state.env))
        self._study.tell()
        # A launch may have taught the backend which candidates its library offers.
        state.add_cells(self._candidates(session.record.all_cells()))
        return True

    def choices(self, refuted: Collection[Pair] = ()) -> list[Choice]:
        state, session = self._state, self._session
        allowed = {
            pair: belief
            for pair, belief in self._sampler.beliefs(state).items()
            if not (state.why_no_rule(*pair) or pair in refuted)
        }
        choices = proposal.propose(state, allowed, self._settings.margin)
        return with_checks(choices, SizeGrid(session.record.all_cells()), session.runner)

    def _add_edges(self, choices: list[Choice]) -> bool:
        session, record = self._session, self._session.record
        # A job's exact sizes are known, so the sizes between them do not matter.
        if self._settings.workload or not self._sampler.refines_edges:
            return False
        most = int(max(_EDGES_PER_CELL * len(record.cells), _LEAST_EDGES)) - len(record.edge_cells)
        new = edge_cells(record.all_cells(), choices, session.runner.resize, most)
        record.edge_cells += new
        self._state.add_cells(self._candidates(new))
        return bool(new)

    def _untunable(self, chosen: Round, spare_s: float) -> Round:
        """Add cells that have only a default to the first launches, for a tenth of the time."""
        tunable, seconds = self._state.candidates(), self._state.costs.seconds
        scales = {cell.scale for cell in chosen}
        cells = (c for c in self._session.record.cells if c not in tunable and c.scale in scales)
        untunable = sorted(cells, key=seconds)
        totals_s = accumulate(map(seconds, untunable))
        return {
            c: []
            for c, total_s in zip(untunable, totals_s, strict=True)
            if total_s <= spare_s / 10
        }

    def _trials(self, chosen: Round) -> list[Trial]:
        """Make the trials, cheapest first, so that a launch which runs out of time loses least."""
        seconds = self._state.costs.seconds
        trials = []
        for cell in sorted(chosen, key=seconds):
            # A control is taken wherever it costs next to nothing beside the launch itself.
            control = seconds(cell) < 0.01 * self._overhead_s
            expected_s = (1 + control + len(chosen[cell])) * seconds(cell)
            trials.append(
                Trial(
                    cell=cell,
                    candidates=tuple(chosen[cell]),
                    control=control,
                    expected_s=expected_s,
                )
            )
        return trials
