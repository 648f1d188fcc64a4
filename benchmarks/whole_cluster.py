"""Gain captured at 30 s a launch, over lists and ranges of scales, and the time that `plan` takes.

Usage: python benchmarks/whole_cluster.py [--seeds 5]
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from joblib import Parallel, delayed

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT))

import autotune  # noqa: E402
from autotune.core.landscape import load_landscape  # noqa: E402
from tests.support.landscapes import (  # noqa: E402
    chosen_ratios,
    gain_captured,
    write_formula_landscape,
)

PUBLIC = ROOT.parent / "shared" / "data" / "public" / "landscapes"
PLAN_TARGET_S = 5


def cases(folder):
    """A landscape, the run's settings, and the least gain captured."""
    formulas = write_formula_landscape(folder / "formulas.csv", range(2, 65))
    return [
        (PUBLIC / "leonardo-openmpi.csv", {"budget": 641}, 0.88),
        (PUBLIC / "fugaku-fujitsumpi.csv", {"budget": 554}, 0.88),
        (PUBLIC / "orfeo-thin-openmpi-bcast.csv", {"budget": 900, "ranks": "2:48"}, 0.65),
        (formulas, {"budget": 900, "nodes": "2:64"}, 0.70),
        # This one has the noise of recorded launches, and no target.
        (ROOT / "examples" / "h100-loopback-nccl-by-launch.csv", {"budget": 900}, 0),
    ]


def replay(path, settings, seed):
    """Gain captured, and the share of cells over 5% slower."""
    with tempfile.TemporaryDirectory() as out:
        profile = autotune.tune(
            out, replay=path, launch_cost="30s", seed=seed, report=False, **settings
        )
    landscape = load_landscape(path)
    slower = statistics.fmean(ratio > 1.05 for ratio in chosen_ratios(profile, landscape).values())
    return gain_captured(profile, landscape), slower


def plan_s(folder, nodes):
    cluster = folder / "cluster.yaml"
    cluster.write_text("launcher: slurm\nranks_per_node: 8\n")
    command = [sys.executable, "-m", "autotune", "plan", "--cluster", cluster, "--budget", "2h"]
    started = time.perf_counter()
    subprocess.run(
        [*command, "--backend", "nccl", "--nodes", nodes], check=True, capture_output=True
    )
    return time.perf_counter() - started


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    seeds, missed = range(parser.parse_args().seeds), False
    print(f"Replayed at 30 s a launch, {len(seeds)} seeds, confirmation included.")
    print(f"{'landscape':<30}{'budget':>7}{'target':>8}{'model':>8}{'slower':>8}{'sweep':>8}")
    with tempfile.TemporaryDirectory() as folder:
        for path, settings, target in cases(Path(folder)):
            if not path.exists():
                print(f"skipped: {path} is absent")
                continue
            (gain, slower), (plain, _) = (
                map(statistics.fmean, zip(*runs, strict=True))
                for strategy in ("model", "exhaustive")
                for own in [settings | {"strategy": strategy}]
                for runs in [Parallel(n_jobs=-1)(delayed(replay)(path, own, n) for n in seeds)]
            )
            missed |= gain < target or slower > (0.02 if len(settings) > 1 else 0.01)
            print(
                f"{path.stem:<30}{settings['budget']:>5} s{target or '':>8}{gain:>8.3f}"
                f"{slower:>8.1%}{plain:>8.3f}",
                flush=True,
            )
        every_count = ",".join(map(str, range(1, 513)))
        for name, nodes in (("a range", "1:512"), ("a list", every_count)):
            seconds = plan_s(Path(folder), nodes)
            missed |= seconds > PLAN_TARGET_S
            print(f"plan for 1 to 512 nodes as {name}: {seconds:.1f} s (target {PLAN_TARGET_S} s)")
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
