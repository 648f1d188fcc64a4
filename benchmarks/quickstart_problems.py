"""Five quickstarts on an idle machine, and the problems that they report. Target: none.

It takes about six minutes. The exit status is 1 if any quickstart reports one.
"""

import json
import sys
import tempfile
from pathlib import Path

from independent_judge import BIN, output_of

QUICKSTARTS = 5


def problems(out: Path) -> int:
    output_of(BIN / "autotune", "tune", "--budget", "60s", "--no-report", "--out", out)
    findings = json.loads(output_of(BIN / "autotune", "diagnose", out, "--json"))["findings"]
    alarms = [finding for finding in findings if finding["alarm"]]
    print(f"Quickstart {out.name}: {len(alarms)} problems", flush=True)
    for alarm in alarms:
        print(alarm["message"], alarm["evidence"], sep="\n", flush=True)
    return len(alarms)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        total = sum(problems(Path(scratch, str(n + 1))) for n in range(QUICKSTARTS))
    print(f"{total} problems in {QUICKSTARTS} quickstarts")
    sys.exit(bool(total))
