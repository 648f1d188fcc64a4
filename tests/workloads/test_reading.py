import pytest

from autotune.core.errors import InputError
from autotune.workloads.reading import read_workload
from tests.support.workload_files import coll_line, counts, kineto_trace, saved

GATHER = ("allgather", 4, 4096)


def test_four_ranks_count_as_one(tmp_path):
    for rank in range(4):
        saved(tmp_path, kineto_trace(rank), f"{3 - rank}.json")
    workload = read_workload([tmp_path])
    assert list(workload.calls.values()) == [(3, 60)]
    assert [trace.rank for trace in workload.traces] == [0, 1, 2, 3]


def test_one_ranks_recordings_of_different_steps_add_up(tmp_path):
    saved(tmp_path, kineto_trace(start_us=100), "early")
    saved(tmp_path, kineto_trace(start_us=900), "late")
    assert counts(tmp_path) == {GATHER: 6}
    assert any("are added" in note for note in read_workload([tmp_path]).notes)


def test_traces_and_logs_are_not_mixed(tmp_path):
    saved(tmp_path, kineto_trace(), "trace")
    saved(tmp_path, 5 * coll_line("AllGather", 256, 4) + coll_line("AllReduce", 1, 4), "log")
    saved(tmp_path, "Notes on this job.", "README")
    assert counts(tmp_path) == {GATHER: 3}
    notes = " ".join(read_workload([tmp_path]).notes)
    assert "Left out 1 NCCL log" in notes
    assert "README" in notes


def test_a_log_stands_in_for_a_trace_without_sizes(tmp_path):
    saved(tmp_path, kineto_trace().replace("msg nelems", "").replace("Collective name", "x"))
    saved(tmp_path, 5 * coll_line("AllGather", 256, 4), "log")
    assert counts(tmp_path) == {GATHER: 5}


@pytest.mark.parametrize(
    ("answers", "nodes"),
    [
        ({}, [None, None, 1]),
        ({"nodes": 1}, [1, 1, 1]),
        ({"nodes": 2}, [2, None, 1]),
        ({"nodes": 16}, [16, 4, 1]),
        ({"ranks_per_node": 2}, [8, 2, 1]),
    ],
)
def test_the_jobs_node_count_does_not_place_a_subgroup(tmp_path, answers, nodes):
    rows = "".join(f"allreduce,{ranks},8,1\n" for ranks in (16, 4, 1))
    workload = read_workload([saved(tmp_path, f"collective,ranks,bytes,count\n{rows}")], **answers)
    assert [call.nodes for call in workload.calls] == nodes
    assert any("--ranks-per-node" in note for note in workload.notes) == (None in nodes)


def test_bad_paths_and_answers_are_refused(tmp_path):
    with pytest.raises(InputError, match="holds no workload"):
        counts(tmp_path)
    with pytest.raises(InputError, match="no such file"):
        counts(tmp_path / "absent")
    with pytest.raises(InputError, match="4 ranks cannot span 8 nodes"):
        counts(saved(tmp_path, kineto_trace()), nodes=8)
    with pytest.raises(InputError, match="--ranks is 0"):
        counts(tmp_path, ranks=0)
