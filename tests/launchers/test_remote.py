"""Ranks on other hosts. The remote shell is a stand-in that, like ssh, cuts them off from ours."""

import importlib.util
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support.launching import started
from tests.support.mpi import open_mpi, processes_naming

AWKWARD = """it's a "value" $(x) `y`"""
# Ending this shell does not end what it started, and the environment is a fresh one.
SHELL = """#!/bin/sh
echo "$@" >>"$0.log"
exec 3<&0
env -i PATH=/usr/bin:/bin HOST="$1" setsid sh -c "$2" <&3 &
wait $!
"""
RANK = """
import json, os, subprocess, sys, time
subprocess.Popen([sys.executable, "-c", "import time; time.sleep(999)", sys.argv[1]], start_new_session=True)
os.write(1, (json.dumps([os.environ[n] for n in ("PET_NODE_RANK", "HOST", "SITE")]) + "\\n").encode())
if os.environ["HOST"] == "broken":
    sys.exit(3)
time.sleep(999)
"""  # noqa: E501


@pytest.fixture
def shell(tmp_path):
    path = tmp_path / "remote shell"
    path.write_text(SHELL)
    path.chmod(0o755)
    return path


def _start(shell, *hosts):
    options = [f"--shell='{shell}'", *(f"--host={host}" for host in hosts), "--variables=SITE"]
    rank = [sys.executable, "-c", RANK, shell.parent]
    return subprocess.Popen(
        [sys.executable, "-m", "autotune.launchers.remote_shell", *options, "--", *rank],
        env={**os.environ, "SITE": AWKWARD},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def _assert_all_end(folder):
    deadline = time.monotonic() + 90
    while processes_naming(folder) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert processes_naming(folder) == []


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_ending_the_launch_ends_every_hosts_processes(shell, ending):
    with _start(shell, "a", "b 'c") as launch:
        seen = sorted(json.loads(launch.stdout.readline()) for _ in range(2))
        launch.send_signal(ending)
    assert seen == [["0", "a", AWKWARD], ["1", "b 'c", AWKWARD]]
    assert "value" not in Path(f"{shell}.log").read_text()
    _assert_all_end(shell.parent)


def test_one_hosts_failure_ends_the_others_and_is_named(shell):
    with _start(shell, "a", "broken") as launch:
        assert "the launch on broken ended with status 3" in launch.communicate()[1]
    assert launch.returncode == 3
    _assert_all_end(shell.parent)


@pytest.mark.live
def test_torchrun_joins_the_hosts_of_a_host_file(shell, tmp_path):
    pytest.importorskip("torch")
    (tmp_path / "hosts").write_text("127.0.0.1 slots=1\nlocalhost\n")
    env = {"GLOO_SOCKET_IFNAME": "lo", "SITE": AWKWARD}
    hosts = {"hostfile": tmp_path / "hosts", "remote_shell": [str(shell)]}
    cluster = {"launcher": "torchrun", **hosts, "env": env}
    # This fails unless two ranks answer, each with the site's values.
    with started(tmp_path / AWKWARD, cluster, device="cpu", nodes=2, ranks=2) as runner:
        assert runner.system.fingerprint["library"].startswith("gloo-")
    _assert_all_end(tmp_path)


@pytest.mark.live
def test_the_worker_needs_only_numpy_and_mpi4py(tmp_path):
    mpi, packages = open_mpi(), tmp_path / "packages"
    packages.mkdir()
    for name in ("numpy", "mpi4py"):
        folder = Path(importlib.util.find_spec(name).origin).parent
        for path in (folder, *folder.parent.glob(f"{name}.libs")):
            (packages / path.name).symlink_to(path)
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\ncd / && PYTHONPATH={packages} exec {sys.executable} -S "$@"\n')
    python.chmod(0o755)
    for absent in ("autotune", "psutil"):
        assert subprocess.run([python, "-c", f"import {absent}"], capture_output=True).returncode
    with started(
        tmp_path, mpi.cluster() | {"python": str(python)}, backend="openmpi", ranks=2
    ) as runner:
        assert runner.system.fingerprint["library"] == f"openmpi-{mpi.version}"
