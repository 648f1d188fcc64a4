"""Each schedule, played out on paper: a block is the multiset of inputs that it holds."""

from collections import Counter

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from autotune.worker.reference import Tags
from autotune.worker.schedules import SCHEDULES

ALL = [(collective, name) for collective, names in SCHEDULES.items() for name in names]


def play(collective, name, ranks):
    holds = {
        "allgather": lambda rank, block: rank == block,
        "broadcast": lambda rank, _: rank == 0,
    }
    starts_with = holds.get(collective, lambda rank, block: True)
    state = [[Counter([r] * starts_with(r, b)) for b in range(ranks)] for r in range(ranks)]
    for step in SCHEDULES[collective][name](ranks):
        assert len(set(step.source)) == len(set(step.target)) == len(step.source) > 0
        before = [list(blocks) for blocks in state]
        for source, target, start, stop in zip(*step[1:5], strict=True):
            assert source != target and start < stop
            for block in range(start, stop):
                kept = before[target][block] if step.adds else Counter()
                state[target][block] = kept + before[source][block]
    return state


@pytest.mark.parametrize(("collective", "name"), ALL)
@given(st.integers(2, 19))
@example(2)
@example(16)
def test_a_schedule_is_right_for_any_rank_count(collective, name, ranks):
    for rank, blocks in enumerate(play(collective, name, ranks)):
        for block in [rank] if collective == "reduce_scatter" else range(ranks):
            inputs = {"allgather": [block], "broadcast": [0]}.get(collective, range(ranks))
            assert blocks[block] == Counter(inputs)


@pytest.mark.parametrize(
    ("name", "steps", "blocks_per_rank"),
    [("ring", 14, 14), ("recursive_doubling", 3, 24), ("rabenseifner", 6, 14)],
)
def test_allreduce_on_eight_ranks_costs_what_the_textbooks_say(name, steps, blocks_per_rank):
    schedule = list(SCHEDULES["allreduce"][name](8))

    assert len(schedule) == steps
    assert sum((step.stop - step.start).sum() for step in schedule) == 8 * blocks_per_rank


def test_tags_nest_and_record_nothing_while_off():
    ticks = iter(range(100))
    tags = Tags(lambda: next(ticks), lambda start, end: end - start)
    for tags.are_on in (False, True):
        with tags("call"), tags("phase"):
            for _ in range(2):
                with tags("step"):
                    pass

    assert tags.collect() == [{"phase/step": 2, "phase": 5, "": 7}]
    assert tags.collect() == []
