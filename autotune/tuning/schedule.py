"""How a budget is cut into rounds of launches."""

from collections.abc import Mapping
from dataclasses import dataclass

from autotune.core.cell import Scale

MOST_SEARCH_ROUNDS = 7
MOST_CONFIRM_ROUNDS = 5
LEAST_CONFIRM_ROUNDS = 2
_SHARE_FOR_LAUNCHING, _MOST_FOR_LAUNCHING = 0.55, 0.9


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """A round is one launch at each scale."""

    search_rounds: int
    confirm_rounds: int


def schedule_for(seconds: float, round_overhead_s: float, other_rounds: int = 0) -> Schedule:
    """As many rounds as leave about half the time for measuring. `other_rounds` count too."""
    most = MOST_SEARCH_ROUNDS + MOST_CONFIRM_ROUNDS - other_rounds
    affordable = _SHARE_FOR_LAUNCHING * seconds / round_overhead_s if round_overhead_s else most
    rounds = min(max(round(affordable), LEAST_CONFIRM_ROUNDS + 1), most)
    # Two launches confirm little on a noisy machine, so a third comes before a second search.
    confirm_rounds = min(rounds // 2 + 1, MOST_CONFIRM_ROUNDS)
    return Schedule(search_rounds=rounds - confirm_rounds, confirm_rounds=confirm_rounds)


def scales_that_fit(launch_s: Mapping[Scale, float], seconds: float) -> set[Scale]:
    """The largest scales whose search and confirmation can be launched in time. Never none."""
    kept: set[Scale] = set()
    left_s = _MOST_FOR_LAUNCHING * seconds
    for scale in sorted(launch_s, reverse=True):
        needed_s = (LEAST_CONFIRM_ROUNDS + 1) * launch_s[scale]
        if needed_s <= left_s or not kept:
            kept.add(scale)
            left_s -= needed_s
    return kept
