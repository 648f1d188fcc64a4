import gzip
import io
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autotune.workloads.kineto.reader import read_kineto
from autotune.workloads.model import Call, Kind, Usage, Workload
from autotune.workloads.weights import call_weights
from tests.support.kineto import NCCL, Trace, described, overlapped


def read(trace, ranks=None):
    return read_kineto(Path("t.json"), io.BytesIO(json.dumps(trace.document).encode()), ranks)[0]


def read_file(path):
    with gzip.open(path) as stream:
        return read_kineto(path, stream)[0]


def counts(trace):
    return {call[:3]: usage.count for call, usage in trace.calls.items()}


def test_known_answers(public_data):
    ddp = read_file(public_data / "kineto/ddp-a100-2024-rank0.json.gz")
    sizes = (8_196_000, 9_724_160, 26_255_360, 26_550_272, 31_502_336)
    expected = [("broadcast", 2, 424), ("broadcast", 2, 212_480)]
    assert counts(ddp) == dict.fromkeys(expected + [("allreduce", 2, n) for n in sizes], 3)
    assert not ddp.notes
    assert counts(read_file(public_data.parent / "recorded/fsdp-4ranks/rank3.json.gz")) == {
        ("allgather", 4, 6_304_768): 12,
        ("reduce_scatter", 4, 6_304_768): 6,
        ("allreduce", 4, 4): 2,
        ("allreduce", 2, 262_144): 2,
    }


@pytest.mark.parametrize(
    ("name", "total", "note"),
    [
        ("ddp-mi300x-rccl-rank0.json.gz", 12, "for 5 communication kernels"),
        ("vllm-b200-rank0.json.gz", 1, "73 communication kernels of its own"),
        ("128ranks-sampled/rank1.json.gz", 10, "lower bounds"),
    ],
)
def test_public_traces_name_what_they_lack(public_data, name, total, note):
    trace = read_file(public_data / "kineto" / name)
    assert sum(counts(trace).values()) == total
    assert [note in each for each in trace.notes] == [True]


def old_call(name, shard, whole=None):
    trace = Trace()
    if whole:
        trace.event("cpu_op", "c10d::_allgather_base_", 0, 9, args={"Input Dims": [[whole], [4]]})
    args = {"Input Dims": [shard], "Input type": ["c10::BFloat16"]} if shard else {}
    trace.event("cpu_op", "record_param_comms", 1, 8).event(
        "user_annotation", name, 2, 7, args=args
    )
    return trace.kernel(3, 10, 40, "ncclKernel_SendRecv_RING_SIMPLE_Sum_int8_t(x)")


@pytest.mark.parametrize(
    ("trace", "ranks", "call"),
    [
        (old_call("nccl:all_reduce", [3, 5]), None, ("allreduce", None, 30)),
        (old_call("nccl:all_reduce", None), None, ("allreduce", None, None)),
        (old_call("nccl:_all_gather_base", [4], 32), None, ("allgather", 8, 64)),
        (old_call("nccl:_all_gather_base", [4]), None, ("allgather", None, None)),
        (old_call("nccl:_all_gather_base", [4]), 2, ("allgather", None, 16)),
    ],
)
def test_old_traces_give_what_their_shapes_say_and_no_more(trace, ranks, call):
    found = read(trace, ranks)
    assert [(each[:3], usage) for each, usage in found.calls.items()] == [(call, (1, 30))]
    assert any("record_shapes" in note for note in found.notes) == (call[2] is None)


def test_calls_count_once_whichever_of_their_events_survive():
    trace = Trace().collective(0, 5, 15, 64)
    trace.event("user_annotation", "nccl:all_reduce", 0, 0.9)
    trace.event("gpu_user_annotation", "nccl:all_reduce", 5, 15, tid=20)
    trace.blocking(20, 21, 64, name="wait")
    trace.blocking(30, 31, 128).kernel(None, 35, 55, NCCL, 20, described(128))
    trace.kernel(None, 60, 90, NCCL, 20, described(256)).blocking(95, 96, 512)
    found = read(trace)
    assert {call.bytes: usage for call, usage in found.calls.items()} == {
        64: (1, 10),
        128: (1, 20),
        256: (1, 30),
        512: (1, None),
    }
    assert "No kernel was found for 1 call" in found.notes[0]


def test_dependencies_cross_streams_only_where_there_is_a_wait():
    operations = read(overlapped()).operations[:5]
    assert [each.after for each in operations] == [(), (0,), (0,), (2, 1), (1, 3)]
    assert operations[4].blocks_host


def test_whole_numbers_may_have_a_point():
    trace = Trace(backend="mpi").blocking(0, 9, 64.0, ranks=2.0)
    assert counts(read(trace)) == {("allreduce", 2, 64): 1}


def test_between_host_collectives_is_compute():
    found = read(Trace(backend="mpi").step(0, 100).blocking(30, 70, 64))
    assert found.calls == {Call("allreduce", 2, 64, dtype="float32"): (1, 40)}
    assert [(each.kind, each.start_us, each.duration_us) for each in found.operations] == [
        (Kind.COMPUTE, 0, 30),
        (Kind.COMMUNICATION, 30, 40),
        (Kind.COMPUTE, 70, 30),
    ]


junk = st.recursive(
    st.none() | st.integers() | st.floats() | st.text(max_size=3), st.lists, max_leaves=4
)


@given(st.sampled_from([*described(4), "Input Dims", "Input type", "correlation", "Ev Idx"]), junk)
def test_odd_arguments_never_lose_the_timeline(key, value):
    trace = overlapped()
    for event in trace.events:
        event["args"][key] = value
    assert sum(each.kind is Kind.COMMUNICATION for each in read(trace).operations) == 2


def test_weights_follow_traced_times_and_otherwise_a_guess():
    small, large = Call("allreduce", 2, 0), Call("allreduce", 2, 100_000)

    def weights(*times):
        calls = {small: Usage(3, times[0]), large: Usage(3, times[1])}
        return list(call_weights(Workload(traces=(), calls=calls)).values())

    assert weights(90, 10) == pytest.approx([0.9, 0.1])
    assert weights(None, None) == weights(60, None) == pytest.approx([0.25, 0.75])
