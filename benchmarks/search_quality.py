"""Gain captured on replayed landscapes, by strategy, at equal shares of one full sweep.

Usage: python benchmarks/search_quality.py [--seeds 8] [--strategies model,tpe] [LANDSCAPE.csv ...]
"""

import argparse
import statistics
import sys
import tempfile
from collections import Counter
from pathlib import Path

from joblib import Parallel, delayed

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))

import autotune  # noqa: E402
from autotune.backends.replay import Replay  # noqa: E402
from autotune.core.landscape import load_landscape  # noqa: E402
from autotune.core.spec import Spec  # noqa: E402
from autotune.runs.folder import RunFolder  # noqa: E402
from tests.support.landscapes import chosen_ratios, gain_captured  # noqa: E402

PUBLIC = ROOT.parent / "shared" / "data" / "public" / "landscapes"
MPI = [
    PUBLIC / f"{name}.csv" for name in ("leonardo-openmpi", "fugaku-fujitsumpi", "lumi-craympich")
]
NCCL = [ROOT / "examples" / "h100-loopback-nccl.csv"]
NCCL_BY_LAUNCH = [ROOT / "examples" / "h100-loopback-nccl-by-launch.csv"]
# Landscapes, the budget's share of a sweep, and the target for their mean.
CASES = [
    (MPI, 0.10, 0.80),
    (MPI, 0.25, 0.90),
    (NCCL, 0.50, 0.70),
    (NCCL, 1.00, 0.90),
    (NCCL_BY_LAUNCH, 1.00, 0.65),
    (NCCL_BY_LAUNCH, 3.00, 0.75),
]


def replay(path, share, strategy, seed):
    """Gain captured, the share of cells over 5% slower, and the most launches at one scale."""
    landscape, cost_s = load_landscape(path), Replay(Spec(), path).cost_s
    sweep_s = sum(
        cost_s(0, t.time_us, False) for ts in landscape.times.values() for t in ts.values()
    )
    with tempfile.TemporaryDirectory() as out:
        settings = {"budget": f"{share * sweep_s:.3f}", "strategy": strategy, "seed": seed}
        profile = autotune.tune(out, replay=path, report=False, **settings)
        launches = {(m.cell.scale, m.launch) for m in RunFolder(Path(out)).read_measurements()}
    slower = statistics.fmean(ratio > 1.05 for ratio in chosen_ratios(profile, landscape).values())
    most_launches = max(Counter(scale for scale, _ in launches).values(), default=0)
    return gain_captured(profile, landscape), slower, most_launches


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("landscapes", nargs="*", type=Path)
    parser.add_argument("--seeds", type=int, default=8)
    parser.add_argument("--strategies", default="model,tpe,random,exhaustive")
    options = parser.parse_args()
    strategies, seeds = options.strategies.split(","), range(options.seeds)
    given = [([path], share, None) for path in options.landscapes for share in (0.1, 0.25, 0.5, 1)]
    print(
        f"Replayed, {options.seeds} seeds, confirmation included. Launches: the most at a scale."
    )
    print(f"{'landscape':<30}{'budget':>7}", *(f"{s:>10}" for s in strategies), " slower launches")
    missed = False
    for paths, share, target in given or CASES:
        if not all(path.exists() for path in paths):
            print(f"skipped: {paths[0].parent} is absent")
            continue
        gains = []
        for path in paths:
            runs = [
                Parallel(n_jobs=-1)(delayed(replay)(path, share, s, n) for n in seeds)
                for s in strategies
            ]
            gains.append([statistics.fmean(run[0] for run in own) for own in runs])
            slower = statistics.fmean(run[1] for run in runs[0])
            launches = max(run[2] for run in runs[0])
            missed |= slower > 0.01
            print(
                f"{path.stem:<30}{share:>7.0%}",
                *(f"{g:>10.3f}" for g in gains[-1]),
                f"{slower:>7.1%}{launches:>9}",
            )
        if target:
            means = [statistics.fmean(column) for column in zip(*gains, strict=True)]
            missed |= means[0] < target
            print(f"{f'  mean, target {target:.2f}':<37}", *(f"{mean:>10.3f}" for mean in means))
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
