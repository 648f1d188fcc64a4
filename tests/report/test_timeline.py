import pytest

from autotune.core.cell import Cell
from autotune.core.config import DEFAULT, Config
from autotune.core.measurement import Measurement, Phase
from autotune.core.measurement_set import Measurements
from autotune.report.view.search import timeline

A, B = (Cell(collective="allreduce", nodes=1, ranks=2, bytes=size) for size in (64, 4096))
RING, RAILS = Config({"algorithm": "ring"}), Config({"RAILS": "4"})


def trial(at_s, cell, times_us, **rest):
    return [
        Measurement(cell=cell, config=config, time_us=time_us, launch=at_s, at_s=at_s, **rest)
        for config, time_us in times_us.items()
    ]


def test_rules_build_on_the_environment_and_confirmation_is_left_out():
    measurements = [
        *trial(1, A, {DEFAULT: 40}, phase=Phase.SURVEY),
        *trial(2, A, {DEFAULT: 10}, phase=Phase.SURVEY, env=RAILS),
        *trial(3, A, {DEFAULT: 10, RING: 90}, env=RAILS),
        *trial(4, B, {DEFAULT: 90, RING: 10}, env=RAILS),
        *trial(5, A, {DEFAULT: 90, RING: 1}, env=RAILS, phase=Phase.CONFIRM),
    ]
    found = dict(timeline(Measurements(measurements), RAILS, {A, B}))
    assert found == pytest.approx({0: 1, 2: 2, 3: 2, 4: 6})


def test_a_long_search_is_thinned_and_keeps_its_end():
    measurements = [m for n in range(1, 1001) for m in trial(n, A, {DEFAULT: 2, RING: 1})]
    found = timeline(Measurements(measurements), DEFAULT, {A})
    assert len(found) <= 121
    assert found[-1] == pytest.approx((1000, 2))
