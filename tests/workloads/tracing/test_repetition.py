import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autotune.workloads.tracing.mpi_records import Group, RankCalls, TimedCall, find_steps
from autotune.workloads.tracing.repetition import find_repetition


@given(
    body=st.lists(st.integers(0, 2), max_size=30),
    repeats=st.integers(5, 40),
    before=st.integers(0, 60),
    after=st.integers(0, 1),
)
def test_steps_are_found_between_a_start_up_and_an_ending(body, repeats, before, after):
    calls = [*["setup"] * before, *[*body, "loss"] * repeats, *["save"] * after]
    assert find_repetition(calls, before) == (before, len(body) + 1, repeats)


@pytest.mark.parametrize(
    "calls",
    [
        [],
        "abab",
        "a" * 50 + "b" * 50,
        [size for size in range(10) for _ in range(10_000)],
        random.Random(0).choices("ab", k=100_000),
    ],
    ids=["none", "twice", "two phases", "a sweep", "random"],
)
def test_no_steps_are_made_up(calls):
    assert find_repetition(calls) is None


def record(rank, sizes):
    calls = [TimedCall("allreduce", 0, size, size, "Float", 0, 1) for size in sizes]
    place = {"rank": rank, "world": 2, "host": "a", "clock_offset_ns": 0, "start_ns": 0}
    return RankCalls(**place, groups=[Group("0", [0, 1])], calls=calls)


def test_all_ranks_keep_the_same_steps_or_none():
    whole, cut = record(0, [9, *[1, 2] * 10]), record(1, [9, *[1, 2] * 6, 1])
    assert find_steps([whole, cut], 2, 100) == [(5, 2, range(2, 6))] * 2
    assert find_steps([whole, record(1, [1, 2] * 10)], 2, 100) is None
