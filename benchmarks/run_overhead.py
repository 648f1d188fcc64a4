"""What `autotune run` adds to a launch, with 1,000 rules or a range. Target: under 200 ms.

The range is 2 to 512 nodes, with six rules for each of three collectives at every count.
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
from collections.abc import Sequence
from itertools import pairwise, product
from pathlib import Path

from autotune.core.cell import Scale
from autotune.core.config import Config, Value
from autotune.core.measurement import Gain
from autotune.profile.bridges import bridges_of
from autotune.profile.document import save_profile
from autotune.profile.model import Profile, Rule

BIN = Path(sys.executable).parent
RULES = 1000
TARGET_MS = 200
COLLECTIVES = {
    "openmpi": ("allreduce", "allgather", "reduce_scatter_block"),
    "nccl": ("allreduce", "allgather", "reduce_scatter"),
}
CONFIGS: dict[str, dict[str, Value]] = {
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


def write_range(path: Path, backend: str) -> None:
    """The powers of two are measured, and every count between them is bridged."""
    measured = [Scale(nodes=2**n, ranks=8 * 2**n) for n in range(1, 10)]

    def rules_at(node_counts: Sequence[int]) -> list[Rule]:
        return [
            Rule(
                collective=collective,
                nodes=nodes,
                ranks=8 * nodes,
                min_bytes=16**n,
                max_bytes=16 ** (n + 1) - 1,
                config=Config(CONFIGS[backend]),
                gain=Gain(speedup=1.2, low=1.1, high=1.3, launches=3),
            )
            for collective in COLLECTIVES[backend]
            for nodes in node_counts
            for n in range(1, 7)
        ]

    bridges = [
        bridge
        for below, above in pairwise(measured)
        for bridge in bridges_of(rules_at(range(below.nodes + 1, above.nodes)), (below, above))
    ]
    profile = Profile(
        backend=backend,
        rules=tuple(rules_at([scale.nodes for scale in measured])),
        bridges=tuple(bridges),
        fingerprint={"library": f"{backend}-0"},
    )
    save_profile(profile, path)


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
    print(f"{'profile':<15}{'first run':>12}{'bare':>12}{'wrapped':>12}{'added':>12}")
    added = []
    kinds = {"": (write_profile, "1"), ", range": (write_range, "300")}
    for (backend, bare), (kind, (write, nodes)) in product(commands.items(), kinds.items()):
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder, "profile.json"), backend)
            wrapped = [str(BIN / "autotune"), "run", folder, "--nodes", nodes, "--", *bare]
            first = time_ms(wrapped)  # This one writes the rules.
            times: dict[bool, list[float]] = {False: [], True: []}
            for is_wrapped in random.Random(0).sample([False, True] * repeats, 2 * repeats):
                times[is_wrapped].append(time_ms(wrapped if is_wrapped else bare))
        before, after = map(statistics.median, times.values())
        added.append(after - before)
        cells = "".join(f"{ms:>9.1f} ms" for ms in (first, before, after, added[-1]))
        print(f"{backend + kind:<15}{cells}")
    return int(max(added) >= TARGET_MS)


if __name__ == "__main__":
    sys.exit(main())
