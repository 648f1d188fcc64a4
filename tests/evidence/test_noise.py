import math
import random

import pytest

from autotune.evidence.noise import fit_noise


def cells(rng, count, launches, sigma, truth=0.0):
    return [{n: rng.gauss(truth, sigma()) for n in range(launches)} for _ in range(count)]


def fitted(ratios, controls=()):
    return fit_noise([list(cell.values()) for cell in ratios], controls)


def covered(noise, groups, speedup):
    gains = [noise.gain(group) for group in groups]
    return sum(gain.low <= speedup <= gain.high for gain in gains) / len(gains)


@pytest.mark.parametrize("launches", [2, 3, 5])
@pytest.mark.parametrize("unevenness", [0, 1])
def test_intervals_cover_the_truth(launches, unevenness):
    rng = random.Random(launches)
    sigmas = [0.05 * math.exp(rng.gauss(0, unevenness)) for _ in range(400)]
    ratios = [cells(rng, 1, launches, lambda s=s: s, -0.2)[0] for s in sigmas]

    assert covered(fitted(ratios), [[cell] for cell in ratios], math.exp(0.2)) >= 0.95


def test_pooling_sizes_narrows_an_interval():
    ratios = cells(random.Random(0), 100, 2, lambda: 0.05)
    noise = fitted(ratios)
    one, nine = noise.gain(ratios[:1]), noise.gain(ratios[:9])

    assert math.log(nine.high / nine.low) < 0.45 * math.log(one.high / one.low)


def test_pooling_does_not_hide_a_launch_that_favoured_every_size():
    rng = random.Random(0)
    quiet = cells(rng, 30, 3, lambda: 0.01)
    lucky = [{0: -0.5, 1: rng.gauss(0, 0.01), 2: rng.gauss(0, 0.01)} for _ in range(10)]

    assert fitted(quiet + lucky).gain(lucky).low < 1


def test_controls_set_a_floor_under_the_noise():
    steady = [{0: -0.1, 1: -0.1}] * 20

    assert fitted(steady).gain(steady[:1]).low > 1
    assert fitted(steady, [0.3, -0.3] * 5).gain(steady[:1]).low < 1


def test_one_cell_in_two_launches_proves_little():
    alone = [{0: -0.10, 1: -0.13}]
    assert fitted(alone).gain(alone).low < 1
