"""Calls without a rule, with and without MPICH's deployed trees. Target: no slower.

A tree in a file replaces MPICH's own, so each side needs its own launches. They alternate, and a
second untouched series shows the noise. A row misses, and the exit status is 1, if its 99%
interval lies wholly above 1.03.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

BIN = Path(sys.executable).parent
RULES = {
    "allreduce": "ring",
    "allgather": "ring",
    "alltoall": "pairwise",
    "broadcast": "scatter_ring_allgather",
    "reduce": "binomial",
    "reduce_scatter_block": "pairwise",
}
SIDES = ("default", "again", "deployed")


def time_calls() -> None:
    """On each rank. Every size is below or above the rules' range."""
    from mpi4py import MPI

    comm, times = MPI.COMM_WORLD, {}
    for size in (64, 65536):
        a, b = np.ones(size // 4, np.float32), np.ones(size // 4, np.float32)
        block = len(a) // comm.size
        a, b = a[: block * comm.size], b[: block * comm.size]
        counts = [block] * comm.size
        calls = {
            "barrier": (comm.Barrier,),
            "scan": (comm.Scan, a, b),
            "gather": (comm.Gather, a[:block], b),
            "allgatherv": (comm.Allgatherv, a[:block], [b, counts]),
            "alltoallv": (comm.Alltoallv, [a, counts], [b, counts]),
            "iallreduce": (lambda *buffers: comm.Iallreduce(*buffers).Wait(), a, b),
            "allreduce": (comm.Allreduce, a, b),
            "broadcast": (comm.Bcast, a),
            "alltoall": (comm.Alltoall, a, b),
        }
        for name, (call, *arguments) in calls.items():
            samples = []
            for _ in range(300):
                comm.Barrier()
                start = time.perf_counter_ns()
                call(*arguments)
                samples.append(time.perf_counter_ns() - start)
            slowest = np.max(comm.allgather(samples), axis=0)
            times["barrier" if name == "barrier" else f"{name} {size} B"] = (
                np.median(slowest) / 1e3
            )
    if comm.rank == 0:
        print(json.dumps(times))


def launch_all(prefix: Path, ranks: int, launches: int, folder: Path) -> dict[str, list[dict]]:
    place = {"nodes": 1, "ranks": ranks, "min_bytes": 1024, "max_bytes": 8191}
    rules = [{"collective": c, **place, "config": {"algorithm": a}} for c, a in RULES.items()]
    profile = folder / "profile.json"
    profile.write_text(json.dumps({"format": 1, "backend": "mpich", "rules": rules}))
    command = [prefix / "bin" / "mpiexec", "-n", str(ranks), "-bind-to", "core"]
    command += [sys.executable, __file__, "--as-rank"]
    library = str(prefix / "lib" / "libmpi.so.12")
    env = {**os.environ, "MPI4PY_LIBMPI": library, "MPI4PY_RC_THREAD_LEVEL": "single"}
    times, shuffler = {side: [] for side in SIDES}, random.Random(0)
    for _ in range(launches):
        for side in shuffler.sample(SIDES, len(SIDES)):
            wrapper = [BIN / "autotune", "run", profile, "--"] * (side == "deployed")
            said = subprocess.check_output([*wrapper, *command], env=env, stdin=subprocess.DEVNULL)
            times[side].append(json.loads(said))
    return times


def main() -> int:
    from scipy import stats

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prefix", type=Path, default=BIN.parent / "mpich", help="where MPICH is")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--launches", type=int, default=20, help="for each side, at least 2")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        times = launch_all(options.prefix, options.ranks, max(options.launches, 2), Path(folder))
    print(f"{'call':<20}{'default us':>11}{'noise':>7}{'deployed':>10}  99% interval")
    missed = False
    for name in times["default"][0]:
        default, again, deployed = (np.log([t[name] for t in times[side]]) for side in SIDES)
        low, high = np.exp(stats.ttest_rel(deployed, default).confidence_interval(0.99))
        missed |= low > 1.03
        print(
            f"{name:<20}{np.exp(default.mean()):>11.1f}{np.exp((again - default).mean()):>7.2f}"
            f"{np.exp((deployed - default).mean()):>10.2f}  {low:.2f} to {high:.2f}"
        )
    return int(missed)


if __name__ == "__main__":
    sys.exit(time_calls() if "--as-rank" in sys.argv else main())
