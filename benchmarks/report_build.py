"""The whole `autotune report` command on a replay and an import: under 5 s and 5 MB each.

Usage: python benchmarks/report_build.py LANDSCAPE.csv (the target is for the Fugaku landscape)
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

from autotune.report.html import write_report
from tests.report.summaries import largest

TARGET_S, TARGET_MB, REPEATS = 5, 5, 3


def autotune(*arguments):
    command = [sys.executable, "-m", "autotune", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)


def row(name, build, page):
    """Print the median time and the size, and tell whether both meet their targets."""
    times_s = []
    for _ in range(REPEATS):
        started = time.perf_counter()
        build()
        times_s.append(time.perf_counter() - started)
    seconds, megabytes = statistics.median(times_s), page.stat().st_size / 1e6
    print(f"{name:<44}{seconds:>8.2f}{megabytes:>8.2f}")
    return seconds < TARGET_S and megabytes < TARGET_MB


def main():
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as scratch:
        replay, imported, page = (Path(scratch, name) for name in ("replay", "import", "a.html"))
        autotune(
            "tune", "--replay", sys.argv[1], "--budget", "10m", "--no-report", "--out", replay
        )
        autotune("import", sys.argv[1], "--no-report", "--out", imported)
        made_up = largest()
        print(f"{'':<44}{'s':>8}{'MB':>8}")
        met = [
            row(
                "replay, whole command", lambda: autotune("report", replay), replay / "report.html"
            ),
            row(
                "import, whole command",
                lambda: autotune("report", imported),
                imported / "report.html",
            ),
            row(
                "made-up 9 x 30 x 12 cells, the page alone",
                lambda: write_report(made_up, page),
                page,
            ),
        ]
    print(f"{'target':<44}{TARGET_S:>8}{TARGET_MB:>8}")
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
