"""The cost model's error and interval coverage on cells that it has not seen.

Usage: python benchmarks/model_accuracy.py [--seed N] [LANDSCAPE.csv ...]
The other cells are replayed once, with noise. Held-out pairs are compared with their
recorded times. The baseline copies the same configuration's ratio from the nearest seen cell.
Not even the default is seen in a held-out cell. The status is 1 if the target is missed.
"""

import argparse
import math
import random
import statistics
import sys
from collections import defaultdict
from pathlib import Path

from threadpoolctl import threadpool_limits

from autotune.backends.replay import NOISE_SIGMA
from autotune.core.config import DEFAULT
from autotune.core.landscape import load_landscape
from autotune.core.measurement import Measurement
from autotune.core.measurement_set import Comparisons
from autotune.model.cost_model import CostModel

ROOT = Path(__file__).parents[1]
PUBLIC = ROOT.parent / "shared" / "data" / "public" / "landscapes"
LANDSCAPES = [ROOT / "examples" / "h100-loopback-nccl.csv", *sorted(PUBLIC.glob("*.csv"))]
SIZE_FOLDS = 3
# The target is a share of landscapes whose held-out scales beat the baseline in error and in gain.
# It was set for five of them, so these two are shown but not counted.
TARGET_SHARE, UNCOUNTED = 0.8, ("alps-nccl-env", "orfeo-thin-openmpi-bcast")


def size_folds(cells):
    """Every third size of each collective and scale."""
    series = defaultdict(list)
    for cell in cells:
        series[cell.series].append(cell)
    return [
        {cell for row in series.values() for cell in row[fold::SIZE_FOLDS]}
        for fold in range(SIZE_FOLDS)
    ]


def scale_folds(cells):
    return [
        {cell for cell in cells if cell.scale == scale}
        for scale in sorted({cell.scale for cell in cells})
    ]


def distance(a, b):
    fields = ("bytes", "ranks", "nodes")
    return sum(abs(math.log2(getattr(a, field) / getattr(b, field))) for field in fields)


def held_out(times, hidden, seed=0):
    """For each hidden pair: its recorded log ratio, the prediction, and the baseline's."""
    noise = random.Random(seed)
    comparisons = Comparisons().add(
        Measurement(cell=cell, config=c, time_us=t.time_us * noise.lognormvariate(0, NOISE_SIGMA))
        for cell in times
        if cell not in hidden
        for c, t in times[cell].items()
    )
    seen = defaultdict(list)
    for comparison in comparisons.candidates:
        seen[comparison.cell.collective, comparison.config].append(comparison)
    pairs = [(cell, c) for cell in sorted(hidden) for c in times[cell] if seen[cell.collective, c]]
    if not pairs:
        return {}
    predictions = CostModel(comparisons, ()).predict(pairs)
    return {
        (cell, c): (
            math.log(times[cell][c].time_us / times[cell][DEFAULT].time_us),
            predictions[cell, c],
            min(seen[cell.collective, c], key=lambda s: distance(s.cell, cell)).log_ratio,
        )
        for cell, c in pairs
    }


def scores(results):
    """A row of the table, and whether the model beats the baseline in error and in gain."""
    cells = defaultdict(list)
    for (cell, _), (truth, prediction, neighbour) in results.items():
        cells[cell].append((truth, prediction.log_ratio, neighbour))
    rows = [row for group in cells.values() for row in group]
    errors = [math.expm1(statistics.median(abs(r[0] - r[n]) for r in rows)) for n in (1, 2)]
    best = [
        sum(min([(0, 0, 0), *group], key=lambda r: r[n])[0] for group in cells.values())
        for n in range(3)
    ]
    inside = [(truth, p.low <= truth <= p.high) for truth, p, _ in results.values()]
    picks = defaultdict(list)
    for (cell, _), (truth, p, _) in results.items():
        if p.log_ratio < 0:
            picks[cell].append((p.log_ratio, p.low <= truth <= p.high))
    coverage = statistics.fmean(is_inside for _, is_inside in inside)
    of_picks = statistics.fmean(min(g)[1] for g in picks.values()) if picks else math.nan
    width = math.exp(statistics.median(p.high - p.low for _, p, _ in results.values()))
    text = (
        f"{len(rows):>6}{errors[0]:>7.1%}{errors[1]:>7.1%}{best[1] / best[0]:>7.2f}"
        f"{best[2] / best[0]:>7.2f}{coverage:>7.0%}{of_picks:>7.0%}{width:>7.2f}"
    )
    return text, errors[0] < errors[1] and best[1] < best[2]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("landscapes", nargs="*", type=Path, default=LANDSCAPES)
    parser.add_argument("--seed", type=int, default=0, help="of the replayed noise")
    options = parser.parse_args()
    print("Replayed. NN is the nearest neighbour. Width is the 95% interval's high over its low.")
    print(f"{'':<42}{'median error':>14}{'gain captured':>14}{'coverage':>14}")
    names = ("model", "NN", "model", "NN", "all", "picks", "width")
    print(f"{'landscape':<26}{'held out':<10} pairs" + "".join(f"{n:>7}" for n in names))
    wins = []
    for path in options.landscapes:
        recorded = load_landscape(path).times
        times = {cell: recorded[cell] for cell in sorted(recorded) if DEFAULT in recorded[cell]}
        for name, folds in (("sizes", size_folds), ("scales", scale_folds)):
            results = {}
            for hidden in folds(times):
                results |= held_out(times, hidden, options.seed)
            if results:
                text, is_better = scores(results)
                wins += [is_better] if name == "scales" and path.stem not in UNCOUNTED else []
                print(f"{path.stem:<26}{name:<10}{text}", flush=True)
    print(f"On held-out scales the model beats NN in both on {sum(wins)} of {len(wins)}.")
    return int(sum(wins) < TARGET_SHARE * len(wins))


if __name__ == "__main__":
    with threadpool_limits(1):
        sys.exit(main())
