"""The search for per-call configurations: rounds, until confirmation needs the rest."""

from itertools import accumulate
from typing import Any

from autotune.backends.base import Trial
from autotune.core.measurement import Phase
from autotune.runs.session import Session
from autotune.search.state import SearchState
from autotune.search.strategy import Round, Strategy
from autotune.tuning import proposal
from autotune.tuning.edges import edge_cells
from autotune.tuning.proposal import Choice
from autotune.tuning.schedule import Schedule

# Shares of the measuring time that are kept for confirmation: at first, and at the most.
_FIRST_RESERVE = 0.35
_LARGEST_RESERVE = 0.5
# Two launches for every choice, and a third for some.
_EXPECTED_LAUNCHES = 2.5
# The most extra sizes, in relation to those that were asked for.
_EDGES_PER_CELL, _LEAST_EDGES = 0.3, 6
# After one round most apparent changes of winner are noise.
_ROUNDS_BEFORE_EDGES = 2


class Search:
    def __init__(
        self, session: Session, state: SearchState, strategy: Strategy, margin: float
    ) -> None:
        self._session, self._state, self._strategy, self._margin = session, state, strategy, margin
        self._overhead_s = session.launch_cost_s(list(state.candidates()))

    def run(self, schedule: Schedule, progress: dict[str, Any]) -> list[Choice]:
        """Measure, and give the choices that deserve confirmation. `progress` is checkpointed."""
        session, overhead_s = self._session, self._overhead_s
        rounds = schedule.search_rounds + schedule.confirm_rounds
        left_s = session.seconds_left()
        if session.stop.reason:
            return []
        measuring_s = progress.setdefault("measuring_s", left_s - rounds * overhead_s)
        for number in range(progress.get("rounds", 0), schedule.search_rounds):
            choices, rounds_left = self.choices(), schedule.search_rounds - number
            if number >= max(schedule.search_rounds / 2, _ROUNDS_BEFORE_EDGES):
                self._add_edges(choices)
            unknown = (rounds_left - 1) / schedule.search_rounds if choices else 1
            reserve_s = max(
                self._confirming_s(choices, schedule, _LARGEST_RESERVE * measuring_s),
                _FIRST_RESERVE * measuring_s * unknown,
            )
            kept_s = reserve_s + schedule.confirm_rounds * overhead_s
            spare_s = session.seconds_left() - kept_s - rounds_left * overhead_s
            if spare_s <= 0 and number == 0:
                # Too little time to confirm anything, but one launch still shows what there is.
                self.run_round(session.seconds_left() - overhead_s)
                break
            share = (spare_s, rounds_left, reserve_s)
            # With nothing left to learn at the present sizes, the edges need not wait.
            if spare_s <= 0 or not (
                self.run_round(*share) or (self._add_edges(choices) and self.run_round(*share))
            ):
                break
            progress["rounds"] = number + 1
        return self.choices(explain=True)

    def run_round(self, spare_s: float, rounds_left: int = 1, reserve_s: float = 0.0) -> bool:
        """Spend one round's share of the spare time, and say whether the search goes on."""
        session, state = self._session, self._state
        if spare_s <= 0:
            return False
        state.seconds_left = spare_s + reserve_s
        chosen = self._strategy.propose(state, spare_s / rounds_left, spare_s)
        if not chosen:
            return False
        trials = self._trials(chosen | ({} if state.tried else self._untunable(chosen, spare_s)))
        # A round whose costs were guessed badly may overrun, but it leaves some for the others.
        allowed_s = min(spare_s, 2 * max(spare_s / rounds_left, sum(t.expected_s for t in trials)))
        until_s = session.spent_s() + self._overhead_s + allowed_s
        state.add(session.run_round(Phase.SEARCH, trials, until_s=until_s, env=state.env))
        # A launch may have taught the backend which candidates its library offers.
        state.add_cells(session.candidates(session.record.all_cells()))
        return not session.stop.reason

    def choices(self, explain: bool = False) -> list[Choice]:
        choices = []
        for choice in proposal.propose(
            self._state, self._strategy.beliefs(self._state), self._margin
        ):
            if (reason := self._session.runner.why_no_rule(choice.cell)) is None:
                choices.append(choice)
            elif explain:
                self._session.note(reason)
        return choices

    def _add_edges(self, choices: list[Choice]) -> bool:
        session, record = self._session, self._session.record
        if session.stop.reason or not self._strategy.refines_edges:
            return False
        most = int(max(_EDGES_PER_CELL * len(record.cells), _LEAST_EDGES)) - len(record.edge_cells)
        new = edge_cells(record.all_cells(), choices, session.runner.resize, most)
        record.edge_cells += new
        self._state.add_cells(session.candidates(new))
        return bool(new)

    def _confirming_s(self, choices: list[Choice], schedule: Schedule, most_s: float) -> float:
        # Where launches are dear, each one that is made should confirm everything.
        launches = schedule.confirm_rounds if self._overhead_s else _EXPECTED_LAUNCHES
        total_s = 0.0
        for choice in choices:
            if total_s + (cost_s := launches * proposal.cost_s(self._state, choice)) <= most_s:
                total_s += cost_s
        return total_s

    def _untunable(self, chosen: Round, spare_s: float) -> Round:
        """Cells with only a default ride along in the first launches, for a tenth of the time."""
        tunable, seconds = self._state.candidates(), self._state.costs.seconds
        scales = {cell.scale for cell in chosen}
        cells = (c for c in self._session.record.cells if c not in tunable and c.scale in scales)
        riders = sorted(cells, key=seconds)
        totals_s = accumulate(map(seconds, riders))
        return {
            c: [] for c, total_s in zip(riders, totals_s, strict=True) if total_s <= spare_s / 10
        }

    def _trials(self, chosen: Round) -> list[Trial]:
        """Cheapest first, so that a launch which runs out of time loses the least."""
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
