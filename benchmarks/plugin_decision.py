"""The time of one decision of the NCCL plugin. The target is under 100 ns with 1,000 rules.

All rules are for one collective and scale, and sizes come in random order: the worst case.
"""

import ctypes
import os
import random
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from autotune.core.config import Config
from autotune.libraries.nccl.rules import AUDIT_VARIABLE, RULES_VARIABLE, plugin_path, rules_file
from autotune.profile.model import Rule

RULES, RULE_BYTES, CALLS, REPEATS, TARGET_NS = 1000, 4096, 500_000, 9, 100
FULL = Config({"algorithm": "tree", "protocol": "ll", "channels": 4})
# The name, each rule's configuration, whether sizes fall inside the rules, and whether to audit.
CASES = (
    ("a rule applies", FULL, True, False),
    ("no rule applies", FULL, False, False),
    ("a rule sets only channels", Config({"channels": 4}), True, False),
    ("a rule applies, audited", FULL, True, True),
)


def build_timer(folder):
    source, library = Path(__file__).with_suffix(".c"), folder / "timer.so"
    include = f"-I{plugin_path().parent}"
    subprocess.run(
        ["cc", "-O2", "-shared", "-fPIC", include, source, "-ldl", "-o", library], check=True
    )
    timer = ctypes.CDLL(str(library)).time_calls
    timer.restype = ctypes.c_double
    return timer


def write_rules(path, config):
    """Each rule covers the first half of its span, so that misses are searched for as well."""
    scale = {"collective": "allreduce", "nodes": 2, "ranks": 8}
    rules = [
        Rule(**scale, min_bytes=start, max_bytes=start + RULE_BYTES // 2 - 1, config=config)
        for start in range(0, RULES * RULE_BYTES, RULE_BYTES)
    ]
    path.write_text(rules_file(rules))


def measure(timer, folder, config, inside, audited):
    write_rules(folder / "rules", config)
    os.environ[RULES_VARIABLE] = str(folder / "rules")
    os.environ[AUDIT_VARIABLE] = str(folder) if audited else ""
    spans = range(0 if inside else RULE_BYTES // 2, RULES * RULE_BYTES, RULE_BYTES)
    sizes = (ctypes.c_size_t * CALLS)(*random.Random(0).choices(spans, k=CALLS))
    decided = ctypes.c_size_t()
    arguments = (bytes(plugin_path()), sizes, ctypes.c_size_t(CALLS), ctypes.byref(decided))
    times = [timer(*arguments) for _ in range(REPEATS)]
    if min(times) < 0 or decided.value != CALLS * inside:
        sys.exit("error: the plugin did not decide as its rules say.")
    return statistics.median(times)


def main():
    os.environ["NCCL_AUTOTUNE_NEXT"] = "none"
    with tempfile.TemporaryDirectory() as scratch:
        timer = build_timer(Path(scratch))
        times = {name: measure(timer, Path(scratch), *case) for name, *case in CASES}
    print(f"{f'{RULES:,} rules':<28}ns per call (target: under {TARGET_NS})")
    for name, time_ns in times.items():
        print(f"{name:<28}{time_ns:11.1f}")
    return max(times.values()) >= TARGET_NS


if __name__ == "__main__":
    sys.exit(main())
