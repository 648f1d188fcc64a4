from dataclasses import replace
from functools import partial
from itertools import combinations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autotune.core.cell import COLLECTIVES
from autotune.core.config import Config
from autotune.core.measurement import Status
from autotune.health.diagnosis.tails import tails
from tests.support.runs import SIZES, MadeUpRun, healthy_us

MIB = 2**20


@given(
    seed=st.integers(0, 10**6),
    collective=st.sampled_from(COLLECTIVES),
    latency_us=st.floats(0.5, 100),
    bus_gbs=st.floats(0.1, 400),
    stride=st.integers(1, 3),
    count=st.integers(1, len(SIZES)),
)
def test_a_healthy_run_gets_no_alarm(seed, collective, latency_us, bus_gbs, stride, count):
    run = MadeUpRun(seed, noise=0.06)
    add = partial(
        run.add,
        collective=collective,
        sizes=SIZES[:count:stride],
        time_us=partial(healthy_us, latency_us=latency_us, bus_gbs=bus_gbs),
    )
    for nodes, ranks in [(1, 2), (1, 4), (1, 8), (2, 16), (4, 32), (64, 512), (1024, 8192)]:
        add(nodes, ranks)
    for hosts in combinations("abcd", 2):
        add(hosts=hosts, samples=lambda: [run.random.lognormvariate(0, 0.2) for _ in range(50)])
    assert run.alarms() == []


@given(seed=st.integers(0, 10**6), at=st.sampled_from(SIZES[2:-1]), lasts=st.booleans())
def test_a_cliff_is_found_at_its_size(seed, at, lasts):
    run = MadeUpRun(seed).add(slowed=lambda size: 3 if size == at or (lasts and size > at) else 1)
    (alarm,) = run.alarms()
    assert (alarm.kind, alarm.details["bytes"]) == ("cliff", at)


def test_bandwidth_that_is_lost_gradually_is_a_cliff():
    run = MadeUpRun().add(slowed=lambda size: max(size / (16 * MIB), 1) ** 0.4)
    assert run.finding("cliff").details["bytes"] == SIZES[-1]


def test_a_rough_curve_needs_a_larger_step():
    def step(size, factor):
        return factor if size == 64 * MIB else 1

    def rough(size):
        return 1.15 if size.bit_length() % 2 else 1

    assert MadeUpRun(noise=0).add(slowed=lambda size: step(size, 1.8)).alarms()
    assert not MadeUpRun(noise=0).add(slowed=lambda size: step(size, 1.8) * rough(size)).alarms()
    assert MadeUpRun(noise=0).add(slowed=lambda size: step(size, 3) * rough(size)).alarms()


def test_a_slow_first_size_is_only_warming_up():
    assert MadeUpRun().add(slowed=lambda size: 50 if size == SIZES[0] else 1).alarms() == []


def test_a_cliff_must_show_in_every_launch():
    run = MadeUpRun(kind="bench")
    assert run.add(slowed=lambda size: 4 if size == MIB else 1).alarms() == []
    run.add(slowed=lambda size: 4 if size == MIB else 1)
    assert [alarm.kind for alarm in run.alarms()] == ["cliff"]
    assert run.add().alarms() == []


def test_caches_and_shared_cores_raise_no_alarm():
    def step(size):
        return 3 if size >= 4 * MIB else 1

    run = MadeUpRun(kind="bench", backend="openmpi", cores_per_node=2).add(1, 2, slowed=step)
    run.add(1, 8, slowed=lambda size: 50 * step(size), samples=lambda: [1] * 90 + [30] * 10)
    assert run.alarms() == []
    assert "4 MiB" in run.finding("cache").evidence
    assert (
        run.add(2, 2, slowed=step).add(2, 2, slowed=step).finding("cliff").details["bytes"]
        == 4 * MIB
    )


def test_many_cliffs_make_one_short_finding():
    run = MadeUpRun()
    for nodes in range(2, 40):
        run.add(nodes, slowed=lambda size: 5 if size == MIB else 1)
    (alarm,) = run.alarms()
    assert len(alarm.details["cases"]) == 38
    assert alarm.evidence.splitlines()[3:] == ["And 35 more."]


def test_percentiles_need_enough_samples():
    def tail_of(count):
        run = MadeUpRun(noise=0).add(
            sizes=[8], time_us=lambda cell: 1, samples=lambda: range(1, count + 1)
        )
        run.measurements.append(replace(run.measurements[0], config=Config({"algorithm": "ring"})))
        return next(iter(tails(run.measurements).values()), None)

    assert tail_of(9) is None
    assert (tail_of(39).p95_us, tail_of(199).p99_us) == (None, None)
    tail = tail_of(201)
    assert (tail.p50_us, tail.p95_us, tail.p99_us, tail.n) == (101, 191, 199, 201)
    assert tail.jitter == pytest.approx(100 / 101)


