"""`autotune verify` on real ranks, with a shim that makes allgather slow or faulty."""

import json

import yaml

from autotune.profile.document import load_profile
from tests.support.cli import invoke
from tests.support.mpi import (
    COUNTED_CLOCK,
    compile_shim,
    open_mpi,
    processes_naming,
    write_profile,
)


def test_a_hand_written_profile_is_confirmed_and_loses_its_faulty_rules(tmp_path):
    shim = compile_shim(tmp_path, "faulty_rules")
    faults = {"SHIM_WRONG_COUNT": "512", "SHIM_CRASH_COUNT": "1024"}  # Floats on each of 2 ranks.
    cluster = open_mpi().cluster(LD_PRELOAD=shim, SHIM_CHARGE_US="450", **COUNTED_CLOCK, **faults)
    (tmp_path / "cluster.yaml").write_text(yaml.safe_dump(cluster))
    rules = [
        ("allgather", 2, 1024, 1024, "recursive_doubling"),
        ("allgather", 2, 4096, 4096, "ring"),
        ("allgather", 2, 8192, 8192, "linear"),
    ]
    profile = write_profile(tmp_path / "profile.json", rules)

    places = ("--cluster", tmp_path / "cluster.yaml", "--prune", tmp_path / "pruned.json")
    result = invoke("verify", profile, "--json", "--budget", "10m", *places)

    assert result.returncode == 1, result.stderr
    good, wrong, crashed = json.loads(result.stdout)["rules"]
    assert [r["verdict"] for r in (good, wrong, crashed)] == ["holds", "failed", "failed"]
    assert "wrong data" in wrong["detail"] and "crashed" in crashed["detail"]
    pruned = load_profile(tmp_path / "pruned.json")
    (kept,) = pruned.rules
    assert kept.gain.low > 1 and kept.gain.launches >= 3 and kept.measured_bytes == (1024,)
    assert pruned.fingerprint["library"].startswith("openmpi-")
    assert not processes_naming(tmp_path)


def test_a_rule_that_has_more_page_faults_in_a_fresh_heap_loses(tmp_path):
    """The clock counts only page faults, so their count alone decides."""
    shim = compile_shim(tmp_path, "costly_faults")
    cluster = open_mpi().cluster(LD_PRELOAD=shim, **COUNTED_CLOCK)
    (tmp_path / "cluster.yaml").write_text(yaml.safe_dump(cluster))
    rules = [("reduce_scatter_block", 2, 2**18, 2**18, "butterfly")]
    profile = write_profile(tmp_path / "profile.json", rules)

    result = invoke(
        "verify", profile, "--json", "--cluster", tmp_path / "cluster.yaml", "--budget", "10m"
    )

    (entry,) = json.loads(result.stdout)["rules"]
    assert result.returncode == 1 and entry["verdict"] == "loses"
    assert "fresh heap" in [loss["variant"] for loss in entry["losses"]]
