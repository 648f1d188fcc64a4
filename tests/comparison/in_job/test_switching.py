"""Ranks switch at the same call or not at all. `SwitchedJob.run` compares every choice."""

import functools
import threading

import pytest

from autotune.comparison.in_job.records import is_finished
from autotune.workloads.tracer.switching import UndecidedError
from tests.support.switched_job import SwitchedJob


@pytest.fixture
def job_of(tmp_path, monkeypatch):
    return functools.partial(SwitchedJob, tmp_path, monkeypatch)


def plain_step(rank, step):
    rank.step(0.9 if rank.call() else 1.0)


@pytest.mark.parametrize("abi", [3, 6])
def test_a_steady_job_starts_and_ends_under_the_default(job_of, abi):
    job = job_of(abi=abi)
    result = job.run(plain_step)

    ruled = [choice.changed for choice in job.members[0].choices[1]]
    assert any(ruled) and not any(ruled[:12] + ruled[150:])
    assert (result.verdict, result.notes()) == ("faster", [])
    assert [row[0] for row in result.rows()][1:] == ["default again", "profile", "fewer channels"]
    assert result.changes[1].speedup == pytest.approx(1 / 0.9)
    assert {choice.channels for choice in job.members[0].choices[1]} == {0, 2, 4}
    assert is_finished(job.folder)


def test_only_variants_that_change_and_keep_a_tenth_of_the_time_are_arms(job_of):
    def one_step(rank, step):
        for collective in ["allreduce", "allgather"] * 5 + ["broadcast"]:
            rank.call(collective)
        rank.step()

    rows = job_of(world=1, steps=200).run(one_step).rows()
    assert [row[0] for row in rows[3:]] == [
        "without allgather",
        "without allreduce",
        "fewer channels",
    ]


def test_a_job_that_turns_unsteady_later_keeps_its_ranks_together(job_of):
    def one_step(rank, step):
        is_ruled = rank.call("allgather") | rank.call("allreduce", 8192)
        if step > 20:
            rank.call(group=2)  # It is made late.
        if step % 40 == 39:  # An evaluation, which makes the first half of a step's calls.
            for _ in range(7):
                rank.call("allgather")
            rank.cuda.now_s += 100
        if step < 20 or step % 37 != rank.number:  # Each rank skips other steps.
            rank.step(0.9 if is_ruled else 1.0)

    job = job_of(steps=300)
    result = job.run(one_step)

    assert job.switched_groups() == {1}
    assert result.changes[1].speedup == pytest.approx(1 / 0.9)
    assert "% of the calls that have a rule were switched" in result.notes()[0]


def test_a_rank_whose_hook_dies_goes_on_switching_with_the_others(job_of):
    def one_step(rank, step):
        if (rank.number, step) == (1, 40):
            rank.participant = None
        plain_step(rank, step)

    job = job_of()
    result = job.run(one_step)

    assert any(choice.changed for choice in job.members[1].choices[1][40:])
    assert result.verdict == "inconclusive" and "steps could be used" in result.problem


def test_calls_that_change_for_good_get_the_default(job_of):
    job = job_of()
    result = job.run(lambda rank, step: (rank.call(size=8 + (step > 20)), rank.step()), steps=300)

    assert not any(choice.changed for choice in job.members[0].choices[1][21:])
    assert result.verdict == "inconclusive" and is_finished(job.folder)


def test_sizes_that_follow_the_batch_and_logging_every_ten_steps_are_no_obstacle(job_of):
    def one_step(rank, step):
        is_ruled = rank.call("allgather", 1000 + step) | rank.call()
        if step % 10 == 0:
            rank.call(size=4)
        rank.step(0.9 if is_ruled else 1.0, replays=step)

    result = job_of().run(one_step)
    assert result.verdict == "faster" and "replays CUDA graphs" in result.notes()[0]


def bursts(rank, step):
    for _ in range(step % 3):
        rank.call(group=2)
    plain_step(rank, step)


@pytest.mark.parametrize("abi", [4, 6])
def test_a_background_communicator_is_left_out(job_of, abi):
    job = job_of(abi=abi)
    result = job.run(bursts)

    assert job.switched_groups() == {1} and result.verdict == "faster"
    assert "background thread" in result.notes()[0]


def simulates(rank, step):
    if rank.number:
        rank.call(is_simulated=True)
    plain_step(rank, step)


def steps_early(rank, step):
    rank.step() if rank.number else rank.call()
    rank.call() if rank.number else rank.step()


def skips_often(rank, step):
    rank.call()
    if step % 4:
        rank.step()


def counts_twice(rank, step):
    plain_step(rank, step)
    if rank.number and step < 6:
        rank.step()


def steps_between_twins(rank, step):
    """The two communicators have one shape and the same calls, and each is ahead on one rank."""
    if step == 0:
        rank.call(group=1), rank.call(group=2)
    rank.call(group=1 + rank.number)
    rank.step()
    rank.call(group=2 - rank.number)


def replays_a_graph(rank, step):
    if step < 3:
        rank.call()
    rank.step()


@pytest.mark.parametrize("abi", [4, 6])
@pytest.mark.parametrize(
    ("one_step", "why"),
    [
        (simulates, "had made different calls"),
        (steps_early, "had made different calls"),
        (counts_twice, "had made different calls"),
        (steps_between_twins, "had made different calls"),
        (skips_often, "skipped steps"),
        (replays_a_graph, "CUDA graph"),
        (lambda rank, step: (rank.call(size=2**30), rank.step()), "no rule applies"),
        (lambda rank, step: (rank.number or rank.call(), rank.step()), "not loaded the plugin"),
    ],
)
def test_an_unsafe_job_is_left_unswitched(job_of, abi, one_step, why):
    job = job_of(abi=abi)
    result = job.run(one_step, steps=85)

    assert (result.verdict, job.switched_groups()) == ("not switched", set())
    assert why in result.headline() and is_finished(job.folder)


def test_a_communicator_that_reaches_outside_the_job_is_left_unswitched(job_of):
    job = job_of(ranks=3)
    assert "not ranks of this torch job" in job.run(plain_step, steps=20).problem
    assert not job.switched_groups()


def test_nobody_waits_for_a_rank_without_the_hook(job_of):
    job = job_of(patience_s=3600)
    assert "1 of 2 ranks reported no step" in job.run(plain_step, without_hook=[1]).problem
    assert not job.switched_groups()


def test_a_rank_that_votes_too_late_obeys_the_refusal(job_of):
    job = job_of(patience_s=0)
    has_given_up = threading.Event()

    def one_step(rank, step):
        if rank.number:
            has_given_up.wait()
        plain_step(rank, step)
        if step == 11:
            has_given_up.set()

    assert "did not all end step 12" in job.run(one_step).problem
    assert not job.switched_groups()


def test_a_rank_that_cannot_learn_the_decision_fails(job_of):
    job = job_of(world=1)
    job.store.compare_set = lambda *_: 1 / 0
    with pytest.raises(UndecidedError):
        job.run(plain_step)


def test_a_restarted_rank_stays_out_and_the_failure_voids_a_gain(job_of):
    job = job_of(world=1, steps=400)
    assert job.run(plain_step, steps=300).verdict == "faster"
    with pytest.raises(RuntimeError, match="first start"):
        job.members[0].join()

    assert is_finished(job.folder) and job.result().best is None
    assert job.result().headline().startswith("Inconclusive: the job failed")