@pytest.mark.parametrize(
    ("slow", "calls", "is_heavy"),
    [(5, 100, True), (20, 1000, True), (1, 20, False), (8, 1000, False)],
)
def test_a_heavy_tail_is_more_than_a_few_outliers(slow, calls, is_heavy):
    run = MadeUpRun().add(sizes=[MIB], samples=lambda: [1] * (calls - slow) + [8] * slow)
    assert [alarm.kind for alarm in run.alarms()] == ["tail_latency"] * is_heavy


def test_one_odd_launch_is_no_tail():
    run = MadeUpRun(kind="bench").add(sizes=[MIB], samples=lambda: [1] * 80 + [8] * 20)
    run.add(sizes=[MIB], samples=lambda: [1] * 100)
    run.add(sizes=[MIB], samples=lambda: [1] * 100, slowed=lambda size: 5)
    assert run.alarms() == []


def test_quartiles_alone_can_show_a_tail():
    run = MadeUpRun().add(sizes=[MIB])
    for launches, factor, kinds in [(1, 4, []), (2, 1.5, []), (2, 4, ["tail_latency"])]:
        run.add(sizes=[MIB] * (launches - len(run.measurements)))
        for m in run.measurements:
            m.n_samples, m.p75_us = 100, factor * m.time_us
        assert [alarm.kind for alarm in run.alarms()] == kinds


@pytest.mark.parametrize(("share", "kinds"), [(0.008, []), (0.05, ["tail_latency"])])
def test_a_schedulers_noise_in_many_cells_is_no_tail(share, kinds):
    run = MadeUpRun(kind="tune", backend="openmpi")
    for _ in range(4):
        run.add(samples=lambda: [40 if run.random.random() < share else 1 for _ in range(100)])
    assert [alarm.kind for alarm in run.alarms()] == kinds


def test_a_cliff_in_one_column_is_an_alarm_once_it_repeats():
    run = MadeUpRun()
    for is_alarm in (False, True):
        cliff = run.add(slowed=lambda size: 4 if size == MIB else 1, columns=1).finding("cliff")
        assert (cliff.is_alarm, cliff.details["bytes"]) == (is_alarm, MIB)


def test_a_live_break_must_repeat():
    run = MadeUpRun(kind="bench").add(2).add(2).add(4, slowed=lambda size: 4)
    assert run.alarms() == []
    assert [alarm.kind for alarm in run.add(4, slowed=lambda size: 4).alarms()] == [
        "scaling_break"
    ]


@pytest.mark.parametrize(
    ("facts", "kinds"),
    [
        ({}, ["slow_network"]),
        ({"rdma": list("abcdefgh")}, []),
        ({"screen": {"pairs": [{"megabytes_per_s": 2e5}]}}, []),
        ({"network": "Socket"}, ["socket_fallback"]),
        ({"network": "Socket", "fabric": "ethernet"}, []),
        ({"network_log": ["a:1:1 [0] NCCL INFO Ring 00 : 1 -> 0 via NET/IB/0"]}, ["gdr_off"]),
        (
            {"network_log": ["NCCL INFO Ring 00 : 1 -> 0 via NET/OFI/0"], "fabric": "ethernet"},
            ["gdr_off"],
        ),
        ({"screen": {"fabrics": {"a": "infiniband", "b": "ethernet"}}}, ["socket_fallback"]),
    ],
)
def test_a_live_run_names_the_cause_from_its_own_facts(facts, kinds):
    run = MadeUpRun(kind="bench", metadata={"fabric": "infiniband", "link_gbps": 3200} | facts)
    run.record.cells = [m.cell for m in run.add().add().measurements]
    assert [alarm.kind for alarm in run.alarms()] == kinds


def test_a_slow_pair_is_left_out_of_the_figures():
    run = MadeUpRun(noise=0).add(hosts="ab").add(hosts="cd", slowed=lambda size: 3)
    assert run.finding("bandwidth").details["cases"][0]["bus_gbs"] == pytest.approx(20, rel=0.01)


@pytest.mark.parametrize(
    ("nodes", "ranks", "factor", "limit"),
    [(1, 8, 3, "node"), (2, 16, 15, "network"), (4, 32, 3, "network"), (16, 128, 3, "network")],
)
def test_a_scaling_break_is_placed(nodes, ranks, factor, limit):
    run = MadeUpRun()
    for scale in [(1, 2), (1, 4), (1, 8), (2, 16), (4, 32), (8, 64), (16, 128)]:
        run.add(*scale, slowed=lambda size, scale=scale: factor if scale[1] >= ranks else 1)
    (alarm,) = run.alarms()
    assert alarm.kind == "scaling_break"
    assert [alarm.details[key] for key in ("nodes", "ranks", "limit")] == [nodes, ranks, limit]
    assert alarm.details["efficiency"] == pytest.approx(1 / factor, rel=0.15)


