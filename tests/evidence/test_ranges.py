from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from autotune.core.cell import Cell
from autotune.core.config import Config
from autotune.evidence.ranges import SizeGrid


def cell(size):
    return Cell(collective="allreduce", nodes=1, ranks=4, bytes=size)


@given(st.dictionaries(st.integers(1, 2**34), st.sampled_from([None, "a", "b"]), min_size=1))
def test_rules_give_each_size_its_own_choice_and_stay_near_what_was_measured(picks):
    choices = {cell(size): Config({"algorithm": name}) for size, name in picks.items() if name}
    rules = SizeGrid(map(cell, picks)).rules(choices)

    for size, name in picks.items():
        assert [r.config["algorithm"] for r in rules if r.covers(cell(size))] == [name] * bool(
            name
        )
    for before, after in pairwise(rules):
        assert before.max_bytes < after.min_bytes
    for rule in rules:
        assert rule.measured_bytes[0] / 2 <= rule.min_bytes
        assert rule.max_bytes < 2 * rule.measured_bytes[-1]


def test_a_rule_does_not_span_a_wide_unmeasured_gap():
    sizes = [1024, 3 * 2**20]
    rules = SizeGrid(map(cell, sizes)).rules({cell(s): Config({"algorithm": "a"}) for s in sizes})

    assert [(r.min_bytes, r.max_bytes) for r in rules] == [(512, 2047), (3 * 2**19, 6 * 2**20 - 1)]
