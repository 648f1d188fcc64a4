"""`autotune verify` on real ranks, with a shim that makes allgather slow or faulty."""

import json
import shutil
import subprocess

import pytest
import yaml

from autotune.profile.document import load_profile
from tests.support.cli import ROOT, invoke
from tests.support.mpi import open_mpi, processes_naming, write_profile


@pytest.mark.skipif(not shutil.which("cc"), reason="no C compiler")
def test_a_hand_written_profile_is_confirmed_and_loses_its_faulty_rules(tmp_path):
    source, shim = ROOT / "tests/support/faulty_rules.c", str(tmp_path / "shim.so")
    subprocess.run(["cc", "-Wall", "-shared", "-fPIC", "-o", shim, source, "-ldl"], check=True)
    faults = {"SHIM_WRONG_COUNT": "512", "SHIM_CRASH_COUNT": "1024"}  # Floats on each of 2 ranks.
    cluster = open_mpi().cluster(LD_PRELOAD=shim, SHIM_DEFAULT_US="100000", **faults)
    (tmp_path / "cluster.yaml").write_text(yaml.safe_dump(cluster))
    rules = [
        ("allgather", 2, 1000, 3000, "recursive_doubling"),
        ("allgather", 2, 4000, 5000, "ring"),
        ("allgather", 2, 8000, 9000, "linear"),
    ]
    profile = write_profile(tmp_path / "profile.json", rules)

    places = ("--cluster", tmp_path / "cluster.yaml", "--prune", tmp_path / "pruned.json")
    result = invoke("verify", profile, "--json", *places)

    assert result.returncode == 1, result.stderr
    good, wrong, crashed = json.loads(result.stdout)["rules"]
    assert [r["verdict"] for r in (good, wrong, crashed)] == ["holds", "failed", "failed"]
    assert "wrong data" in wrong["detail"] and "crashed" in crashed["detail"]
    pruned = load_profile(tmp_path / "pruned.json")
    (kept,) = pruned.rules
    assert kept.gain.low > 1 and kept.gain.launches >= 3 and kept.measured_bytes == (1024, 2048)
    assert pruned.fingerprint["library"].startswith("openmpi-")
    assert not processes_naming(tmp_path)
