import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from autotune.core.cell import Cell
from autotune.core.config import Config
from autotune.core.measurement_set import Comparisons, PairedRatio
from autotune.model import cost_model
from autotune.model.cost_model import CostModel, compress, expand

RING, TREE = Config({"algorithm": "ring"}), Config({"algorithm": "tree"})


def cell(power, ranks=4):
    return Cell(collective="allreduce", nodes=1, ranks=ranks, bytes=2**power)


def truth(power, config):
    return 0.04 * (power - 15) * (1 if config == TREE else -1)


@pytest.fixture(scope="module")
def model():
    seen = [PairedRatio(cell(p), c, 1, truth(p, c)) for p in range(6, 26, 2) for c in (RING, TREE)]
    return CostModel(Comparisons(seen), ())


@given(st.floats(-9, 9))
def test_compression_loses_nothing(log_ratio):
    assert math.isclose(expand(compress(np.array(log_ratio))), log_ratio, abs_tol=1e-9)


@pytest.mark.parametrize("power", [7, 11, 19, 23])
def test_sizes_between_measured_ones_are_predicted(model, power):
    for (_, config), found in model.predict([(cell(power), RING), (cell(power), TREE)]).items():
        assert found.log_ratio == pytest.approx(truth(power, config), abs=0.04)
        assert found.low < truth(power, config) < found.high


def test_intervals_widen_away_from_the_measurements(model):
    found = model.predict([(c, RING) for c in (cell(14), cell(14, ranks=64), cell(34))])
    widths = {
        c: compress(np.array(p.high)) - compress(np.array(p.low)) for (c, _), p in found.items()
    }
    assert 2 * widths[cell(14)] < min(widths[cell(14, ranks=64)], widths[cell(34)])


def test_a_run_too_large_for_one_fit_keeps_each_cells_own_measurements(monkeypatch):
    monkeypatch.setattr(cost_model, "_MOST_TRAINING", 12)
    seen = [PairedRatio(cell(p), c, 1, truth(p, c)) for p in range(6, 26) for c in (RING, TREE)]
    found = CostModel(Comparisons(seen), ()).predict([(s.cell, s.config) for s in seen])
    assert max(abs(found[s.cell, s.config].log_ratio - s.log_ratio) for s in seen) < 0.05
