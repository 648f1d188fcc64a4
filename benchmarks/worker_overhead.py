"""The worker's times against a plain C loop over the same MPI calls. Target: 2 us or 5%.

Launches differ by far more than that, so both loops run in the same ranks, on the same buffers
and communicator, in shuffled blocks. A second C loop shows how much of a difference is noise.
The exit status is 1 if a row misses the target.
"""

import argparse
import ctypes
import random
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from autotune.core.cell import Scale, nearest_cell
from autotune.core.units import format_size

COLLECTIVES = (
    "allreduce",
    "broadcast",
    "allgather",
    "alltoall",
    "reduce_scatter_block",
    "scatter",
)
SIZES = (32, 2**10, 2**15, 2**20)
TARGET_US, TARGET_SHARE = 2.0, 0.05
CALLS = 15


def launch(options):
    from autotune.launchers.base import Job
    from autotune.launchers.cluster import load_cluster
    from autotune.launchers.mpiexec import Mpiexec

    launcher, here = Mpiexec(load_cluster(options.cluster)), Path(__file__).absolute()
    with tempfile.TemporaryDirectory() as folder:
        loop = f"{folder}/loop.so"
        arguments = [str(here), "--rounds", str(options.rounds), "--loop", loop]
        job = Job(
            library="openmpi", scale=Scale(nodes=1, ranks=options.ranks), arguments=arguments
        )
        command = launcher.command(job)
        mpicc = Path(command[0]).with_name("mpicc")
        build = [mpicc, "-O2", "-shared", "-fPIC", "-o", loop, here.with_suffix(".c")]
        subprocess.run(build, check=True)
        return subprocess.run(command, env=launcher.environment(job)).returncode


def time_in_c(loop, library, operation, cell, comm):
    times_us = np.empty(1 + CALLS)
    sends, receives = (
        np.array([buffer.ctypes.data for buffer in buffers], np.uintp)
        for buffers in zip(*operation._sets, strict=True)
    )
    status = loop.time_calls(
        cell.collective.encode(),
        sends.ctypes,
        receives.ctypes,
        len(sends),
        cell.bytes // 4,
        ctypes.c_void_p(comm.handle),
        ctypes.c_void_p(library.side.handle),
        len(times_us),
        times_us.ctypes,
    )
    if status:
        library.abort()
    return times_us[1:]  # The first call warms up, as the worker's does.


def medians_us(loop, library, cell, rounds):
    """Of the slowest rank, for the worker, C, and C again."""
    comm = library.switch_to(cell.collective, {"kind": "default"})
    operation = library.prepare(cell.collective, cell.bytes)
    operation.use(comm)
    in_c = partial(time_in_c, loop, library, operation, cell, comm)
    timers = [partial(operation.time_us, CALLS, True), in_c, in_c]
    samples, shuffler = [[], [], []], random.Random(0)
    for _ in range(rounds):
        for arm in shuffler.sample(range(3), 3):
            samples[arm].append(library.slowest(timers[arm]()))
    return [float(np.median(blocks)) for blocks in samples]


def measure(options):
    from autotune.libraries.openmpi.worker import connect

    library = connect()
    loop, scale = ctypes.CDLL(options.loop), Scale(nodes=1, ranks=library.size)
    cells = [nearest_cell(name, scale, size, 4) for name in COLLECTIVES for size in SIZES]
    # Printing wakes the launcher, so it waits until all is timed.
    rows = [medians_us(loop, library, cell, options.rounds) for cell in cells]
    if library.rank:
        return 0
    print(f"{library.version()}, {scale}, median of {options.rounds * CALLS} calls, in us")
    print(f"{'':30}{'worker':>10}{'C':>10}{'extra':>10}{'C vs C':>10}  target")
    missed = 0
    for cell, (worker_us, c_us, again_us) in zip(cells, rows, strict=True):
        is_met = abs(worker_us - c_us) <= max(TARGET_US, TARGET_SHARE * c_us)
        missed += not is_met
        print(
            f"{cell.collective:22}{format_size(cell.bytes):>8}{worker_us:10.2f}{c_us:10.2f}"
            f"{worker_us - c_us:+10.2f}{again_us - c_us:+10.2f}  {'met' if is_met else 'MISSED'}"
        )
    print(f"{len(cells) - missed} of {len(cells)} within {TARGET_US:g} us or {TARGET_SHARE:.0%}")
    return int(missed > 0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--cluster", type=Path, help="a cluster file, to choose another Open MPI")
    parser.add_argument("--loop", help=argparse.SUPPRESS)
    chosen = parser.parse_args()
    sys.exit(measure(chosen) if chosen.loop else launch(chosen))
