import math
import statistics

import pytest

from autotune.backends.base import Batch, Trial
from autotune.backends.replay import Replay
from autotune.core.config import Config
from autotune.core.measurement import Status
from autotune.core.spec import Spec
from tests.support.landscapes import write_landscape

RING = Config({"algorithm": "ring"})


@pytest.fixture
def replay(tmp_path):
    path = write_landscape(tmp_path / "l.csv", {"ring": 2}, sizes=(2000, 19_980_000))
    return Replay(Spec(), path)


def measure(replay, trials, seconds=math.inf):
    end_s = replay.clock_s() + seconds
    batch = Batch(
        scale=trials[0].cell.scale, trials=trials, seconds_left=lambda: end_s - replay.clock_s()
    )
    return [measurement for results in replay.launch(batch) for measurement in results]


def test_a_measurement_costs_five_calls_or_20_ms(replay):
    results = measure(replay, [Trial(cell=cell, candidates=(RING,)) for cell in replay.cells()])

    assert [m.cost_s for m in results] == pytest.approx([0.02, 0.02, 0.05, 0.1])
    assert replay.clock_s() == pytest.approx(0.19)


def test_noise_is_log_normal_with_sigma_3_percent(replay):
    logs = [
        math.log(m.time_us / 11) for m in measure(replay, [Trial(cell=replay.cells()[0])] * 2000)
    ]

    assert statistics.fmean(logs) == pytest.approx(0, abs=0.003)
    assert statistics.stdev(logs) == pytest.approx(0.03, rel=0.1)


def test_a_pair_that_the_file_lacks_is_unavailable(replay):
    trial = Trial(cell=replay.cells()[0], candidates=(Config({"algorithm": "tree"}),))
    assert [m.status for m in measure(replay, [trial])] == [Status.OK, Status.UNAVAILABLE]


def test_a_time_that_was_not_paid_for_in_full_is_not_told(replay):
    _, cut_off = measure(replay, [Trial(cell=replay.cells()[1], candidates=(RING,))], seconds=0.1)

    assert (cut_off.status, cut_off.time_us) == (Status.UNFINISHED, None)
    assert replay.clock_s() == pytest.approx(0.1)
