"""Our profiler's record and NCCL Inspector's. tests/libraries has the former inside NCCL."""

import json

import pytest

from autotune.core.errors import InputError
from autotune.profile.document import load_profile
from autotune.whatif.explanation import explain
from autotune.workloads.reading import read_workload
from autotune.workloads.tracing.capture import Capture
from tests.support.cli import ROOT, invoke
from tests.support.landscapes import write_landscape
from tests.support.workload_files import (
    counts,
    inspector_line,
    kineto_trace,
    mpi4py_record,
    profiler_record,
    saved,
)

GATHER = "AllGather", 1024, "ncclInt8", "RING", "LL", 2


def test_the_first_format_opens():
    workload = read_workload([ROOT / "tests/formats/nccl-trace-1.jsonl"])
    assert [trace.rank for trace in workload.traces] == [0, 1, 2, 3]
    assert {call[:5]: usage.count for call, usage in workload.calls.items()} == {
        ("allreduce", 4, 4096, 1, "float32"): 2,
        ("allgather", 2, 2**20, 1, None): 2,
    }
    assert {each[4:6] for each in workload.ran} == {("ring", "ll")}


def test_its_groups_have_the_ranks_that_call_on_them():
    groups = explain(read_workload([ROOT / "tests/formats/nccl-trace-1.jsonl"])).groups
    assert {group.members for group in groups} == {(0, 1), (0, 1, 2, 3)}


def test_the_launchers_job_size_is_kept_where_no_group_has_it(tmp_path):
    record = profiler_record(GATHER).replace('"rank": -1, "world": -1', '"rank": 9, "world": 32')
    job = explain(read_workload([saved(tmp_path, record)]))
    assert (job.world_size, job.groups[0].ranks, job.groups[0].members) == (32, 4, None)


def test_a_later_format_is_refused(tmp_path):
    with pytest.raises(InputError, match="format 2, and this release reads 1"):
        counts(saved(tmp_path, profiler_record(GATHER).replace('trace": 1', 'trace": 2')))


def test_every_type_has_its_size_and_a_send_has_no_choice(tmp_path):
    types = "Unknown", "ncclFloat8e4m3", "ncclBfloat16", "ncclUint64"
    path = saved(tmp_path, profiler_record(*(("Send", 3, name, "", "", 0) for name in types)))
    assert counts(path)[("sendrecv", 4, 24)] == 1 and not read_workload([path]).ran
    found = {call.dtype: call.bytes for call in read_workload([path]).calls}
    assert found == {"uint8": 3, "float8_e4m3fn": 3, "bfloat16": 6, "uint64": 24}


def test_a_broadcast_that_is_reported_twice_counts_once(tmp_path):
    called = "Broadcast", 2, "ncclFloat32", "", "", 0
    path = saved(tmp_path, profiler_record(called, ("Broadcast", 8, "ncclInt8", "RING", "LL", 1)))
    assert counts(path) == {("broadcast", 4, 8): 1} and read_workload([path]).ran.total() == 1


def test_beside_torchs_trace_it_gives_only_the_choices(tmp_path):
    other = "AllGather", 1024, "ncclInt8", "PAT", "SIMPLE", 1
    start_up = "Broadcast", 8, "ncclInt8", "RING", "LL", 1
    saved(tmp_path, profiler_record(start_up, *9 * [GATHER], other, nodes=2), "nccl.jsonl")
    saved(tmp_path, kineto_trace(), "rank0.json")
    assert counts(tmp_path) == {("allgather", 4, 4096): 3}
    shown = " ".join(invoke("workload", tmp_path, "--html", tmp_path / "a.html").stdout.split())
    assert "allgather 4 2 4 KiB pat simple 1 10.0% allgather 4 2 4 KiB ring ll 2 90.0%" in shown
    assert "broadcast" not in shown and "Left out" not in shown
    assert "simple" in (tmp_path / "a.html").read_text()


@pytest.mark.parametrize(("steps", "source", "count"), [(5, "torch", 3), (0, "nccl-profiler", 7)])
def test_a_torch_job_without_steps_is_nccls_to_describe(tmp_path, steps, source, count):
    with Capture(["true"], {}, tmp_path) as capture:
        saved(tmp_path / ".tracer", profiler_record(*7 * [GATHER]), "nccl.a.1.0.jsonl")
        saved(tmp_path / ".tracer", kineto_trace(), "rank0.json")
        saved(tmp_path / ".tracer", json.dumps({"steps": steps, "world": 4}), "rank0.summary")
        assert capture.collect().source == source
    assert counts(tmp_path) == {("allgather", 4, 4096): count} and read_workload([tmp_path]).ran
    assert (tmp_path / ".start" / "rank0.json").exists() == (not steps)


