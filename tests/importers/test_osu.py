import pytest

from autotune.core.measurement import Status
from tests.support.logs import TIMES, nccl_log, osu_log, times_of


@pytest.mark.parametrize(
    ("title", "collective", "blocks"),
    [
        ("Allreduce", "allreduce", 1),
        ("Broadcast", "broadcast", 1),
        ("Reduce_scatter", "reduce_scatter", 1),
        ("Allgather", "allgather", 8),
        ("All-to-All Personalized Exchange", "alltoall", 8),
        ("Gather", "gather", 8),
        ("Scatter", "scatter", 8),
    ],
)
def test_sizes_become_whole_buffers(read, title, collective, blocks):
    (run,) = read(osu_log(title), ranks=8, nodes=2)
    assert run.collective == collective
    assert times_of(run) == {size * blocks: time_us for size, time_us in TIMES.items()}


def test_ranks_are_asked_for_and_one_node_is_not_assumed_silently(read):
    assert "--ranks" in str(read(osu_log())[0])
    assert "--nodes" in read(osu_log(), ranks=8)[0].notes[0]
    assert "2 ranks cannot run on 4 nodes" in str(read(osu_log(), ranks=2, nodes=4)[0])


@pytest.mark.parametrize("title", ["Non-blocking Allreduce", "Allgatherv", "Barrier", ""])
def test_other_tests_are_refused_by_name(read, title):
    assert f"{title} Latency Test".strip() in str(read(osu_log(title), ranks=2)[0])


def test_labelled_lines_failed_validation_and_a_crash(read):
    text = osu_log(wrong=[65536]) + osu_log("Reduce") + "srun: error: n2: task 1: Killed\n"
    first, second = read("".join(f"0: {line}\n" for line in text.splitlines()), ranks=2)
    assert [m.status for m in first.measurements] == [Status.OK] * 3 + [Status.WRONG]
    assert (times_of(first), first.failure) == (TIMES, "")
    assert (times_of(second), second.failure) == (TIMES, "srun: error: n2: task 1: Killed")


def test_one_jobs_output_may_hold_both_benchmarks(read):
    runs = read(osu_log() + nccl_log(), ranks=4)
    assert [(run.library, times_of(run)) for run in runs] == [
        ("nccl-2.28.7", TIMES),
        ("mpi", TIMES),
    ]


def test_a_paste_may_have_lost_its_hashes(read):
    (run,) = read(osu_log().replace("# ", ""), ranks=4, nodes=2)
    assert (run.collective, times_of(run)) == ("allreduce", TIMES)