def test_latency_alone_can_break_scaling():
    run = MadeUpRun().add(4).add(8).add(16, time_us=partial(healthy_us, latency_us=100))
    assert run.finding("scaling_break").details["nodes"] == 16


def test_a_network_that_is_slower_than_the_node_is_healthy_unless_it_is_idle():
    run = MadeUpRun().add(1, 8, time_us=partial(healthy_us, bus_gbs=100)).add(2, 16)
    assert run.alarms() == run.alarms(link_gbps=100) == []
    assert "the network is the limit" in run.finding("scaling").evidence
    assert [alarm.kind for alarm in run.alarms(link_gbps=800)] == ["scaling_break"]
    run.record.system.fingerprint["library"] = "nccl"
    assert [alarm.kind for alarm in run.alarms(link_gbps=1600)] == ["slow_network"]


def test_a_slow_node_is_told_from_its_partners():
    run = MadeUpRun()
    for hosts in combinations("abcde", 2):
        run.add(hosts=hosts, slowed=lambda size, hosts=hosts: 2 if "c" in hosts else 1)
    (alarm,) = run.alarms()
    assert (alarm.kind, alarm.details["hosts"]) == ("slow_nodes", ["c"])
    assert alarm.details["slowdown"] == pytest.approx(2, rel=0.1)


def test_two_runs_are_enough_to_show_a_slow_pair():
    run = MadeUpRun().add(hosts="ab").add(hosts="cd", slowed=lambda size: 2)
    assert run.finding("slow_nodes").details["hosts"] == ["c", "d"]


def test_a_live_runs_screen_names_the_node():
    pairs = [
        {"hosts": list(hosts), "latency_us": 2, "megabytes_per_s": 100 if "b" in hosts else 1000}
        for hosts in ("ab", "bc", "cd", "da")
    ]
    run = MadeUpRun(kind="bench", metadata={"screen": {"pairs": pairs}}).add()
    assert run.finding("slow_nodes").details["hosts"] == ["b"]


def test_faults_are_alarms_but_a_candidates_crash_is_not():
    run = MadeUpRun(kind="tune").add()
    broken = partial(replace, run.measurements[0], time_us=None)
    run.measurements.append(broken(status=Status.CRASHED, config=Config({"algorithm": "ring"})))
    assert run.alarms() == []
    assert "algorithm=ring" in run.finding("failed_candidates").evidence
    run.measurements += [broken(status=Status.HUNG), broken(status=Status.WRONG)]
    assert [alarm.kind for alarm in run.alarms()] == ["wrong_results", "failed_run"]


def test_the_fit_and_the_links_share_give_back_what_went_in():
    run = MadeUpRun(noise=0, kind="bench", metadata={"link_gbps": 400}).add()
    (fit,) = run.finding("regimes").details["cases"]
    assert (fit["latency_us"], fit["algorithm_gbs"]) == pytest.approx((10, 20), rel=0.01)
    # The two terms are equal at 200,000 bytes.
    assert (fit["latency_bound_to_bytes"], fit["bandwidth_bound_from_bytes"]) == (2**15, MIB)
    assert "40% of the 400 Gb/s link" in run.finding("bandwidth").evidence
    assert "80% of the 200 Gb/s link" in run.finding("bandwidth", link_gbps=200).evidence


def test_an_odd_size_does_not_bend_the_fit():
    run = MadeUpRun().add(slowed=lambda size: 0.1 if size == SIZES[0] else 1)
    assert run.finding("regimes").details["cases"][0]["latency_us"] == pytest.approx(10, rel=0.05)


def test_the_fit_claims_nothing_that_the_sizes_cannot_show():
    (small,) = MadeUpRun().add(sizes=SIZES[:6]).finding("regimes").details["cases"]
    (large,) = MadeUpRun().add(sizes=SIZES[-6:]).finding("regimes").details["cases"]
    assert (small["algorithm_gbs"], large["latency_us"]) == (None, None)


def test_logs_that_all_have_a_label_are_still_diagnosed():
    run = MadeUpRun().add(slowed=lambda size: 4 if size == MIB else 1)
    run.measurements = [replace(m, config=Config({"algorithm": "ring"})) for m in run.measurements]
    assert [alarm.kind for alarm in run.alarms()] == ["cliff"]
