"""What `tune` finds by itself on 2 ranks of one node. Target: 1.3x in each case, by the C program.

Each case is one tuning of 150 s with no setting of Open MPI's. Its verdict is printed, with what
the launch knobs cost elsewhere. The C program then times the case's calls in pairs of launches.
The exit status is 1 if a case misses the target.
"""

import argparse
import os
import statistics
import sys
import tempfile
from pathlib import Path

from independent_judge import AS_ROOT, BIN, HEAPS, Call, Judge, build, output_of, speedup

TARGET = 1.3
# By collective: the sizes that are tuned and judged, and further options.
CASES = {
    "broadcast": ((256, 512, 1024), ("--assume-builtin-ops",)),
    "reduce_scatter": ((16 * 1024,), ()),
}
SITE = {**AS_ROOT, **os.environ}


def delivered(collective, program, folder, options):
    sizes, further = CASES[collective]
    run, listed = folder / collective, ",".join(map(str, sizes))
    settings = ("--backend", "openmpi", "--ranks", 2, "--budget", options.budget)
    settings += ("--collectives", collective, "--sizes", listed, "--seed", options.seed, *further)
    print("$ autotune tune", *settings, flush=True)
    print(output_of(BIN / "autotune", "tune", "--out", run, *settings, env=SITE), flush=True)
    calls = [Call(collective, size) for size in sizes]
    found = Judge(program, run / "profile.json", 2, SITE).pairs(calls, options.pairs)
    for call in calls:
        each = ", ".join(f"{speedup(found[call, heap]):.2f}x in a {heap} heap" for heap in HEAPS)
        print(f"By the C program, {collective} of {call.bytes} B: {each}")
    return statistics.geometric_mean(map(speedup, found.values()))


def main(options, folder):
    program = build(folder)
    found = {name: delivered(name, program, folder, options) for name in options.cases}
    for name, mean in found.items():
        print(f"{name}: {mean:.2f}x, which {'meets' if mean >= TARGET else 'MISSES'} {TARGET}x")
    return int(min(found.values()) < TARGET)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--budget", default="150s", help="of each tuning")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--pairs", type=int, default=15, help="of the C program's launches")
    parser.add_argument("--keep", type=Path, help="a folder for the tunings")
    chosen = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        (chosen.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        sys.exit(main(chosen, (chosen.keep or Path(scratch)).absolute()))
