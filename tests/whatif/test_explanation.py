from dataclasses import astuple, replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from autotune.whatif.efficiency import efficiency
from autotune.whatif.explanation import explain
from autotune.whatif.timing import Intervals
from autotune.workloads.card import Card
from autotune.workloads.reading import read_workload
from tests.support.kineto import Trace, blocking_pair, overlapped

spans = st.lists(st.tuples(st.integers(0, 30), st.integers(0, 30)), max_size=6)


def explained(folder, *traces):
    return explain(read_workload([trace.save(folder) for trace in traces]))


@given(spans, spans)
def test_intervals_behave_like_sets(first, second):
    a, b = ({t for start, end in each for t in range(start, end)} for each in (first, second))
    assert (Intervals(first) | Intervals(second)).length == len(a | b)
    assert (Intervals(first) & Intervals(second)).length == len(a & b)


def test_one_rank(tmp_path):
    copy = {"name": "Memcpy HtoD", "stream": 9, "args": {"bytes": 80_000}, "cat": "gpu_memcpy"}
    job = explained(tmp_path, overlapped().kernel(15, 15, 55, **copy))
    assert (job.step.time_us, job.step.count, job.step.compute_us) == (1000, 2, 700)
    assert astuple(job.communication) == approx((500, 0.5, 0.4, 300, 0.3))
    assert job.sm_share == 0.125
    assert astuple(job.copies) == approx((20, 0, 2))
    assert job.calls[0].volume_bytes == 2 * 2**20
    assert job.calls[0].bus_gb_per_s == approx(2**20 / 500e3)
    assert (job.verdict.can_help, job.verdict.max_saving_us) == (True, approx(300))
    assert "all ranks" in job.waiting.reason
    assert "all ranks" in job.load_imbalance.reason


def test_waiting_is_told_from_transfer(tmp_path):
    job = explained(tmp_path, overlapped(), overlapped(1, late_us=140))
    assert astuple(job.waiting) == approx((70, 360))
    assert astuple(job.straggler) == approx((1, 140))
    assert job.load_imbalance == approx(840 / 700)
    assert job.calls[0].bus_gb_per_s == approx(2**20 / 360e3)
    assert job.verdict.max_saving_us == approx(160)


def test_equal_ranks_have_no_straggler(tmp_path):
    assert explained(tmp_path, overlapped(), overlapped(1)).straggler.rank is None


def test_host_collectives_need_no_shared_clock(tmp_path):
    job = explain(read_workload(blocking_pair(tmp_path)))
    assert astuple(job.waiting) == approx((100, 400))
    assert (job.communication.overlap, job.straggler.rank) == (0, 1)
    assert job.verdict.max_saving_share == approx(0.4)


def test_time_in_a_barrier_is_waiting_and_no_call(tmp_path):
    traces = [
        Trace(rank, "mpi").step(0, 100).blocking(arrival, 90, name="barrier").blocking(90, 100)
        for rank, arrival in enumerate((40, 80))
    ]
    job = explained(tmp_path, *traces)
    assert (job.load_imbalance, job.waiting.waiting_us, len(job.calls)) == (2, 20, 1)
    assert [astuple(each) for each in job.other_calls] == [("barrier", 1, 30)]


def test_ranks_with_different_calls_are_not_matched(tmp_path):
    job = explained(tmp_path, overlapped(), overlapped(1).collective(1990, 2000, 2010))
    assert "same order" in job.waiting.reason


def test_a_step_lasts_until_the_device_is_done(tmp_path):
    trace = Trace().step(0, 10).kernel(0, 0, 100).step(10, 20).kernel(10, 100, 200)
    step = explained(tmp_path, trace).step
    assert (step.time_us, step.host_time_us) == (100, 10)


