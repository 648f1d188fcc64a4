"""What the model knows before it has timed a pair, on times made from formulas."""

import math

import pytest

from autotune.core.cell import Cell
from autotune.core.config import DEFAULT, Config
from autotune.core.measurement import Measurement
from autotune.core.measurement_set import Comparisons
from autotune.model.cost_model import CostModel

POWERS = range(6, 27, 2)
RING, DOUBLING, RABENSEIFNER, VENDORS = (
    Config({"algorithm": name}) for name in ("ring", "recursive_doubling", "rabenseifner", "x9")
)


def cell(power, ranks):
    return Cell(collective="allreduce", nodes=ranks, ranks=ranks, bytes=2**power)


def time_us(at, config):
    depth = at.ranks.bit_length() - 1
    folds = 2 * (at.ranks != 2**depth)
    rounds, buffers = {
        RING: (2 * (at.ranks - 1), 2 * (1 - 1 / at.ranks)),
        DOUBLING: (depth + folds, depth + folds),
        RABENSEIFNER: (2 * depth + folds, 2 * (1 - 2**-depth) + folds),
    }[config]
    return 5 + 3 * rounds + buffers * at.bytes / 2000


def best_us(at):
    return min(time_us(at, config) for config in (RING, DOUBLING, RABENSEIFNER))


def timed(at, config, us, **fields):
    return Measurement(cell=at, config=config, time_us=us, **fields)


def predicted(measurements, at, config):
    model = CostModel(Comparisons().add(measurements), [config])
    return model.predict([(at, config)])[at, config].log_ratio


@pytest.mark.parametrize(
    ("at", "config"), [(cell(8, 256), RING), (cell(24, 256), DOUBLING), (cell(24, 12), DOUBLING)]
)
def test_rounds_and_bytes_carry_a_ratio_to_a_scale_where_nothing_was_timed(at, config):
    cells = [cell(power, ranks) for power in POWERS for ranks in (4, 8, 16)]
    seen = [timed(c, DEFAULT, best_us(c)) for c in cells]
    seen += [timed(c, own, time_us(c, own)) for c in cells for own in (RING, DOUBLING)]
    truth = math.log(time_us(at, config) / best_us(at))
    assert predicted(seen, at, config) == pytest.approx(truth, rel=0.1)


def test_a_step_in_the_defaults_times_promises_a_gain_to_known_algorithms():
    cells = [cell(power, 16) for power in POWERS]
    seen = [timed(c, DEFAULT, best_us(c) * (5 if c.bytes == 2**20 else 1)) for c in cells]
    assert predicted(seen, cell(20, 16), RABENSEIFNER) < -0.5
    assert predicted(seen, cell(22, 16), RABENSEIFNER) > 0
    assert predicted(seen, cell(20, 16), VENDORS) > 0


def test_odd_counts_resemble_each_other_more_than_their_neighbours():
    cells = [cell(power, ranks) for power in (10, 14, 18) for ranks in (5, 6, 9, 10, 14, 19, 20)]
    seen = [timed(c, DEFAULT, 100) for c in cells]
    seen += [timed(c, VENDORS, 140 if c.ranks % 2 else 80) for c in cells]
    assert predicted(seen, cell(14, 15), VENDORS) > 0.2
    assert predicted(seen, cell(14, 18), VENDORS) < -0.15


@pytest.mark.parametrize("is_right", [True, False])
def test_the_librarys_estimates_count_as_far_as_they_prove_right(is_right):
    def estimate(c):
        return 1 + 2 * (c.bytes.bit_length() % 3)

    capped = Config({**VENDORS, "channels": 4})
    cells = [cell(power, ranks) for power in POWERS for ranks in (4, 8)]
    seen = [timed(c, DEFAULT, 1, estimates_us={RING: 1, VENDORS: estimate(c)}) for c in cells]
    seen += [timed(c, capped, estimate(c) if is_right else 1) for c in cells if c.bytes != 2**16]
    expected = math.log(5) if is_right else 0
    assert predicted(seen, cell(16, 8), capped) == pytest.approx(expected, abs=0.15)
