"""False rules, and reported against true gains, on replays of made-up noisy landscapes.

Usage: python benchmarks/real_noise.py [--seeds 100]
"""

import argparse
import random
import statistics
import sys
import tempfile
from pathlib import Path

from joblib import Parallel, delayed

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))

import autotune  # noqa: E402
from tests.support.landscapes import write_biased_landscape  # noqa: E402

# 90% of a sweep of 32 cells and 7 configurations, at 20 ms each.
BUDGET_S = 0.9 * 32 * 7 * 0.02
# Each seed gets launches of its own, several times as many as a run makes.
LAUNCHES = 100


def no_gain(cell, algorithm):
    return 1


def small_gains(cell, algorithm):
    return 1 / (1 + 0.025 * algorithm)


def mixed_gains(cell, algorithm):
    return 1 / random.Random(f"{cell.collective}{algorithm}").uniform(0.9, 1.35)


def shipped(ratio, bias, seed):
    """The reported gain and the true speedup of each rule of one run."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "landscape.csv")
        write_biased_landscape(path, ratio, bias=bias, seed=seed, launches=LAUNCHES)
        settings = {"replay": path, "budget": f"{BUDGET_S:.3f}", "seed": seed, "report": False}
        rules = autotune.tune(Path(folder, "run"), **settings).rules
    return [
        (rule.gain, 1 / ratio(rule.measured_cells()[0], int(rule.config["algorithm"][1:])))
        for rule in rules
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=100)
    seeds, missed = range(parser.parse_args().seeds), False

    def runs(ratio, bias):
        return Parallel(n_jobs=-1)(delayed(shipped)(ratio, bias, seed) for seed in seeds)

    print(f"Replayed, {len(seeds)} seeds, 32 cells, 90% of a sweep.")
    for bias in (0, 0.1):
        share = statistics.fmean(map(bool, runs(no_gain, bias)))
        missed |= share > 0.05
        print(f"no gain, {bias:.0%} bias: {share:.0%} of runs ship a rule (target 5%)")
    for ratio in (small_gains, mixed_gains):
        rules = [rule for run in runs(ratio, 0.1) for rule in run]
        reported = statistics.geometric_mean(gain.speedup for gain, _ in rules)
        true = statistics.geometric_mean(truth for _, truth in rules)
        covered = statistics.fmean(gain.low <= truth <= gain.high for gain, truth in rules)
        missed |= abs(reported / true - 1) > 0.03 or covered < 0.9
        print(
            f"{ratio.__name__.replace('_', ' ')}, 10% bias: {len(rules)} rules, reported "
            f"{reported:.3f}x, true {true:.3f}x, {reported / true - 1:+.1%} (target 3%); "
            f"{covered:.0%} of intervals cover (target 90%)"
        )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