@pytest.mark.parametrize(
    ("traces", "cause"),
    [
        ([Trace().collective(0, 0, 500).kernel(1, 1, 1000)], "hidden behind compute"),
        ([Trace().kernel(0, 0, 999).collective(1, 999, 1000)], "hardly communicates"),
        (
            [Trace().kernel(0, 0, 900, "one_shot_all_reduce").collective(1, 900, 901)],
            "own kernels",
        ),
        ([Trace(0, "mpi").blocking(0, 999, name="scan").blocking(999, 1000)], "cannot be tuned"),
        ([Trace().kernel(0, 0, 9)], "no collectives"),
        (
            [Trace().collective(0, 0, 1000), Trace(1).kernel(0, 0, 999).collective(1, 999, 1000)],
            "waiting for late ranks",
        ),
    ],
)
def test_the_verdict_says_why_tuning_cannot_help(tmp_path, traces, cause):
    verdict = explained(tmp_path, *traces).verdict
    assert verdict.can_help is False
    assert cause in verdict.reason


@pytest.mark.parametrize(
    ("trace", "cause"),
    [
        (Trace().collective(0, 0, 500).kernel(900, 900, 1000), "exposed transfer, 50.0%"),
        (Trace().collective(0, 0, 500).kernel(1, 1, 1000).blocking(2, 3, 64), "have no time"),
    ],
)
def test_a_verdict_that_the_trace_cannot_support_is_inconclusive(tmp_path, trace, cause):
    verdict = explained(tmp_path, trace).verdict
    assert (verdict.can_help, verdict.max_saving_share) == (None, None)
    assert verdict.headline.startswith("Inconclusive") and cause in verdict.reason


CARD = Card(
    parameters=1_100_000_000,
    embedding_parameters=100_000_000,
    layers=10,
    heads=10,
    head_dim=100,
    batch_size=8,
    sequence_length=1000,
    precision="bf16",
    device_model="nvidia_a100",
    devices=2,
)


def test_mfu_and_roofline():
    found = efficiency(CARD, 200_000, "NVIDIA A100-SXM4-80GB", None)
    flops = (6e9 + 12 * 10 * 1000 * 1000) * 4000
    assert found.mfu == approx(flops / 0.2 / 312e12)
    assert found.flops_per_byte == approx(flops / 2 / (3.3e9 + 34 * 4000 * 1000 * 10))
    assert (found.ridge_flops_per_byte, found.bound) == (approx(312e3 / 2039), "compute")
    decode = replace(CARD, phase="inference", sequence_length=1)
    assert efficiency(decode, 5000, None, None).bound == "memory"


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"layers": None}, "lacks num_layers"),
        ({"device_model": "abacus"}, "no peak"),
        ({"precision": "fp8"}, "no peak"),
        ({"batch_size": 800}, "does not describe this step"),
    ],
)
def test_mfu_is_never_guessed(change, reason):
    assert reason in efficiency(replace(CARD, **change), 200_000, None, None).reason


@pytest.mark.parametrize(
    ("in_card", "traced", "peaks"),
    [
        ("h200", "NVIDIA H200 NVL", (835.5, 4800)),
        ("h200", "NVIDIA H200", (989.4, 4800)),
        ("a100", "NVIDIA A100 80GB PCIe", (312, 1935)),
        ("a100", "NVIDIA A100-PCIE-40GB", (312, 1555)),
        ("v100", "Tesla V100-PCIE-32GB", (112, 900)),
        (None, "Tesla V100-SXM2-16GB", (125, 900)),
        (None, "NVIDIA B200", (2250, 7700)),
        (None, "NVIDIA B300 SXM6 AC", (2250, 7700)),
        (None, "NVIDIA GB300", (2500, 8000)),
        (None, "AMD Instinct MI325X", (1307.4, 6000)),
        (None, "AMD Instinct MI355X", (2516.6, 8000)),
        ("a100", "NVIDIA A100-SXM4-40GB MIG 1g.5gb", None),
        ("h100", "NVIDIA H100XM-20C", None),
        ("v100", "Tesla V100S-PCIE-32GB", None),
        *((None, f"NVIDIA {name}", None) for name in ("H800", "A800-SXM4-80GB", "H20")),
    ],
)
def test_a_part_never_gets_the_peaks_of_its_sibling(in_card, traced, peaks):
    found = efficiency(replace(CARD, device_model=in_card), 2_000_000, traced, None)
    if peaks:
        assert (found.peak_tflops, found.memory_gb_per_s) == peaks
    else:
        assert f'no peak is known for "{traced}"' in found.reason
