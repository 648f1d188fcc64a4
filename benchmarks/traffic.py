"""Counting the traffic of 8,192 ranks, scattered over 2,048 nodes in 64 groups, takes seconds."""

import random
import sys
import time

from autotune.algorithms.placement import Placement
from autotune.algorithms.traffic import count_traffic
from autotune.worker.schedules import SCHEDULES

RANKS, TARGET_S = 8192, 5


def main():
    nodes = [rank // 4 for rank in random.Random(0).sample(range(RANKS), RANKS)]
    placement = Placement(nodes=[f"n{n}" for n in nodes], groups=[f"g{n // 32}" for n in nodes])
    slowest_s = 0
    for collective, names in SCHEDULES.items():
        for name in names:
            started = time.perf_counter()
            messages = count_traffic(collective, name, placement).messages
            seconds = time.perf_counter() - started
            slowest_s = max(slowest_s, seconds)
            print(f"{collective:<15}{name:<20}{messages:>13,} messages {seconds:6.2f} s")
    return int(slowest_s > TARGET_S)


if __name__ == "__main__":
    sys.exit(main())
