"""Resuming a run with a million measurements: under 10 s and 1 GB until it measures again."""

import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from autotune.core.cell import COLLECTIVES
from autotune.core.landscape import load_landscape
from autotune.core.measurement import Measurement
from autotune.core.spec import Spec
from autotune.launchers.cluster import Cluster
from autotune.runs import journal
from autotune.runs.folder import RunFolder
from autotune.runs.session import Control
from autotune.tuning.job import run_tuning
from tests.support.landscapes import write_landscape

MEASUREMENTS, TARGET_S, TARGET_MB = 1_000_000, 10, 1000


def fill(folder, landscape):
    """Leave a stopped run with whole sweeps of made-up measurements, one launch a sweep."""
    run_tuning(
        Spec(replay=landscape, budget="100h"),
        Cluster(),
        folder.path,
        Control(stop_reason="stopped"),
    )
    times, rng = load_landscape(landscape).times, random.Random(0)
    pairs = [(cell, config, t.time_us) for cell in times for config, t in times[cell].items()]
    for launch in range(1, -(-MEASUREMENTS // len(pairs)) + 1):
        samples = {"max_us": [12.34] * 10}
        common = {"launch": launch, "n_samples": 10, "cost_s": 0.02, "at_s": 1.0, "raw": samples}
        journal.append(
            folder.journal_path,
            (
                Measurement(
                    cell=cell, config=config, time_us=t * rng.lognormvariate(0, 0.03), **common
                )
                for cell, config, t in pairs
            ),
        )


def main():
    with tempfile.TemporaryDirectory() as scratch:
        ratios = {f"algorithm{n}": 0.7 + 0.1 * n for n in range(9)}
        landscape = write_landscape(
            Path(scratch, "times.csv"), ratios, collectives=COLLECTIVES, ranks=(2, 4, 8, 16, 32)
        )
        folder = RunFolder(Path(scratch, "run"))
        fill(folder, landscape)
        size = folder.journal_path.stat().st_size
        command = [
            sys.executable,
            "-m",
            "autotune",
            "tune",
            "--replay",
            landscape,
            "--budget",
            "100h",
        ]
        started = time.monotonic()
        process = subprocess.Popen([*command, "--out", folder.path], stderr=subprocess.DEVNULL)
        while folder.journal_path.stat().st_size == size and time.monotonic() < started + 300:
            time.sleep(0.02)
        seconds = time.monotonic() - started
        os.kill(process.pid, signal.SIGKILL)
        megabytes = os.wait4(process.pid, 0)[2].ru_maxrss / 1000
    print(f"{MEASUREMENTS:,} measurements ({size / 1e6:.0f} MB): the next is stored after")
    print(f"{seconds:.1f} s (target {TARGET_S}), with {megabytes:.0f} MB (target {TARGET_MB})")
    return int(seconds > TARGET_S or megabytes > TARGET_MB)


if __name__ == "__main__":
    sys.exit(main())
