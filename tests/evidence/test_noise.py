import math
from dataclasses import replace

import numpy as np
import pytest

from autotune.core.cell import Cell
from autotune.core.config import Config
from autotune.core.measurement_set import PairedRatio
from autotune.evidence.estimate import Estimate
from autotune.evidence.noise import fit_noise

CELL = Cell(collective="reduce", nodes=1, ranks=4, bytes=64)


def by_launch(rows):
    return [dict(enumerate(map(float, row))) for row in rows]


def fitted(ratios, controls=()):
    """Each is of a configuration of its own, so that none shares another's luck."""
    pairs = {(CELL, Config({"fanout": n + 1})): each for n, each in enumerate(ratios)}
    return fit_noise(pairs, [PairedRatio(CELL, Config(), 0, c) for c in controls])[CELL.scale]


def fitted_sizes(ratios):
    cells = [Cell(collective="reduce", nodes=1, ranks=4, bytes=n + 1) for n in range(len(ratios))]
    pairs = {(cell, Config({"fanout": 2})): each for cell, each in zip(cells, ratios, strict=True)}
    return fit_noise(pairs)[CELL.scale]


@pytest.mark.parametrize("launches", [2, 3, 8])
@pytest.mark.parametrize("tail_dof", [1.5, 3, 100])
def test_intervals_cover_and_tests_hold_their_level(launches, tail_dof):
    rng = np.random.default_rng(launches)
    ratios = by_launch(-0.2 + 0.05 * rng.standard_t(tail_dof, (400, launches)))
    noise = fitted(ratios)
    gains = [noise.estimate([each]).gain() for each in ratios]

    assert np.mean([gain.low <= math.exp(0.2) <= gain.high for gain in gains]) >= 0.87
    assert np.mean([noise.p_value([each], 0.2) <= 0.05 for each in ratios]) <= 0.07


def test_the_fit_tells_heavy_tails_from_light_ones():
    rng = np.random.default_rng(0)
    heavy, light = (fitted(by_launch(0.05 * rng.standard_t(n, (200, 4)))) for n in (1.5, 100))

    assert heavy.tail_dof <= 2 < 10 <= light.tail_dof
    assert (heavy.spread, light.spread) == pytest.approx((0.05, 0.05), rel=0.2)


def test_an_outlier_neither_makes_a_gain_nor_hides_one():
    noise = fitted(by_launch(0.03 * np.random.default_rng(0).standard_t(2, (100, 4))))
    lucky, unlucky = by_launch([[0.01, -2, -0.01, 0.02], [-0.3, -0.28, 2, -0.31, -0.29, -0.3]])

    assert abs(noise.log_gain(lucky)) < 0.02 and noise.p_value([lucky]) > 0.05
    assert noise.log_gain(unlucky) == pytest.approx(0.3, abs=0.02)
    assert noise.p_value([unlucky]) < 0.01


def test_pooling_sizes_narrows_an_interval_unless_they_share_their_luck():
    rng = np.random.default_rng(0)

    def narrowing(shared):
        own = rng.normal(0, 0.01 if shared else 0.05, (9, 30))
        ratios = by_launch(own + rng.normal(0, shared, 30))
        noise = fitted_sizes(ratios)
        return noise.estimate(ratios).error / noise.estimate(ratios[:1]).error

    assert narrowing(0) < 0.65 < 0.9 < narrowing(0.05)


def test_a_noisy_scale_does_not_cost_a_quiet_one_its_precision():
    rng = np.random.default_rng(0)
    pairs = {
        (replace(CELL, ranks=ranks), Config({"fanout": n})): each
        for ranks, sigma in ((2, 0.02), (8, 0.2))
        for n, each in enumerate(by_launch(rng.normal(0, sigma, (20, 4))), 1)
    }
    spreads = {scale.ranks: noise.spread for scale, noise in fit_noise(pairs).items()}
    assert spreads[2] < 0.03 < 0.12 < spreads[8]


def test_controls_set_a_floor_under_the_noise():
    steady = [{0: -0.1, 1: -0.1}] * 20

    assert fitted(steady).estimate(steady[:1]).gain().low > 1
    assert fitted(steady, [0.3, -0.3] * 5).estimate(steady[:1]).gain().low < 1


def test_one_cell_in_two_launches_proves_little():
    alone = [{0: -0.10, 1: -0.13}]
    assert fitted(alone).estimate(alone).gain().low < 1


@pytest.mark.parametrize("truth", [0.1, 0.15, 0.3])
def test_a_gain_that_had_to_pass_a_threshold_is_corrected_for_it(truth):
    seen = np.random.default_rng(0).normal(truth, 0.05, 1500)
    passed = seen[seen > 0.15][:200]
    gains = [
        Estimate(log_gain=x, error=0.05, dof=1000, launches=4).gain_if_selected(0.15, 0.03)
        for x in passed
    ]

    assert np.median([math.log(gain.speedup) for gain in gains]) == pytest.approx(truth, abs=0.02)
    assert np.mean([gain.low <= math.exp(truth) <= gain.high for gain in gains]) >= 0.92
