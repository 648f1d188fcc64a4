"""A built wheel must work from any folder, with nothing of the checkout in reach."""

import ctypes
import os
import subprocess
import sys
import sysconfig
import zipfile

import pytest

from autotune.workloads.tracing.mpi_shim import SHIM
from tests.support.cli import ROOT, assert_refused
from tests.support.landscapes import write_landscape

pytestmark = pytest.mark.heavy

NCCL_PROFILE = """{"format": 1, "backend": "nccl", "rules": [{"collective": "allreduce",
    "nodes": 2, "ranks": 8, "min_bytes": 0, "max_bytes": 64, "config": {"algorithm": "tree"}}]}"""


def install_wheel(folder, **env):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(build, cwd=ROOT, env=os.environ | env, check=True, capture_output=True)
    path = next(folder.glob("*.whl"))
    with zipfile.ZipFile(path) as wheel:
        wheel.extractall(folder / "site")
    return path.name


def run_under(profile, folder, *command):
    (folder / "profile.json").write_text(profile)
    return subprocess.run(
        [sys.executable, "-S", "-m", "autotune", "run", "profile.json", "--", *command],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": "site"},
        capture_output=True,
        text=True,
    )


def test_a_wheel_has_all_that_it_needs(tmp_path):
    assert "-py3-none-linux_" in install_wheel(tmp_path)
    landscape = write_landscape(tmp_path / "l.csv", {"rabenseifner": 0.5})
    script = f"""
import sys
sys.path += ["site", {sysconfig.get_path("purelib")!r}, {sysconfig.get_path("platlib")!r}]
import autotune
from autotune.core.space import load_space
assert "site/autotune" in autotune.__file__
assert load_space("openmpi").per_call
assert autotune.tune("run", replay={str(landscape)!r}).rules
"""
    subprocess.run([sys.executable, "-S", "-c", script], cwd=tmp_path, check=True)

    assert (tmp_path / "run" / "report.html").exists()

    plugin = run_under(NCCL_PROFILE, tmp_path, "printenv", "NCCL_TUNER_PLUGIN").stdout.strip()
    assert ctypes.CDLL(plugin).ncclTunerPlugin_v6
    assert ctypes.CDLL(tmp_path / "site/autotune/workloads" / SHIM).PMPI_Allreduce


def test_without_a_compiler_only_nccl_is_refused(tmp_path):
    assert install_wheel(tmp_path, CC="no-such-compiler").endswith("-py3-none-any.whl")

    assert run_under('{"format": 1, "backend": "openmpi"}', tmp_path, "true").returncode == 0
    assert_refused(run_under(NCCL_PROFILE, tmp_path, "true"), "C compiler")
