"""What `autotune run` adds to a launch, with 1,000 rules. Target: under 200 ms.

A command is timed bare and wrapped, in shuffled turns. For Open MPI it is `mpiexec --version`,
so that the wrapper pays for its check of the library. The exit status is 1 if a row misses.
"""

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BIN = Path(sys.executable).parent
RULES = 1000
TARGET_MS = 200
CONFIGS = {
    "openmpi": {"algorithm": "recursive_doubling"},
    "nccl": {"algorithm": "tree", "protocol": "ll", "channels": 4},
}


def write_profile(path: Path, backend: str) -> None:
    call = {"collective": "allreduce", "nodes": 1, "ranks": 4, "config": CONFIGS[backend]}
    evidence = {"speedup": 1.2, "low": 1.1, "high": 1.3, "launches": 3, "measured_bytes": [1]}
    rules = [
        {**call, "min_bytes": 1024 * i, "max_bytes": 1024 * i + 1023, "evidence": evidence}
        for i in range(RULES)
    ]
    document = {"format": 1, "backend": backend, "fingerprint": {"library": f"{backend}-0"}}
    path.write_text(json.dumps(document | {"rules": rules}, indent=2))


def time_ms(command: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    return (time.perf_counter() - start) * 1e3


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=30)
    repeats = parser.parse_args().repeats
    # An installed package has its bytecode, so a checkout must be allowed to write it.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    time_ms([str(BIN / "autotune"), "run", "--help"])
    mpiexec = shutil.which("mpiexec", path=BIN) or shutil.which("mpiexec")
    commands = {
        "openmpi": [mpiexec, "--version"] if mpiexec else ["true"],
        "nccl": [sys.executable, "-c", ""],
    }
    print(f"{'profile':<9}{'first run':>12}{'bare':>12}{'wrapped':>12}{'added':>12}")
    added = []
    for backend, bare in commands.items():
        with tempfile.TemporaryDirectory() as folder:
            write_profile(Path(folder, "profile.json"), backend)
            wrapped = [str(BIN / "autotune"), "run", folder, "--", *bare]
            first = time_ms(wrapped)  # This one writes the rules.
            times: dict[bool, list[float]] = {False: [], True: []}
            for is_wrapped in random.Random(0).sample([False, True] * repeats, 2 * repeats):
                times[is_wrapped].append(time_ms(wrapped if is_wrapped else bare))
        before, after = map(statistics.median, times.values())
        added.append(after - before)
        cells = "".join(f"{ms:>9.1f} ms" for ms in (first, before, after, added[-1]))
        print(f"{backend:<9}{cells}")
    return int(max(added) >= TARGET_MS)


if __name__ == "__main__":
    sys.exit(main())
