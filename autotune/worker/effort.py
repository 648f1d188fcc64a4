"""How many calls a measurement makes. The worker follows this and the tuner budgets by it."""

from __future__ import annotations

from typing import NamedTuple

_BLOCK_US = 600
_MOST_CALLS = 15
# A call this long is not changed by what ran before it, and the data check has warmed it up.
_LONG_CALL_US = 5000


class Effort(NamedTuple):
    """Each round gives every candidate one block of calls, in a new order."""

    rounds: int
    calls: int
    warm_up: bool


def effort_for(call_us: float, thorough: bool) -> Effort:
    if call_us >= _LONG_CALL_US:
        return Effort(rounds=5 if thorough else 3, calls=1, warm_up=False)
    calls = max(1, min(_MOST_CALLS, int(_BLOCK_US / max(call_us, 1))))
    return Effort(rounds=11 if thorough else 5, calls=calls, warm_up=True)
