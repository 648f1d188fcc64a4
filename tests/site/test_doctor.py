import json
import os
import re
import shutil
import subprocess
from unittest import mock

import pytest

from autotune.backends import checks
from autotune.launchers.cluster import Cluster
from autotune.libraries.nccl import rules as nccl
from autotune.site.doctor import examine
from tests.support.cli import assert_refused, invoke, strict_json
from tests.support.mpi import SERIES, open_mpi

NO_MPI = {"MPI4PY_LIBMPI": "/nonexistent/libmpi.so"}
# A torch that loads a library, as the real one loads NCCL.
TORCH = """
import ctypes, types
ctypes.CDLL({library!r})
__version__ = "2.11.0"
distributed = types.SimpleNamespace(is_nccl_available=lambda: True)
cuda = types.SimpleNamespace(device_count=lambda: {gpus})
"""


def doctor(folder, *options, **cluster):
    (folder / "cluster.yaml").write_text(json.dumps(cluster))
    return invoke("doctor", *options, "--cluster", folder / "cluster.yaml")


def program(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


def gpu_node(folder, *, version=22809, gpus=2):
    if not shutil.which("cc"):
        pytest.skip("no C compiler")
    library, source = (
        folder / "libnccl.so.2",
        f"int ncclGetVersion(int *v) {{ *v = {version}; return 0; }}",
    )
    subprocess.run(
        ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library], input=source, text=True, check=True
    )
    (folder / "torch").mkdir()
    (folder / "torch" / "version.py").write_text("__version__ = '2.11.0'\ncuda = '13.0'\n")
    (folder / "torch" / "__init__.py").write_text(TORCH.format(library=str(library), gpus=gpus))
    program(
        folder / "nvidia-smi", 'for i in 0 1; do echo "GPU $i: NVIDIA H100 (UUID: GPU-$i)"; done'
    )
    return {"PYTHONPATH": str(folder), "PATH": f"{folder}:{os.defpath}", **NO_MPI}


@pytest.mark.parametrize("series", SERIES)
def test_a_real_open_mpi(tmp_path, series):
    mpi = open_mpi(series)
    result = doctor(tmp_path, **mpi.cluster())
    assert result.returncode == 0 and "openmpi: usable" in result.stdout
    assert f"Open MPI {mpi.version}, {mpi.libmpi.resolve()}" in result.stdout


def test_the_launcher_of_another_mpi(tmp_path):
    new, old = map(open_mpi, SERIES)
    said = doctor(tmp_path, mpiexec=str(old.mpiexec), env=new.env).stdout
    assert "openmpi: not usable" in said and re.search("fix +mpiexec .* not that library's", said)


def test_a_gpu_node(tmp_path):
    (tmp_path / "libnccl-net.so").write_bytes(b"\0ncclTunerPlugin_v3\0")
    result = doctor(tmp_path, env=gpu_node(tmp_path) | {"LD_LIBRARY_PATH": str(tmp_path)})
    assert result.returncode == 0 and "nccl: usable" in result.stdout
    for fact in (f"NCCL 2.28.9, {tmp_path}/libnccl.so.2", "2 x NVIDIA H100", nccl.PLUGIN_FILE):
        assert fact in result.stdout
    assert re.search(f"site's tuner +{tmp_path}/libnccl-net.so", result.stdout)


def test_with_no_usable_backend_it_fails_and_names_the_remedies(tmp_path, monkeypatch):
    monkeypatch.setattr(nccl, "PLUGIN_FILE", "absent.so")
    result = doctor(tmp_path, env=gpu_node(tmp_path, version=22105, gpus=0))
    assert result.returncode == 1 and "no backend is usable" in result.stderr
    for remedy in ("--upgrade torch", "torch sees none", "C compiler", 'install "openmpi>=5"'):
        assert remedy in result.stdout


@pytest.mark.parametrize(
    ("text", "said"), [("exec sleep 60", "no answer in 0.3 s"), ("kill -SEGV $$", "exit status")]
)
def test_a_library_that_hangs_or_crashes_is_a_finding(tmp_path, monkeypatch, text, said):
    monkeypatch.setattr(checks, "PROBE_LIMIT_S", 0.3 if "sleep" in text else 30)
    result = doctor(tmp_path, python=program(tmp_path / "python", text))
    assert result.returncode == 1 and f"torch does not load: {said}" in result.stdout


def test_a_bad_cluster_file(tmp_path):
    assert_refused(doctor(tmp_path, launcher="slrum"), "slrum")


def test_settings_come_from_the_place_that_wins(tmp_path):
    (tmp_path / "nccl.conf").write_text("NCCL_A=file\nNCCL_B=file\nHF_TOKEN=x\n")
    (tmp_path / "ucx.conf").write_text("UCX_A=1\n[Grace]\nCPU model=Grace\nUCX_B=2\n")
    (tmp_path / ".openmpi").mkdir()
    (tmp_path / ".openmpi" / "mca-params.conf").write_text(
        "\ufeffpml = cm\r\npml = ob1\r\n# b = 1"
    )
    site = {"HOME": str(tmp_path), "NCCL_CONF_FILE": str(tmp_path / "nccl.conf"), "NCCL_A": "env"}
    site["HCOLL_MAIN_IB"] = "mlx5_0:1"
    mpi = {"name": "Open MPI", "version": "5.0.0", "path": str(tmp_path / "lib" / "libmpi.so")}
    answer = f"grep -q 'facts = loaded_mpi' && echo 'probed: {json.dumps(mpi)}'"
    python = program(tmp_path / "python", answer)
    with mock.patch.dict(os.environ, {"PATH": os.defpath}, clear=True):
        found = examine(Cluster(python=python, env=site)).settings
    ours = {s.name: s.value for s in found if not s.source.startswith("/etc")}
    assert ours == {
        "HCOLL_MAIN_IB": "mlx5_0:1",
        "NCCL_A": "env",
        "NCCL_B": "file",
        "NCCL_CONF_FILE": site["NCCL_CONF_FILE"],
        "OMPI_MCA_pml": "ob1",
        "UCX_A": "1",
    }


def test_no_secret_is_printed(tmp_path):
    env = {
        "HF_TOKEN": "hunter2",
        "NCCL_PLUGIN_API_KEY": "hunter2",
        "NCCL_EXPORT_URL": "https://me:hunter2@example.test",
        "OMPI_MCA_mca_base_env_list": "A;B=hunter2",
        "OMPI_MCA_orte_precondition_transports": "hunter2",
        "NCCL_IB_PKEY": "3",
    }
    result = doctor(tmp_path, env=env, python="false")
    assert "hunter2" not in result.stdout + result.stderr and "NCCL_IB_PKEY=3" in result.stdout
    assert "NCCL_PLUGIN_API_KEY=(hidden)" in result.stdout

    scripted = doctor(tmp_path, "--json", env=env, python="false")
    found = strict_json(scripted)
    assert scripted.returncode == result.returncode == 1 and found["usable"] == []
    assert all(f"{s['name']}={s['value']}" in result.stdout for s in found["settings"])
    assert "(hidden)" in scripted.stdout and "hunter2" not in scripted.stdout
    assert all(check["found"] in result.stdout for check in found["checks"])
    assert found["checks"][0].keys() == {"backend", "subject", "found", "remedy", "blocks"}
