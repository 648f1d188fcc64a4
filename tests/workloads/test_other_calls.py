"""Every reader lists the calls that cannot be tuned, beside the rest or alone."""

import pytest

from autotune.core.errors import InputError
from autotune.workloads.call_list import write_list
from autotune.workloads.chakra.writer import write_chakra
from autotune.workloads.reading import read_workload
from autotune.workloads.registry import READERS
from tests.support import workload_files as files
from tests.support.cli import assert_refused, invoke
from tests.support.kineto import Trace
from tests.support.workload_files import saved, tensor


def content(reader, folder, reductions):
    """Two barriers, and so many allreduces."""
    names = ["Barrier"] * 2 + ["AllReduce"] * reductions
    if reader == "kineto":
        trace = Trace(0, "mpi")
        for n, name in enumerate(names):
            trace.blocking(10 * n, 10 * n + 5, name=name.lower())
        return trace.save(folder).read_text()
    if reader == "chakra":
        kinds = {"Barrier": {"comm_type": 9}, "AllReduce": {"comm_type": 0, "comm_size": 8}}
        return files.chakra_trace(*(({"type": 7}, kinds[name]) for name in names))
    if reader == "execution-trace":
        calls = (([[tensor(2)], 1, ["0", ""], 0, name, [], [], 0, 1, 4], []) for name in names)
        return files.execution_trace(*calls)
    if reader == "nccl-log":
        return "".join(files.coll_line(name, 2, 4) for name in names)
    if reader == "nccl-profiler":
        return files.profiler_record(*((name, 2, "ncclFloat32", "", "", 0) for name in names))
    if reader == "inspector":
        return "".join(files.inspector_line(name, n, 8) for n, name in enumerate(names))
    if reader == "flight-recorder":
        return files.flight_dump(*((f"nccl:{name.lower()}", [[2]], [[2]]) for name in names))
    return "collective;count;size\n" + "MPI_Barrier;1;\n" * 2 + "allreduce;1;8\n" * reductions


def others(workload):
    return {name.lower(): usage.count for name, usage in workload.other_calls.items()}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("reductions", [0, 1])
def test_they_are_listed_and_survive_an_export(tmp_path, reader, reductions):
    path = saved(tmp_path, content(reader, tmp_path, reductions))
    workload = read_workload([path])
    assert (others(workload), len(workload.calls)) == ({"barrier": 2}, reductions)
    assert others(read_workload([saved(tmp_path, write_list(workload), "list")])) == {"barrier": 2}
    assert "Calls that cannot be tuned" in invoke("workload", path).stdout


def test_a_barrier_stays_one_in_chakra(tmp_path):
    written, _ = write_chakra(
        read_workload([saved(tmp_path, content("kineto", tmp_path, 1))]), "a"
    )
    assert others(read_workload([saved(tmp_path, written["a.0.et"])])) == {"barrier": 2}


def test_tune_says_that_barriers_leave_it_nothing(tmp_path):
    path = saved(tmp_path, content("list", tmp_path, 0))
    assert_refused(invoke("plan", "--backend=openmpi", "--workload", path), "workload")


@pytest.mark.parametrize("name", ["scan", "MPI_Iallreduce", "alltoallw", "neighbor_alltoallv"])
def test_none_passes_for_a_collective_of_a_like_name(tmp_path, name):
    traced = Trace(0, "mpi").blocking(0, 5, name=name.removeprefix("MPI_")).save(tmp_path)
    for path in (traced, saved(tmp_path, f"collective,count\n{name},1\n")):
        workload = read_workload([path])
        assert not workload.calls and others(workload) == {name.removeprefix("MPI_").lower(): 1}


def test_a_misspelling_is_still_refused(tmp_path):
    with pytest.raises(InputError, match='Did you mean "allreduce"'):
        read_workload([saved(tmp_path, "collective,count,size\nalreduce,1,8\n")])
