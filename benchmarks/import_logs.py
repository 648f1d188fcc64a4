"""The whole `autotune import` command on 1,000 logs of node pairs. Target: under 10 s."""

import random
import subprocess
import sys
import tempfile
import time
from itertools import combinations, islice
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.support.logs import nccl_log

LOGS = 1000
SIZES = [2**power for power in range(10, 35)]
INFO = "{host}:900:900 [0] NCCL INFO AllReduce: 1024 Bytes -> Algo RING proto LL\n"


def write_logs(folder: Path, info_lines: int) -> int:
    """Returns the bytes written."""
    noise, written = random.Random(0), 0
    folder.mkdir()
    for pair in islice(combinations([f"node{n:02}" for n in range(46)], 2), LOGS):
        times = {size: (20 + size / 25e3) * noise.uniform(1, 1.05) for size in SIZES}
        between = INFO.format(host=pair[0]) * info_lines
        text = nccl_log(times=times, hosts=pair, between=between)
        written += (folder / f"{'_'.join(pair)}.log").write_text(text)
    return written


def seconds(logs: Path, out: Path, *options: str) -> float:
    command = [sys.executable, "-m", "autotune", "import", *map(str, sorted(logs.iterdir()))]
    start = time.perf_counter()
    subprocess.run([*command, "--out", str(out), *options], check=True, stdout=subprocess.DEVNULL)
    elapsed = time.perf_counter() - start
    assert (out / "measurements.jsonl").read_text().count("\n") == LOGS * len(SIZES)
    return elapsed


def main() -> None:
    print(f"{LOGS:,} generated logs of {len(SIZES)} rows each")
    print(f"{'logs':<26}{'MB':>6}{'with report':>14}{'--no-report':>14}")
    for name, info_lines in (("plain", 0), ("rows cut by NCCL INFO", 5)):
        with tempfile.TemporaryDirectory() as scratch:
            root = Path(scratch)
            written = write_logs(root / "logs", info_lines)
            whole = seconds(root / "logs", root / "whole")
            bare = seconds(root / "logs", root / "bare", "--no-report")
        print(f"{name:<26}{written / 1e6:>6.1f}{whole:>12.1f} s{bare:>12.1f} s")


if __name__ == "__main__":
    main()
