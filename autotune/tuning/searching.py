"""The search for per-call configurations: rounds, until confirmation needs the rest."""

from autotune.backends.base import Trial
from autotune.core.config import Config
from autotune.core.measurement import Phase
from autotune.search.state import SearchState
from autotune.search.strategy import Round, Strategy
from autotune.tuning import proposal
from autotune.tuning.proposal import Choice
from autotune.tuning.schedule import Schedule
from autotune.tuning.session import Session

# Shares of the measuring time that are kept for confirmation: at first, and at the most.
_FIRST_RESERVE = 0.35
_LARGEST_RESERVE = 0.5
# Two launches for every choice, and a third for some.
_EXPECTED_LAUNCHES = 2.5


def search(
    session: Session,
    state: SearchState,
    strategy: Strategy,
    schedule: Schedule,
    *,
    margin: float,
    env: Config,
) -> list[Choice]:
    """Measure, and give the choices that deserve confirmation."""
    checkpoint = session.record.checkpoint
    overhead_s = session.launch_cost_s(list(state.candidates()))
    rounds = schedule.search_rounds + schedule.confirm_rounds
    measuring_s = checkpoint.setdefault(
        "measuring_s", session.seconds_left() - rounds * overhead_s
    )
    # Where launches are dear, each one that is made should confirm everything.
    launches = schedule.confirm_rounds if overhead_s else _EXPECTED_LAUNCHES
    while True:
        promising = proposal.propose(state, strategy.beliefs(state), margin)
        choices = [c for c in promising if not session.backend.why_no_rule(c.cell)]
        rounds_left = schedule.search_rounds - checkpoint.setdefault("search_rounds", 0)
        if rounds_left <= 0:
            break
        unknown = (rounds_left - 1) / schedule.search_rounds if choices else 1
        reserve_s = max(
            _reserve_s(state, choices, launches, _LARGEST_RESERVE * measuring_s),
            _FIRST_RESERVE * measuring_s * unknown,
        )
        until_s = session.budget_s - reserve_s - schedule.confirm_rounds * overhead_s
        spare_s = session.seconds_left(until_s) - rounds_left * overhead_s
        if spare_s <= 0 and not state.tried:
            # No time to confirm anything, but one launch still shows how the candidates compare.
            until_s, rounds_left = session.budget_s, 1
            spare_s = session.seconds_left() - overhead_s
        state.seconds_left = spare_s + reserve_s
        chosen = strategy.propose(state, spare_s / rounds_left, spare_s) if spare_s > 0 else {}
        if not chosen:
            break
        # A round may take twice its share, when its costs were guessed badly.
        until_s = (
            min(until_s, session.spent_s() + overhead_s + 2 * spare_s / rounds_left)
            if overhead_s
            else until_s
        )
        trials = _trials(state, chosen, control=overhead_s > 0)
        state.add(session.run_round(Phase.SEARCH, trials, until_s=until_s, env=env))
        # A launch may have taught the backend which candidates its library offers.
        state.add_cells({cell: session.backend.candidates(cell) for cell in session.record.cells})
        if session.stop.reason:
            return []
        checkpoint["search_rounds"] += 1
    for choice in promising:
        if reason := session.backend.why_no_rule(choice.cell):
            session.note(reason)
    return choices


def _reserve_s(state: SearchState, choices: list[Choice], launches: float, most_s: float) -> float:
    reserve_s = 0.0
    for choice in choices:
        if reserve_s + (cost_s := launches * proposal.cost_s(state, choice)) <= most_s:
            reserve_s += cost_s
    return reserve_s


def _trials(state: SearchState, chosen: Round, control: bool) -> list[Trial]:
    """Cheapest first, so that a launch which runs out of time loses the least."""
    return [
        Trial(
            cell=cell,
            candidates=tuple(chosen[cell]),
            control=control,
            expected_s=(1 + control + len(chosen[cell])) * state.costs.seconds(cell),
        )
        for cell in sorted(chosen, key=state.costs.seconds)
    ]
