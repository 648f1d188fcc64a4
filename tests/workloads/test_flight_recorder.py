from pathlib import Path

import pytest

from autotune.core.errors import InputError
from autotune.workloads.reading import read_workload
from tests.support.workload_files import counts, flight_dump, saved

HERE = Path(__file__).parent


def test_the_fields_of_format_2_9():
    assert counts(HERE / "samples/flight-recorder.json") == {("allreduce", 4, 2**20): 2}


def test_real_dumps_of_two_ranks_join():
    """From torch 2.13's `_dump_fr_trace_json` on 4 gloo ranks. Rank 0 is every call's root."""
    paths = sorted(HERE.glob("recorded/*.flight.json.gz"))
    sizes = {"allgather": (160, 80), "broadcast": (28,), "alltoall": (64,), "gather": (96,)}
    # gloo runs a reduce_scatter as an allreduce.
    sizes |= {"allreduce": (1024, 48), "scatter": (144,), "reduce": (44,)}
    expected = {(name, 4, size): 1 for name, each in sizes.items() for size in each}
    assert counts(*paths) == counts(paths[1]) == expected | {("allreduce", None, 64): 1}
    assert counts(*paths, ranks=2) == expected | {("allreduce", 2, 64): 1}
    workload = read_workload(paths)
    assert len(workload.traces) == 2 and workload.other_calls["barrier"].count == 1


def test_nccls_names_its_times_and_a_ring_that_has_turned(tmp_path):
    dump = flight_dump(
        ("nccl:_reduce_scatter_base", [[8, 4]], [[8]]),
        ("nccl:all_gather_into_tensor_coalesced", [[2], [3]], [[8], [12]]),
        ("nccl:send 0->1", [[5]], [[5]]),
        ("nccl:recv 0<-1", [[5]], [[5]]),
        ("nccl:coalesced", [], []),
        ("nccl:ALLGATHER_coalesced", [], []),
        ("nccl:all_reduce_barrier", [[1]], [[1]]),
        first=2000,
        duration_ms=0.25,
    )
    workload = read_workload([saved(tmp_path, dump)])
    assert {call[:3]: usage for call, usage in workload.calls.items()} == {
        ("reduce_scatter", 4, 128): (1, 250),
        ("allgather", 4, 80): (1, 250),
        ("sendrecv", 4, 20): (2, 500),
    }
    assert workload.other_calls == {"barrier": (1, 250)} and "the latest" in workload.notes[0]


def test_a_dump_of_a_recorder_that_was_off_says_so(tmp_path):
    with pytest.raises(InputError, match="TORCH_FR_BUFFER_SIZE"):
        counts(saved(tmp_path, '{"pg_config":{},"pg_status":{},"version":"2.10"}'))
