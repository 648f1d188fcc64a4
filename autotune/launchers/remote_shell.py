"""Run one command on several hosts through ssh or its like, as a single launch.

Each host runs `node_keeper`, which ends the command when its standard input closes. So nothing is
left behind however this process ends, `kill -9` included.
"""

import argparse
import json
import os
import resource
import shlex
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

_BOOTSTRAP = "import json; exec(json.loads(input()))"
_GRACE_S = 2.5


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shell", required=True, type=shlex.split)
    parser.add_argument("--host", required=True, action="append", dest="hosts")
    parser.add_argument("--variables", default="", help="names of the variables to pass on")
    parser.add_argument("command", nargs="+", help="a Python interpreter and its arguments")
    options = parser.parse_args()
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    # Each host takes a pipe, and the usual limit is 1,024 open files.
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    env = {name: os.environ[name] for name in options.variables.split(",") if name in os.environ}
    remote = shlex.join([options.command[0], "-c", _BOOTSTRAP])
    shells: list[subprocess.Popen[bytes]] = []
    try:
        for host in options.hosts:
            shells.append(subprocess.Popen([*options.shell, host, remote], stdin=subprocess.PIPE))
        for number, shell in enumerate(shells):
            _send(shell, options.command, {**env, "PET_NODE_RANK": str(number)})
        return _first_failure(shells, options.hosts)
    except OSError as error:
        remedy = 'Check "remote_shell" in the cluster file.'
        print(f"error: cannot run {options.shell[0]}: {error.strerror}. {remedy}", file=sys.stderr)
        return 127
    finally:
        _end(shells)


def _send(shell: "subprocess.Popen[bytes]", command: list[str], env: dict[str, str]) -> None:
    source = Path(__file__).with_name("node_keeper.py").read_text()
    request = {"command": command, "env": env, "folder": os.getcwd()}
    assert shell.stdin is not None
    with suppress(BrokenPipeError):  # The shell's status will say why.
        shell.stdin.write(f"{json.dumps(source)}\n{json.dumps(request)}\n".encode())
        shell.stdin.flush()


def _first_failure(shells: "list[subprocess.Popen[bytes]]", hosts: list[str]) -> int:
    while True:
        statuses = [shell.poll() for shell in shells]
        for host, status in zip(hosts, statuses, strict=True):
            if status:
                print(f"error: the launch on {host} ended with status {status}.", file=sys.stderr)
                return status if status > 0 else 128 - status
        if None not in statuses:
            return 0
        time.sleep(0.05)


def _end(shells: "list[subprocess.Popen[bytes]]") -> None:
    for shell in shells:
        assert shell.stdin is not None
        with suppress(BrokenPipeError):
            shell.stdin.close()
    deadline = time.monotonic() + _GRACE_S
    for shell in shells:
        with suppress(subprocess.TimeoutExpired):
            shell.wait(max(deadline - time.monotonic(), 0))
        shell.kill()


if __name__ == "__main__":
    sys.exit(main())
