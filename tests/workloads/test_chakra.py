import pytest

from autotune.core.errors import InputError
from autotune.workloads.chakra import schema
from autotune.workloads.model import Kind
from autotune.workloads.reading import read_workload
from tests.support.cli import assert_refused, invoke
from tests.support.workload_files import chakra_trace, counts, kineto_trace, saved

GATHER = {"type": 7}, {"comm_type": 2, "comm_size": 1024}


def test_an_allgathers_size_waits_for_the_group_size(tmp_path):
    path = saved(tmp_path, chakra_trace(GATHER, ({"type": 7}, {"is_cpu_op": True})))
    assert counts(path) == {("allgather", None, None): 1}
    assert "--ranks" in read_workload([path]).notes[0]
    assert counts(path, ranks=8) == {("allgather", 8, 8192): 1}
    assert_refused(invoke("export", path, "--format", "chakra", "--out", tmp_path), "--ranks")


def test_the_converters_process_groups_give_sizes(tmp_path):
    groups = b"""['[{"pg_name": "0", "ranks": [], "group_size": 8}, """
    groups += b"""{"pg_name": "1", "ranks": [0, 4]}]']"""
    init = {"type": 1, "name": "## process_group:init ##", "inputs": {"values": groups}}, {}
    calls = [(GATHER[0], GATHER[1] | {"pg_name": name}) for name in "01"]
    path = saved(tmp_path, chakra_trace(init, *calls))
    assert counts(path) == {("allgather", 8, 8192): 1, ("allgather", 2, 2048): 1}


def test_a_trace_exports_with_its_times_and_order(tmp_path):
    sources = [saved(tmp_path, kineto_trace(rank, 100 + rank), f"r{rank}") for rank in range(4)]
    result = invoke("export", *sources, "--format", "chakra", "--out", f"{tmp_path}/sim/")
    assert (result.returncode, result.stdout) == (0, f"{tmp_path}/sim/workload\n")
    again = read_workload([tmp_path / "sim"])
    assert again.calls == read_workload(sources).calls
    assert [trace.source.name for trace in again.traces] == [f"workload.{r}.et" for r in range(4)]
    timeline = [(o.start_us, o.duration_us, o.after) for o in again.traces[1].operations]
    assert timeline == [(1, 20, ()), (51, 20, (0,)), (101, 20, (1,))]


def test_a_graph_keeps_exactly_its_dependencies(tmp_path):
    compute = {"id": 70, "type": 4, "duration_micros": 9}, {}
    reduce = {"id": 5, "type": 7, "data_deps": [70, 404]}, {"comm_type": 0, "comm_size": 8}
    source = saved(tmp_path, chakra_trace(reduce, compute), "in.3.et")
    assert (
        invoke("export", source, "--format", "chakra", "--out", tmp_path / "out").returncode == 0
    )
    operations = read_workload([tmp_path / "out.3.et"]).traces[0].operations
    assert [(each.kind, each.duration_us, each.after) for each in operations] == [
        (Kind.COMMUNICATION, None, (1,)),
        (Kind.COMPUTE, 9, ()),
    ]


def test_a_list_goes_to_chakra_and_back(tmp_path):
    rows = "allgather,2,2,4096,3,10\nsendrecv,2,1,64,2,5\n"
    source = saved(tmp_path, f"collective,ranks,nodes,bytes,count,time_us\n{rows}")
    result = invoke("export", source, "--format", "chakra", "--out", tmp_path / "sim" / "job")
    assert "no order" in result.stderr
    listed = invoke("export", tmp_path / "sim", "--format", "workload").stdout
    assert read_workload([saved(tmp_path, listed, "back")]).calls == read_workload([source]).calls

    exported = tmp_path / "sim" / "job.1.et"
    with exported.open("rb") as file:
        *_, last = schema.frames(file)
    exported.write_bytes(
        exported.read_bytes()[: -len(schema.framed(schema.Node.FromString(last)))]
    )
    with pytest.raises(InputError, match="cut short after 4 of 5 nodes"):
        counts(exported)


def test_export_needs_a_place_and_overwrites_nothing_foreign(tmp_path):
    source, mine = saved(tmp_path, kineto_trace()), saved(tmp_path, "mine", "workload.0.et")
    assert_refused(invoke("export", source, "--format", "chakra"), "--out")
    assert_refused(invoke("export", source, "--format", "chakra", "--out", tmp_path), mine.name)
    assert mine.read_text() == "mine"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("all_reduce-4npus", {("allreduce", 4, 2**20): 1}),
        ("all_gather-4npus", {("allgather", 4, 2**22): 1}),
        ("reduce_scatter-4npus", {("reduce_scatter", 4, 2**20): 1}),
        ("all_to_all-4npus", {("alltoall", 4, 2**20): 1}),
        ("ring-sendrecv-8npus", {("sendrecv", 4, 2**17): 28}),
    ],
)
def test_public_synthetic_traces(public_data, name, expected):
    assert counts(public_data / f"chakra/synthetic-{name}.0.et", ranks=4) == expected


def test_the_public_converted_trace(public_data):
    workload = read_workload([public_data / "chakra/ddp-real.0.et"])
    sizes = [424, 212_480, 8_196_000, 9_724_160, 26_255_360, 26_550_272, 31_502_336]
    assert sorted(call.bytes for call in workload.calls) == sizes
    assert all(usage.count == 1 and usage.time_us for usage in workload.calls.values())
    assert len(workload.traces[0].operations) == 3664
