"""What is concluded from MPI ranks' records. tests/live/test_mpi_shim.py has real ones."""

import pytest

from autotune.comparison.job import from_trace
from autotune.core.config import Config
from autotune.profile.model import Rule
from autotune.workloads.tracing.mpi_assumptions import assumptions_of
from autotune.workloads.tracing.mpi_records import RankCalls, TimedCall, Unusual, find_steps

DERIVED = Unusual.DERIVED_TYPE
RULE = Rule(collective="allreduce", nodes=1, ranks=2, min_bytes=8, max_bytes=64, config=Config({}))


def call(name="allreduce", size=8, ms=1, **facts):
    return TimedCall(name, 0, size, size, "Byte", 0, ms * 10**6, **facts)


def record(calls, rank=0, **facts):
    found = RankCalls(rank=rank, world=2, host="a", clock_offset_ns=0, start_ns=0, **facts)
    found.add_group([0, 1])
    found.has_finalized, found.unusual, now = True, {"Bcast": calls[0].unusual}, 0
    for each in calls:
        found.calls.append(each._replace(start_ns=now, end_ns=(now := now + each.end_ns)))
    return found


def test_steps_may_hold_pickles_of_changing_size():
    calls = [each for size in range(9) for each in (call(), call("broadcast", 50 + size))]
    assert find_steps([record(calls)], 2, 100) == [(4, 2, range(2, 9))]


@pytest.mark.parametrize(("ms", "has_steps"), [(500, True), (5000, False)])
def test_a_phase_of_quick_calls_does_not_hide_a_long_one(ms, has_steps):
    calls = [*[call()] * 50, call("alltoall", 2**30, ms)]
    assert bool(find_steps([record(calls)], 2, 100)) == has_steps


@pytest.mark.parametrize(
    ("types", "met"),
    [
        ([(8, 0), (8, 0)], True),
        ([(8, 0), (1, 0)], False),
        ([(80, DERIVED), (80, DERIVED)], None),
        ([(80, DERIVED), (40, DERIVED)], False),
        ([(8, DERIVED), (8, 0)], False),
    ],
)
def test_types_are_compared_across_ranks_and_derived_ones_never_proven_alike(types, met):
    records = [
        record([call("broadcast", 80, type_bytes=size, unusual=flags)], rank)
        for rank, (size, flags) in enumerate(types)
    ]
    assert assumptions_of(records, is_only_job=True)["assume_matching_types"]["met"] is met


@pytest.mark.parametrize(
    ("made", "facts", "fired"),
    [
        (call(), {}, True),
        (call(size=65), {}, False),
        (call("iallreduce"), {}, False),
        (call(size=65), {"is_cut": True}, None),
        (call(unusual=Unusual.OWN_OP), {}, None),
        (call(), {"lacking": "OMPI_MCA_coll_tuned_use_dynamic_rules"}, None),
    ],
)
def test_rules_are_credited_only_with_plain_calls_in_their_range(made, facts, fired):
    firing = from_trace([record([made], rank, **facts) for rank in (0, 1)], [RULE])
    assert (firing.fired, dict(firing.hits)) == (fired, {RULE: 2} if fired else {})
