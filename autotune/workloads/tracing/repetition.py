"""Finding the steps of a job in the sequence of its calls."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

_LEAST_REPEATS = 3


class Repetition(NamedTuple):
    start: int
    period: int
    repeats: int


def find_repetition(calls: Sequence[Hashable], start_up: int = 0) -> Repetition | None:
    """The shortest sequence whose unbroken repeats are over two thirds of the calls.

    It must repeat three times or more. The first `start_up` calls do not count against it.
    """
    letters: dict[Hashable, str] = {}
    text = "".join(letters.setdefault(call, chr(len(letters))) for call in calls)
    counted = len(text) - start_up
    if counted < _LEAST_REPEATS:
        return None
    # Any such run holds this stretch, and holds it again one period later.
    anchor = start_up + counted // 3
    stretch = text[anchor : anchor + max(counted // 9, 1)]
    again = text.find(stretch, anchor + 1)
    while 0 < (period := again - anchor) <= len(text) // _LEAST_REPEATS:
        start, end = anchor, again
        while start and text[start - 1] == text[start - 1 + period]:
            start -= 1
        while end < len(text) and text[end] == text[end - period]:
            end += 1
        repeats = (end - start) // period
        if repeats >= _LEAST_REPEATS and 3 * (end - max(start, start_up)) > 2 * counted:
            return Repetition(start, period, repeats)
        again = text.find(stretch, max(again, end - len(stretch) - period) + 1)
    return None