@pytest.mark.parametrize("mpi_calls", [3, 300])
def test_mpi_beside_nccl_is_kept_apart_unless_it_only_finds_the_peers(tmp_path, mpi_calls):
    with Capture(["true"], {}, tmp_path, steps=1000, skip=0) as capture:
        saved(tmp_path / ".tracer", profiler_record(GATHER), "nccl.a.1.0.jsonl")
        saved(tmp_path / ".tracer", mpi4py_record(mpi_calls), "a.1.mpi")
        notes = capture.collect().notes
    assert counts(tmp_path) == {("allgather", 4, 4096): 1}
    assert (tmp_path / ".mpi").exists() == (".mpi" in " ".join(notes)) == (mpi_calls == 300)
    if mpi_calls == 300:
        assert counts(tmp_path / ".mpi") == {("allreduce", 2, 8): 300}


def test_a_job_is_complete_once_its_calls_have_repeated(tmp_path):
    step = [GATHER, ("AllReduce", 8, "ncclFloat32", "TREE", "LL", 1)]
    with Capture(["true"], {}, tmp_path, steps=8, stops=True) as capture:
        saved(tmp_path / ".tracer", profiler_record() + "[torn]\n", "nccl.a.2.0.jsonl")
        assert not capture.is_complete()
        saved(tmp_path / ".tracer", profiler_record(), "nccl.a.2.0.jsonl")  # It never calls.
        for repeats in (9, 10):
            record = profiler_record(*repeats * step) + '[0,"AllGa\0\0'
            saved(tmp_path / ".tracer", record, "nccl.a.1.0.jsonl")
            assert capture.is_complete() == (repeats == 10)


def test_tune_takes_the_recorded_calls(tmp_path):
    landscape = write_landscape(tmp_path / "l.csv", {"rabenseifner": 0.5}, ranks=(4,))
    call = "AllReduce", 2**14, "ncclFloat32", "RING", "LL", 2
    path, out = saved(tmp_path, profiler_record(call, nodes=1)), tmp_path / "run"
    done = invoke("tune", "--replay", landscape, "--no-report", "--out", out, "--workload", path)
    assert done.returncode == 0, done.stderr
    assert load_profile(out / "profile.json").lookup("allreduce", 2**16, ranks=4, nodes=1)


def test_inspectors_ranks_join_and_their_times_are_averaged(tmp_path):
    for pid in range(4):  # Two pairs, so two processes are rank 0.
        pair = {"rank": pid % 2, "ranks": 2, "nodes": 2, "group": f"0x{pid // 2}", "pid": pid}
        lines = [
            inspector_line("ReduceScatter", n, 2**14, us=10 * pid + 10, **pair) for n in (0, 1)
        ]
        lines += [inspector_line("Send", 1, 2**13, **pair), lines[1]]  # That one is dumped twice.
        saved(tmp_path, "".join(lines), f"a-pid{pid}.log")
    workload = read_workload([tmp_path])
    assert {call[:4]: usage for call, usage in workload.calls.items()} == {
        ("reduce_scatter", 2, 2**15, 2): (2, 50),
        ("sendrecv", 2, 2**13, 2): (1, 50),
    }
    assert (len(workload.traces), workload.notes) == (4, ())


def test_inspectors_process_of_two_gpus_is_two_ranks_and_gaps_are_noted(tmp_path):
    lines = [inspector_line("AllReduce", 0, 2**13, rank=rank) for rank in (0, 1)]
    lines += [inspector_line("AllGather", 5, 2**13, ranks=2, group=name) for name in "bc"]
    workload = read_workload([path := saved(tmp_path, "".join(lines))])
    assert counts(path) == {("allreduce", 4, 2**13): 1, ("allgather", 2, 2**14): 1}
    assert len(workload.traces) == 2 and "lower bounds" in workload.notes[0]


def test_inspectors_lines_read_the_same_after_jq(tmp_path):
    values = [json.loads(inspector_line("AllReduce", number, 8)) for number in range(3)]
    for text in (json.dumps(values), "\n".join(json.dumps(value, indent=2) for value in values)):
        assert counts(saved(tmp_path, text)) == {("allreduce", 4, 8): 3}
