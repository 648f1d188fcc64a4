"""Run a command on one node, and end all of its processes when standard input closes.

It is sent as text to the node's Python, which may be older and has only the standard library.
"""

from __future__ import annotations

import ctypes
import json
import os
import select
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36


def main() -> int:
    request = json.loads(input())
    # torchrun gives each rank its own session. This way orphans still become our children.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    with suppress(OSError):
        os.chdir(request["folder"])
    try:
        env = {**os.environ, **request["env"]}
        process = subprocess.Popen(request["command"], env=env, stdin=subprocess.DEVNULL)
        while process.poll() is None:
            if select.select([sys.stdin], [], [], 0.05)[0]:
                return 1
        return int(process.returncode if process.returncode >= 0 else 128 - process.returncode)
    finally:
        _end_children()


def _end_children() -> None:
    while True:
        for pid in filter(str.isdecimal, os.listdir("/proc")):
            with suppress(OSError):
                stat = Path("/proc", pid, "stat").read_bytes()
                if int(stat.rpartition(b")")[2].split()[1]) == os.getpid():
                    os.kill(int(pid), signal.SIGKILL)
        try:
            os.wait()
        except ChildProcessError:
            return


if __name__ == "__main__":
    sys.exit(main())
