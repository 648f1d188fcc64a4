import pytest

from autotune.algorithms.phases import breakdowns, library_twin, reference
from autotune.core.cell import Cell
from autotune.core.config import DEFAULT, Config
from autotune.core.measurement import Measurement
from autotune.worker import reference as worker

RING = Config({"algorithm": "ring"})
TINY, LARGE = (Cell(collective="allreduce", nodes=1, ranks=2, bytes=size) for size in (8, 2**20))
REGIONS = {
    "": 100,
    f"a/round 1/{worker.COMMUNICATION}": 30,
    f"a/round 1/{worker.REDUCTION}": 20,
    f"b/round 1/{worker.COMMUNICATION}": 40,
    f"copy in/{worker.DATA_MOVEMENT}": 5,
}


def trial(cell, default_us, library_us, reference_us):
    times_us = {DEFAULT: default_us, RING: library_us, reference("ring"): reference_us}
    tagged = Measurement(
        cell=cell, config=reference("ring", tagged=True), raw={"regions_us": REGIONS}
    )
    return [*(Measurement(cell=cell, config=c, time_us=t) for c, t in times_us.items()), tagged]


@pytest.mark.parametrize(
    ("times_us", "verdict"),
    [
        ((100, 300, 100), "poor implementation"),
        ((30, 100, 100), "poor algorithm here"),
        ((300, 100, 110), "beats the default"),
        ((100, 100, 110), "on a par"),
        ((10, 300, 90), "Python dominates"),
        ((100, 900, 300), "too noisy to tell"),
    ],
)
def test_a_poor_algorithm_is_told_from_a_poor_implementation(times_us, verdict):
    twins = {(cell, "ring"): RING for cell in (TINY, LARGE)}
    tiny, large = breakdowns([trial(TINY, 2, 2, 12), trial(LARGE, *times_us)], ["ring"], twins)

    assert (tiny.overhead_us, tiny.is_comparable) == (10, False)
    assert large.verdict == verdict
    assert large.parts_us == {"communication": 70, "reduction": 20, "data movement": 5}


def test_a_twin_is_the_librarys_plain_algorithm_or_none():
    simple, low_latency = (Config({**RING, "protocol": name}) for name in ("simple", "ll"))

    assert library_twin(LARGE, "ring", [low_latency, simple]) == simple
    assert library_twin(LARGE, "rabenseifner", [RING]) is None
