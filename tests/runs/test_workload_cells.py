"""A workload's demands at several scales."""

import pytest

from autotune.core.errors import InputError
from autotune.core.spec import Spec
from autotune.launchers.cluster import Cluster
from autotune.runs.workload_cells import MOST_CELLS, workload_demands
from tests.support.kineto import Trace

MIB = 2**20
TENSOR_AND_DATA_PARALLEL = ("allreduce,8,1,4096,1", "allreduce,4,4,8192,1")


@pytest.fixture
def listing(tmp_path):
    def write(*rows):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.csv"
        path.write_text("\n".join(["collective,ranks,nodes,bytes,count", *rows]))
        return path

    return write


def demands(*paths, per_node=None, **scales):
    found, _ = workload_demands(Spec(workload=paths, **scales), Cluster(ranks_per_node=per_node))
    return {(d.collective, d.ranks, d.nodes, d.bytes): d.weight for d in found}


@pytest.mark.parametrize(
    ("collective", "recorded", "at_24_ranks"),
    [
        ("allreduce", MIB, MIB),
        ("allgather", MIB, 24 * 4 * 10923),
        ("alltoall", 16 * 8, 24 * 8),
        ("gather", 16 * MIB, 24 * MIB),
    ],
)
def test_sizes_follow_the_job(listing, collective, recorded, at_24_ranks):
    assert demands(listing(f"{collective},16,2,{recorded},1"), nodes="2,3") == {
        (collective, 16, 2, recorded): 0.5,
        (collective, 24, 3, at_24_ranks): 0.5,
    }


def test_groups_across_the_job_grow_and_groups_in_a_node_stay(listing):
    found = demands(listing(*TENSOR_AND_DATA_PARALLEL), nodes="1,6")
    assert [key[1:] for key in found] == [(8, 1, 4096), (6, 6, 8192)]
    # Alone on one node, and about half of the time on six.
    assert list(found.values()) == pytest.approx([0.745, 0.255], abs=0.002)


def test_counts_that_the_groups_do_not_fit_are_left_out_of_a_range_and_refused_in_a_list(listing):
    calls = listing("allreduce,32,4,4,1", "alltoall,16,2,65536,1")
    found, notes = workload_demands(Spec(workload=[calls], nodes="1:7"), Cluster())
    assert sorted(d.nodes for d in found if d.collective == "allreduce") == [2, 4, 6]
    assert "from the job of 32 ranks on 4 nodes" in notes[0] and "Left out 4 scales" in notes[1]
    with pytest.raises(InputError, match="do not fit a job of 24 ranks on 3 nodes"):
        demands(calls, nodes="2,3")


def test_each_scale_follows_the_nearest_recording(listing):
    small, large = listing("allreduce,4,2,100,1"), listing("allreduce,32,16,900,1")
    found = demands(small, large, nodes="3,12")
    assert found == {("allreduce", 6, 3, 100): 0.5, ("allreduce", 24, 12, 900): 0.5}


def test_traces_of_two_sizes_weigh_the_same_at_their_own(tmp_path):
    for ranks, took_us in ((2, 10), (8, 900)):
        trace = Trace(ranks - 1, "mpi").blocking(0, took_us, ranks=ranks)
        trace.document["distributedInfo"]["world_size"] = ranks
        trace.save(tmp_path)
    expected = {("allreduce", 2, 1, MIB): 0.5, ("allreduce", 8, 2, MIB): 0.5}
    assert demands(tmp_path, per_node=4) == expected


def test_one_value_only_fills_in_and_several_size_an_unknown_group(listing):
    calls = listing("allreduce,16,2,64,1", "broadcast,,,64,1")
    assert ("allreduce", 16, 2, 64) in demands(calls, nodes=4, ranks=32)
    assert set(demands(listing("broadcast,,,64,1"), ranks="2:3")) == {
        ("broadcast", 2, None, 64),
        ("broadcast", 3, None, 64),
    }
    with pytest.raises(InputError, match="how many ranks a node holds"):
        demands(listing("broadcast,4,,64,1"), nodes="2:3")
    with pytest.raises(InputError, match="cannot spread 9 ranks"):
        demands(calls, ranks="8,9")


def test_the_limit_holds_for_each_scale(listing):
    calls = listing(*(f"allreduce,4,2,{4 * size},1" for size in range(1, MOST_CELLS + 9)))
    assert len(demands(calls, nodes="2:4")) == 3 * MOST_CELLS
