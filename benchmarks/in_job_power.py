"""How often `compare --in-job` finds a planted gain, and claims one that is not there.

Step times are simulated. The schedule and the verdict are the product's. Nothing is timed.

    python -m benchmarks.in_job_power [--seeds 400] [--first-seed 0]
"""

import argparse

import numpy as np

from autotune.workloads.tracer.agreement import PROFILE
from tests.support.step_times import KINDS, simulate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=400)
    parser.add_argument("--first-seed", type=int, default=0)
    options = parser.parse_args()
    print(f"{'':24}{'3% found':>20}{'claimed with no gain':>24}{'in any row':>12}")
    print(f"{'variants':24}{0:>14}{4:>6}{0:>18}{4:>6}{4:>12}")
    for number, (name, kind) in enumerate(KINDS.items()):
        outcomes = []
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            times = kind(np.random.default_rng([number, seed]))
            results = [simulate(times, gain, n, seed) for gain in (0.03, 0) for n in (0, 4)]
            in_a_row = any(c.low > 1 for arm, c in results[-1].changes.items() if arm >= PROFILE)
            outcomes.append([*(result.verdict == "faster" for result in results), in_a_row])
        shares = zip(np.mean(outcomes, axis=0), (14, 6, 18, 6, 12), strict=True)
        print(f"{name:24}" + "".join(f"{share:>{width}.1%}" for share, width in shares))


if __name__ == "__main__":
    main()
