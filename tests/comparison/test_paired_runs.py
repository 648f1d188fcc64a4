import math
import random

import pytest
from scipy import stats

from autotune.comparison.paired_runs import Reading, RunPair, paired_change


def pairs_of(values, resolution=0.0):
    return [RunPair(Reading(a, resolution), Reading(b, resolution)) for a, b in values]


def test_the_interval_is_students_on_log_ratios():
    values = [(10, 8), (20, 17), (15, 11), (12, 10)]
    change = paired_change(pairs_of(values))
    expected = stats.ttest_1samp([math.log(a / b) for a, b in values], 0).confidence_interval()
    assert (change.low, change.high) == pytest.approx([math.exp(end) for end in expected])
    assert change.speedup == pytest.approx(change.default / change.tuned)
    assert change.verdict == "faster"
    assert paired_change(pairs_of(values), higher_is_better=True).verdict == "slower"


def test_noise_passes_for_a_difference_in_one_table_of_twenty():
    noise = random.Random(1).lognormvariate

    def shows_a_difference():
        pairs = pairs_of([(noise(0, 0.2), noise(0, 0.2)) for _ in range(4)])
        return paired_change(pairs, among=4).verdict != "no difference shown"

    assert 0.02 < sum(any(shows_a_difference() for _ in range(4)) for _ in range(600)) / 600 < 0.08


def test_one_step_of_a_rounded_metric_proves_little():
    change = paired_change(pairs_of([(12, 11)] * 5, resolution=1))
    assert change.low < 1.02 and change.high > 1.16
