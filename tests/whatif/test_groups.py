"""Each kind of parallelism is shown apart, and calls of uneven size count once."""

import json

import pytest
from pytest import approx

from autotune.whatif.explanation import explain
from autotune.whatif.groups import role_of
from autotune.workloads.reading import read_workload
from tests.support.cli import invoke
from tests.support.kineto import Trace, described
from tests.support.workload_files import coll_line, init_lines, saved


def grid(folder, names):
    """Eight ranks as 2 x 2 x 2. The first two groups make the very same call."""
    for rank in range(8):
        trace, at = Trace(rank, "mpi").step(0, 1000), 0
        for stride, name, call, count in zip(
            (1, 2, 4),
            names,
            ("allreduce", "allreduce", "recv" if rank & 4 else "send"),
            (6, 3, 1),
            strict=True,
        ):
            members = [rank & ~stride, rank | stride]
            args = described(4096, call, group=f"{stride}-{members[0]}")
            args |= {"Process Group Description": name, "Process Group Ranks": str(members)}
            for _ in range(count):
                trace.event("cpu_op", "record_param_comms", at, at := at + 10, args=args)
        trace.save(folder)
    return folder


@pytest.mark.parametrize(
    ("names", "roles", "labels"),
    [
        (
            ["mesh_tp", "mesh_dp_shard", "mesh_pp"],
            ["tensor", "data", "pipeline"],
            ["tensor-parallel (mesh_tp)", "data-parallel", "pipeline-parallel"],
        ),
        (["undefined"] * 3, [None] * 3, ["ranks 0, 1", "ranks 0, 2", "ranks 0, 4"]),
    ],
)
def test_groups_are_shown_apart_everywhere(tmp_path, names, roles, labels):
    groups = json.loads(invoke("workload", grid(tmp_path, names), "--json").stdout)["groups"]
    assert [(g["role"], g["members"]) for g in groups] == [
        *zip(roles, [[0, 1], [0, 2], [0, 4]], strict=True)
    ]
    assert [[c["count"] for c in g["collectives"]] for g in groups] == [[6], [3], [1]]
    assert [g["share"] for g in groups] == approx([0.6, 0.3, 0.1])
    said = invoke("workload", tmp_path, "--html", tmp_path / "job.html").stdout
    for text in (" ".join(said.split()), (tmp_path / "job.html").read_text()):
        assert all(label in text for label in labels)


@pytest.mark.parametrize(
    ("name", "role"),
    [
        ("TENSOR_MODEL_PARALLEL_GROUP", "tensor"),
        ("DATA_PARALLEL_GROUP_WITH_CP", "data+context"),
        ("mesh_pipeline", "pipeline"),
        *(
            (name, None)
            for name in ("default_pg", "MODEL_PARALLEL_GROUP", "mesh_dim_0", "data_io")
        ),
    ],
)
def test_a_role_needs_a_name_that_says_it(name, role):
    assert role_of(name) == role


def test_uneven_alltoalls_count_once_and_keep_the_straggler(tmp_path):
    for rank in range(3):
        trace = Trace(rank, "mpi").step(0, 200)
        for n in range(2):
            start = 100 * n + (70 if rank == 1 else 10)
            trace.blocking(
                start, 100 * n + 100, 1024 * (1 + rank + 3 * n), name="all_to_allv", ranks=3
            )
        trace.save(tmp_path)
    job = explain(read_workload([tmp_path]))
    assert [(call.bytes, call.count) for call in job.calls] == [(2048, 1), (5120, 1)]
    assert job.collectives[0].time_us == approx((180 + 60 + 180) / 3)
    assert (job.straggler.rank, job.groups[0].collectives[0].count) == (1, 2)


def test_an_alltoall_made_of_uneven_sends_counts_once(tmp_path):
    log = "".join(
        init_lines(rank, 2, pid=rank) + coll_line("Send", 10 + rank, 2, pid=rank)
        for rank in (0, 1)
    )
    assert sum(u.count for u in read_workload([saved(tmp_path, log)]).calls.values()) == 1


def test_gloo_calls_get_their_threads_group_though_one_overtakes_another(tmp_path):
    def group(name, members):
        return {
            "Process Group Name": name,
            "Process Group Description": name,
            "Process Group Ranks": members,
        }

    def shapes(*dims):
        return {"Input type": ["float"], "Input Dims": list(dims)}

    threads = {"101": group("mesh_dp", [0, 2, 4]), "102": group("mesh_tp", [0, 1])}
    trace = Trace(0, "gloo", autotune_threads=threads).step(0, 100)
    trace.event("cpu_op", "c10d::allgather_", 1, 2, args=shapes([], [[8]]))
    trace.event("cpu_op", "c10d::allreduce_", 3, 4, args=shapes([[5]]))
    trace.event("user_annotation", "gloo:all_reduce", 5, 20, 102, shapes([5]))
    trace.event("user_annotation", "gloo:all_gather", 6, 90, 101, shapes([8]))
    groups = explain(read_workload([trace.save(tmp_path)])).groups
    found = [(g.role, c.collective, c.ranks, c.bytes) for g in groups for c in g.collectives]
    assert found == [("data", "allgather", 3, 96), ("tensor", "allreduce", 2, 20)]
