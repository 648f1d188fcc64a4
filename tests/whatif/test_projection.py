from dataclasses import replace

import pytest
from pytest import approx

from autotune.core.cell import Cell
from autotune.core.config import Config
from autotune.core.gain import Gain
from autotune.evidence.cell_results import CellResult, Outcome
from autotune.profile.model import Profile, Rule
from autotune.whatif.projection import project
from autotune.whatif.speedups import Speedups
from autotune.workloads.model import Call
from autotune.workloads.reading import read_workload
from tests.support.kineto import Trace, blocking_pair, overlapped

SHAPE = {"collective": "allreduce", "nodes": 1, "ranks": 2}


def gain(speedup):
    return Gain(speedup=speedup, low=(1 + speedup) / 2, high=2 * speedup, launches=3)


def ruled(confirmed, **changes):
    rule = Rule(**SHAPE, min_bytes=0, max_bytes=2**30, config=Config(), gain=confirmed)
    return Speedups(Profile(backend="nccl", rules=(replace(rule, **changes),)))


def step_us(folder, traces, speedup):
    workload = read_workload([trace.save(folder) for trace in traces])
    return project(workload, ruled(gain(speedup))).projected_step_us


@pytest.mark.parametrize(("speedup", "expected"), [(1.25, 900), (2.5, 700), (100, 700)])
def test_a_gain_stops_where_compute_hides_the_rest(tmp_path, speedup, expected):
    assert step_us(tmp_path, [overlapped()], speedup) == approx(expected)


def test_waiting_is_not_scaled(tmp_path):
    projection = project(read_workload(blocking_pair(tmp_path)), ruled(gain(2)))
    assert projection.projected_step_us == approx(800)
    assert projection.projected_range_us == approx((700, 600 + 400 / 1.5))
    assert projection.covered_share == 1


def test_a_gain_on_the_late_rank_shortens_the_others_wait(tmp_path):
    early = Trace(0, "mpi").step(0, 1000).blocking(100, 1000, ranks=3)
    late = Trace(1, "mpi").step(0, 1000).blocking(0, 800, group="1").blocking(900, 1000, ranks=3)
    assert step_us(tmp_path, [early, late], 2) == approx(600)


def test_groups_issued_in_opposite_orders_do_not_deadlock(tmp_path):
    traces = [
        Trace(rank).collective(0, 0, 100, group=a).collective(1, 1, 100, stream=21, group=b)
        for rank, (a, b) in enumerate(["xy", "yx"])
    ]
    assert step_us(tmp_path, traces, 2) == approx(50.5)


def test_a_full_launch_queue_does_not_hold_back_a_gain(tmp_path):
    trace = Trace().collective(0, 0, 100_000, stream=7)
    for n in range(1200):
        issued, took = (1 + n, 1) if n < 600 else (100_000 + 100 * (n - 600), 99)
        trace.kernel(issued, 100_000 + 100 * n, 100_100 + 100 * n, took=took)
    trace.events[-1200]["ts"], trace.events[-1200]["dur"] = 601, 99_498
    assert step_us(tmp_path, [trace], 100) == approx(121_000)


def test_a_worker_threads_collective_gains_only_while_it_is_awaited(tmp_path):
    trace = Trace(backend="gloo").step(0, 1000).event("cpu_op", "aten::mm", 0, 600)
    trace.event("cpu_op", "c10d::allreduce_", 400, 401).event("cpu_op", "aten::add", 910, 1000)
    trace.event("user_annotation", "gloo:all_reduce", 400, 900, tid=101)
    workload = read_workload([trace.save(tmp_path)])
    assert project(workload, bandwidth=100).projected_step_us == approx(700)


def test_bandwidth_and_latency_scale_their_own_parts(tmp_path):
    trace = Trace(backend="mpi").step(0, 1000).blocking(100, 150, 8).blocking(550, 1000)
    workload = read_workload([trace.save(tmp_path)])
    assert project(workload, bandwidth=2).projected_step_us == approx(800)
    assert project(workload, bandwidth=0.5).projected_step_us == approx(1400)
    assert project(workload, latency=3).projected_step_us == approx(1200)


def test_delay_with_no_cause_is_kept_and_reported(tmp_path):
    trace = Trace().kernel(0, 0, 100).kernel(1, 350, 400)
    projection = project(read_workload([trace.save(tmp_path)]))
    assert (projection.replayed_step_us, projection.unexplained_us) == (400, 200)


