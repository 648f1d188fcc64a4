import pytest

from autotune.workloads.reading import read_workload
from tests.support.workload_files import counts, execution_trace, saved, tensor

DDP_STEP = [("broadcast", size) for size in (424, 212_480)] + [
    ("allreduce", size) for size in (8_196_000, 9_724_160, 26_255_360, 26_550_272, 31_502_336)
]


def test_the_first_schema_leaves_the_group_size_open(tmp_path):
    gather = [tensor(8), 1, 99, 0, "_allgather_base", [], []], [tensor(32)]
    wait = [1, 0, 0, "wait", [], []], []
    path = saved(tmp_path, execution_trace(gather, wait, flat=True))
    assert counts(path) == {("allgather", None, 128): 1}
    assert "--ranks" in read_workload([path]).notes[0]
    assert counts(path, ranks=4) == {("allgather", 4, 128): 1}


@pytest.mark.parametrize(
    ("name", "inputs", "outputs", "collective"),
    [
        ("all_gather", [8], [8, 8, 8, 8], "allgather"),
        ("_reduce_scatter_base", [32], [8], "reduce_scatter"),
        ("all_to_allv", [32], [32], "alltoall"),
        ("allreduce_coalesced", [16, 16], [16, 16], "allreduce"),
        ("gather", [8], [], "gather"),
        ("scatter", [], [8], "scatter"),
    ],
)
def test_sizes_are_whole_buffers(tmp_path, name, inputs, outputs, collective):
    arguments = [list(map(tensor, inputs)), 1, ["0", ""], 0, name, [], [], 0, 1, 4]
    content = execution_trace((arguments, [list(map(tensor, outputs))]))
    assert counts(saved(tmp_path, content)) == {(collective, 4, 128): 1}


@pytest.mark.parametrize(
    ("name", "rank", "expected"),
    [
        ("1.0.2-allgather", None, {("allgather", 2, 8): 10}),
        ("1.1.0-resnet-2gpu", 1, {(name, 2, size): 3 for name, size in DDP_STEP}),
        ("1.1.1-resnet-1gpu", 0, {(name, 1, size): 3 for name, size in DDP_STEP}),
    ],
)
def test_public_traces(public_data, name, rank, expected):
    workload = read_workload([public_data / f"chakra/pytorch-et-{name}.json.gz"])
    assert {call[:3]: usage.count for call, usage in workload.calls.items()} == expected
    assert workload.traces[0].rank == rank
