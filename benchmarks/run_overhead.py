"""What `run` adds to a launch: installed, and from a bundle's autotune.pyz.

Targets: under 100 ms with 1,000 rules, and under 150 ms to choose among 50 profiles of 100 rules.
The range is 2 to 512 nodes, with six rules for each of three collectives at every count.
A command is timed bare and wrapped, in shuffled turns. For Open MPI it is `mpiexec --version`,
so that the wrapper pays for its check of the library. "No cache" is a start of autotune.pyz with
nowhere to keep bytecode, as in a fresh container. "Python" is a start of Python that does nothing,
in the same turns, and shows how fast the machine was. The exit status is 1 if a target is missed.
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
from itertools import pairwise
from pathlib import Path

from autotune.core.cell import Scale
from autotune.core.config import Config, Value
from autotune.core.gain import Gain
from autotune.profile.bridges import bridges_of
from autotune.profile.document import save_profile
from autotune.profile.model import Profile, Rule
from autotune.profile.target import target_for

BIN = Path(sys.executable).parent
PROFILES = 50
COLLECTIVES = {
    "openmpi": ("allreduce", "allgather", "reduce_scatter_block"),
    "nccl": ("allreduce", "allgather", "reduce_scatter"),
}
CONFIGS: dict[str, dict[str, Value]] = {
    "openmpi": {"algorithm": "recursive_doubling"},
    "nccl": {"algorithm": "tree", "protocol": "ll", "channels": 4},
}


def write_profile(path: Path, backend: str, count: int = 1000, version: str = "0") -> None:
    call = {"collective": "allreduce", "nodes": 1, "ranks": 4, "config": CONFIGS[backend]}
    evidence = {"speedup": 1.2, "low": 1.1, "high": 1.3, "launches": 3, "measured_bytes": [1]}
    rules = [
        {**call, "min_bytes": 1024 * i, "max_bytes": 1024 * i + 1023, "evidence": evidence}
        for i in range(count)
    ]
    document = {
        "format": 1,
        "backend": backend,
        "fingerprint": {"library": f"{backend}-{version}"},
    }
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


def write_folder(folder: Path, backend: str, version: str) -> None:
    """Profiles for as many versions of the library, of which one is installed."""
    folder.mkdir()
    for number in range(PROFILES):
        write_profile(
            folder / f"{number}.json", backend, 100, f"0.{number}" if number else version
        )


def time_ms(command: Sequence[object], env: dict[str, str]) -> float:
    words, start = list(map(str, command)), time.perf_counter()
    subprocess.run(words, check=True, capture_output=True, env=os.environ | env)
    return (time.perf_counter() - start) * 1e3


def added_ms(
    profile: Path, nodes: int, bare: list[str], bundle: Path, options: argparse.Namespace
) -> list[float]:
    """The median time that each way of starting `run` adds, and then Python's own."""
    words = ["run", profile, "--nodes", nodes, "--", *bare]
    bundled = [options.python, bundle / "autotune.pyz", *words]
    cache = {"XDG_CACHE_HOME": str(bundle.with_name("cache"))}
    ways = [
        (bare, {}),
        ([BIN / "autotune", *words], cache),
        (bundled, cache),
        (bundled, {"XDG_CACHE_HOME": os.devnull}),
        ([options.python, "-c", ""], {}),
    ]
    for way in ways:
        time_ms(*way)  # This writes the rules and the bytecode.
    times: list[list[float]] = [[] for _ in ways]
    turns = list(range(len(ways))) * options.repeats
    for turn in random.Random(0).sample(turns, len(turns)):
        times[turn].append(time_ms(*ways[turn]))
    alone, *wrapped, python = map(statistics.median, times)
    return [*(each - alone for each in wrapped), python]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=30)
    parser.add_argument("--python", default=sys.executable, help="for autotune.pyz")
    options = parser.parse_args()
    # An installed package has its bytecode, so a checkout must be allowed to write it.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    mpiexec = shutil.which("mpiexec", path=BIN) or shutil.which("mpiexec")
    commands = {
        "openmpi": [mpiexec, "--version"] if mpiexec else ["true"],
        "nccl": [sys.executable, "-S", "-c", ""],
    }
    heads = ("installed", "pyz", "no cache", "Python", "target")
    print(f"{'added by run':<24}" + "".join(f"{head:>12}" for head in heads))
    is_missed = False
    for backend, bare in commands.items():
        with tempfile.TemporaryDirectory() as scratch:
            single, ranged, folder, bundle = (
                Path(scratch, name) for name in ("one.json", "range.json", "profiles", "bundle")
            )
            write_profile(single, backend)
            write_range(ranged, backend)
            here = target_for(backend).installed(bare, os.environ).get("library", "-0")
            write_folder(folder, backend, here.rpartition("-")[2])
            time_ms([BIN / "autotune", "export", single, "--format=bundle", "--out", bundle], {})
            for name, profile, nodes, target_ms in (
                ("1,000 rules", bundle, 1, 100),
                (f"{PROFILES} profiles", folder, 1, 150),
                ("range", ranged, 300, None),
            ):
                added = added_ms(profile, nodes, bare, bundle, options)
                is_missed |= bool(target_ms and added[1] >= target_ms)
                cells = "".join(f"{ms:>9.0f} ms" for ms in (*added, target_ms) if ms is not None)
                print(f"{f'{backend}, {name}':<24}{cells}", flush=True)
    return int(is_missed)


if __name__ == "__main__":
    sys.exit(main())
