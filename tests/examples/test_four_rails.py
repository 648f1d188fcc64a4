"""The emulated network of examples/four_rails."""

import os
import shutil
import subprocess

import pytest

from tests.support.cli import ROOT
from tests.support.mpi import processes_naming


def test_the_script_passes_on_the_status_and_leaves_nothing(tmp_path):
    has_tools = shutil.which("tc", path=f"{os.environ['PATH']}:/usr/sbin")
    if not has_tools or subprocess.run(["unshare", "--net", "true"]).returncode:
        pytest.skip("needs root and iproute2")
    command = '(setsid sh -c "sleep 999; :" "$0" &); ip -oneline address; exit 4'
    done = subprocess.run(
        [ROOT / "examples/four_rails/network.sh", "sh", "-c", command, tmp_path],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 4, done.stderr
    assert "10.77.4.1/24" in done.stdout
    assert processes_naming(tmp_path) == []