@pytest.mark.parametrize(
    "speedups",
    [
        ruled(None),
        ruled(replace(gain(2), low=0.9)),
        ruled(replace(gain(2), launches=1)),
        ruled(gain(2), ranks=4),
        ruled(gain(2), nodes=2),
        ruled(gain(2), max_bytes=1024),
    ],
)
def test_only_confirmed_gains_of_the_same_call_count(tmp_path, speedups):
    projection = project(read_workload(blocking_pair(tmp_path), nodes=1), speedups)
    assert (projection.speedup, projection.covered_share) == (1, 0)


def test_a_run_gives_the_gains_of_launch_settings():
    profile = Profile(backend="openmpi", env={"UCX_MAX_RNDV_RAILS": "4"})
    measured = {10: ("slower", 0.9), 20: ("unaffected", 1.1), 30: ("faster", 2), 40: ("faster", 3)}
    cells = tuple(
        CellResult(cell=Cell(**SHAPE, bytes=size), outcome=Outcome(outcome), gain=gain(speedup))
        for size, (outcome, speedup) in measured.items()
    )
    effects = [Speedups(profile, cells).effect(Call("allreduce", 2, n)) for n in range(10, 50, 5)]
    speedups = [effect.gain and effect.gain.speedup for effect in effects]
    assert speedups == [0.9, 0.9, None, None, 2, 2, 3, None]
    assert [effect.is_covered for effect in effects] == [True] * 7 + [False]
    assert "UCX_MAX_RNDV_RAILS) are left out" in Speedups(profile).notes[0]


def test_real_traces_simulate_to_their_own_step_time(public_data):
    for path in [*(public_data / "kineto").iterdir(), public_data.parent / "recorded/fsdp-4ranks"]:
        projection = project(read_workload([path]), bandwidth=0.1)
        # The graph alone, without the delays that it does not explain.
        scheduled_us = projection.replayed_step_us - projection.unexplained_us
        assert scheduled_us == approx(projection.traced_step_us, rel=0.02), path
        assert projection.projected_step_us > projection.replayed_step_us, path


@pytest.mark.parametrize(("backend", "is_noted"), [("nccl", False), ("openmpi", True)])
def test_a_profile_for_another_library_than_the_jobs_is_noted(tmp_path, backend, is_noted):
    workload = read_workload([overlapped().save(tmp_path)])
    notes = project(workload, Speedups(Profile(backend=backend))).notes
    assert any("The job uses NCCL" in note for note in notes) == is_noted


@pytest.mark.parametrize(("reduction", "speedup"), [("sum", 3), ("avg", 2), (None, 2)])
def test_a_call_gets_the_gain_of_its_own_reduction_or_the_lesser(reduction, speedup):
    sums = Rule(**SHAPE, min_bytes=0, max_bytes=99, config=Config(), gain=gain(3), only_sums=True)
    averages = replace(sums, collective="allreduce_avg", gain=gain(2), only_sums=False)
    call = Call("allreduce", 2, 8, 1, reduction=reduction)

    def found(*rules):
        return Speedups(Profile(backend="nccl", rules=rules)).effect(call).gain

    assert found(sums, averages) == gain(speedup)
    assert found(sums) == (gain(3) if reduction == "sum" else None)
    assert found(replace(sums, only_sums=False)) == gain(3)


@pytest.mark.parametrize("is_host_bound", [False, True])
def test_no_gain_is_inconclusive_where_the_profiled_host_sets_the_pace(tmp_path, is_host_bound):
    start = 900 if is_host_bound else 1
    trace = Trace().collective(0, 0, 500).kernel(start, start, 1000)
    notes = project(read_workload([trace.save(tmp_path)]), bandwidth=2).notes
    assert any("inconclusive" in note for note in notes) == is_host_bound


@pytest.mark.parametrize(("backend", "is_doubted"), [("nccl", True), ("openmpi", False)])
def test_a_gpu_librarys_profile_is_doubted_for_a_job_on_the_host(tmp_path, backend, is_doubted):
    workload = read_workload([Trace(0, "mpi").step(0, 10).blocking(2, 8).save(tmp_path)])
    notes = project(workload, Speedups(Profile(backend=backend, rules=()))).notes
    assert any("would not reach it" in note for note in notes) == is_doubted
