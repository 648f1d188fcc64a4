"""How a budget is cut into rounds of launches."""

from dataclasses import dataclass

MOST_SEARCH_ROUNDS = 7
MOST_CONFIRM_ROUNDS = 5
LEAST_CONFIRM_ROUNDS = 2
_SHARE_FOR_LAUNCHING = 0.5


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """A round is one launch at each scale."""

    search_rounds: int
    confirm_rounds: int


def schedule_for(seconds: float, round_overhead_s: float) -> Schedule:
    """As many rounds as leave most of the time for measuring."""
    most = MOST_SEARCH_ROUNDS + MOST_CONFIRM_ROUNDS
    affordable = _SHARE_FOR_LAUNCHING * seconds / round_overhead_s if round_overhead_s else most
    rounds = min(max(round(affordable), LEAST_CONFIRM_ROUNDS + 1), most)
    confirm_rounds = min(max((rounds + 1) // 2, LEAST_CONFIRM_ROUNDS), MOST_CONFIRM_ROUNDS)
    return Schedule(search_rounds=rounds - confirm_rounds, confirm_rounds=confirm_rounds)
