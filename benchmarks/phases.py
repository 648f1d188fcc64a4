"""The cost of a tag, on and off, and whether the parts add up to the untagged time."""

import sys
import tempfile
import timeit
from pathlib import Path
from time import perf_counter_ns

from autotune.algorithms.phase_timing import time_phases
from autotune.core.spec import Spec
from autotune.launchers.cluster import Cluster
from autotune.worker.reference import Tags
from autotune.worker.schedules import SCHEDULES

CALLS, TOLERANCE = 20_000, 0.10


def tag_ns(are_on):
    def once():
        tags = Tags(perf_counter_ns, lambda start, end: end - start)
        tags.are_on = are_on
        return timeit.timeit("with tags('step'): pass", globals={"tags": tags}, number=CALLS)

    return min(once() for _ in range(9)) / CALLS * 1e9


def main():
    print(f"A tag costs {tag_ns(True):.0f} ns when on and {tag_ns(False):.0f} ns when off.")
    print("Sum of the parts over the untagged time, 2 ranks, at 1, 4 and 16 MiB:")
    worst = 0
    for collective in SCHEDULES:
        spec = Spec(backend="openmpi", collectives=collective, ranks=2, sizes="1MiB:16MiB")
        with tempfile.TemporaryDirectory() as out:
            found, _ = time_phases(spec, Cluster(), [], Path(out))
        for name in SCHEDULES[collective]:
            large = [b for b in found if b.algorithm == name and b.cell.bytes >= 2**20]
            ratios = [sum(b.parts_us.values()) / b.untagged_us for b in large]
            worst = max(worst, *(abs(ratio - 1) for ratio in ratios))
            print(f"  {collective:<15}{name:<20}", *(f"{ratio:.2f}" for ratio in ratios))
    print(f"Worst difference: {worst:.1%} (target {TOLERANCE:.0%})")
    return int(worst > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
