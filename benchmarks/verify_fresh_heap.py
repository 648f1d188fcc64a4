"""`verify` against the independent judge, on a rule that gains only in a warm heap.

Target: wherever the C program shows that the rule loses in a new process, `verify` exits 1.
The exit status is 1 if `verify` misses such a loss.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import independent_judge as independent

CALL = independent.Call("reduce_scatter_block", 2**18)
# As a tuning that knew only a warm heap shipped it.
RULE = {
    "collective": CALL.collective,
    "nodes": 1,
    "ranks": 2,
    "min_bytes": 2**17,
    "max_bytes": 2**19 - 1,
    "config": {"algorithm": "butterfly"},
    "evidence": {
        "speedup": 1.34,
        "low": 1.29,
        "high": 1.39,
        "launches": 5,
        "measured_bytes": [CALL.bytes],
    },
}


def main(repeats, folder):
    profile = folder / "profile.json"
    profile.write_text(json.dumps({"format": 1, "backend": "openmpi", "rules": [RULE]}))
    judge = independent.Judge(independent.build(folder), profile, RULE["ranks"])
    found = judge.pairs([CALL], independent.RETEST_PAIRS)
    for (call, heap), pairs in found.items():
        print(f"C program: {independent.describe(call, heap, pairs)}", flush=True)
    loses = independent.p_slower(found[CALL, "fresh"]) <= independent.FAMILY_ERROR
    caught = 0
    for seed in range(repeats):
        command = [independent.BIN / "autotune", "verify", profile, "--json", f"--seed={seed}"]
        done = subprocess.run(command, env=independent.SITE, capture_output=True, text=True)
        (entry,) = json.loads(done.stdout)["rules"]
        caught += done.returncode == 1 and entry["verdict"] == "loses"
        print(f"verify: exit {done.returncode}, {entry['verdict']}: {entry['detail']}", flush=True)
    shown = "shows the loss" if loses else "shows no loss"
    print(f"The C program {shown}, and verify found one in {caught} of {repeats} runs.")
    return int(loses and caught < repeats)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="runs of verify")
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(main(parser.parse_args().repeats, Path(scratch)))
