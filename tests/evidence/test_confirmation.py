import math
import random

import pytest

from autotune.core.cell import Cell
from autotune.core.config import DEFAULT, Config
from autotune.core.measurement import Measurement
from autotune.core.measurement_set import Comparisons, PairedRatio
from autotune.evidence.confirmation import Evidence, confirm
from autotune.evidence.noise import Noise
from autotune.evidence.ranges import SizeGrid

RING = Config({"algorithm": "ring"})


def confirmed(ratios_by_size):
    """The sizes of each rule that ships. Launches differ tenfold, which must not matter."""
    cells = [
        Cell(collective="reduce", nodes=1, ranks=4, bytes=4**n) for n in range(len(ratios_by_size))
    ]
    measurements = [
        Measurement(cell=cell, config=config, launch=launch, time_us=10**launch * factor)
        for cell, ratios in zip(cells, ratios_by_size, strict=True)
        for launch, ratio in enumerate(ratios)
        for config, factor in ((DEFAULT, 1), (RING, ratio))
    ]
    rules, _ = confirm(
        Evidence(Comparisons().add(measurements)),
        dict.fromkeys(cells, RING),
        SizeGrid(cells),
        0.03,
    )
    return [[round(math.log(size, 4)) for size in rule.measured_bytes] for rule in rules]


CLEAR = [0.5, 0.51, 0.49]


def test_a_size_that_loses_splits_a_rule_however_much_its_neighbours_gain():
    assert confirmed([CLEAR, CLEAR, [1.06, 1.07, 1.05], CLEAR]) == [[0, 1], [3]]


def test_one_launch_is_never_enough():
    assert confirmed([CLEAR, [0.1]]) == [[0]]


def test_one_lucky_launch_is_not_a_gain():
    assert confirmed([[0.2, 1.01, 1.0]] * 4) == []


def test_a_sure_gain_below_the_margin_is_not_worth_a_rule():
    assert confirmed([[0.98, 0.98, 0.98]] * 8) == []


def test_luck_that_a_launch_gives_to_all_sizes_alike_earns_few_rules():
    rng = random.Random(0)
    shipped = 0
    for _ in range(100):
        luck = [rng.gauss(0, 0.15) for _ in range(3)]
        ratios = [[math.exp(shared + rng.gauss(0, 0.01)) for shared in luck] for _ in range(10)]
        shipped += bool(confirmed(ratios))
    assert shipped <= 5


def test_a_close_call_with_an_outlier_passes_late_and_is_corrected():
    cell = Cell(collective="reduce", nodes=1, ranks=4, bytes=64)
    speedups = [1.16, 1.12, 0.70, 1.19, 1.14, 1.11, 1.21, 1.15, 1.13, 1.17]

    def evidence(launches):
        ratios = [PairedRatio(cell, RING, n, -math.log(s)) for n, s in enumerate(speedups)]
        found = Evidence(Comparisons(candidates=ratios[:launches]))
        found.noise = {cell.scale: Noise(spread=0.06, tail_dof=3, correlation=0, dof=60)}
        return found

    p_values = [evidence(launches).p_value([(cell, RING)]) for launches in (4, 8, 10)]
    gain = evidence(10).gain_if_confirmed([(cell, RING)], 0.03, 0.025 / 32)

    assert p_values == pytest.approx([0.22, 0.0014, 0.0001], rel=0.04)
    assert str(gain) == "1.14x (1.00 to 1.20)"
