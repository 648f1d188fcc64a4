"""Records from the real plugin, read by `autotune audit`."""

import json
import os
import socket
import subprocess
import sys

import pytest

from autotune.libraries.nccl.audit import read_audit
from autotune.libraries.nccl.rules import rules_hash
from autotune.profile.document import save_profile
from autotune.profile.model import Profile
from tests.support.cli import ROOT, assert_refused, invoke
from tests.support.nccl import Communicator, NcclError, rule

RULES = (rule(0, 1023, ranks=4), rule(1024, 2047, ranks=4, protocol="ll128"), rule(nodes=4))
HOST = socket.gethostname()


@pytest.fixture
def folder(tmp_path, monkeypatch, use_rules):
    use_rules(*RULES)
    path = tmp_path / 'the "job"' / "audit"
    monkeypatch.setenv("NCCL_AUTOTUNE_AUDIT", str(path))
    return path


@pytest.fixture
def run_ranks(folder, monkeypatch):
    def run(*ranks, names=("RANK", "WORLD_SIZE"), world=4):
        for rank in ranks:
            monkeypatch.setenv(names[0], str(rank))
            monkeypatch.setenv(names[1], str(world))
            with Communicator(ranks=4) as comm:
                for size in (8, 8, 1024, 4096):
                    comm.call("allreduce", size)

    return run


def test_agreeing_ranks_and_their_hits(folder, run_ranks, tmp_path):
    run_ranks(0, 1, 2, 3)
    profile = save_profile(Profile(backend="nccl", rules=RULES), tmp_path / "profile.json")

    text = invoke("audit", folder)
    assert (text.returncode, text.stderr) == (0, "")
    assert f"All 4 ranks on 1 host loaded the same rules ({rules_hash(RULES)})" in text.stdout
    assert "8 of 16 calls" in text.stdout
    document = json.loads(invoke("audit", folder, "--json", "--profile", profile.path).stdout)
    assert document["ok"]
    assert [(r["config"], r["hits"], r["not_offered"]) for r in document["rules"]] == [
        (RULES[0].config, 8, 0),
        (RULES[1].config, 0, 4),
        (RULES[2].config, 0, 0),
    ]
    (problem,) = read_audit(folder, Profile(backend="nccl", rules=RULES[:1])).problems
    assert rules_hash(RULES[:1]) in problem


def test_different_rules(folder, run_ranks, use_rules):
    run_ranks(0, 1, 2)
    use_rules(RULES[0])
    run_ranks(3)
    result = invoke("audit", folder)
    assert result.returncode == 1
    assert f"{rules_hash(RULES)} by ranks 0-2 on {HOST}" in result.stderr
    assert f"{rules_hash(RULES[:1])} by rank 3 on {HOST}" in result.stderr


def test_different_site_tuners(folder, run_ranks, site_tuner, monkeypatch):
    run_ranks(0, 1, 2)
    monkeypatch.setenv("NCCL_AUTOTUNE_NEXT", site_tuner())
    run_ranks(3)
    (problem,) = read_audit(folder).problems
    assert "site by rank 3" in problem


@pytest.mark.parametrize(
    "names",
    [
        ("RANK", "WORLD_SIZE"),
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
        ("PMI_RANK", "PMI_SIZE"),
        ("SLURM_PROCID", "SLURM_NTASKS"),
    ],
)
def test_missing_ranks(folder, run_ranks, names):
    run_ranks(0, 1, names=names)
    (problem,) = read_audit(folder).problems
    assert f"ranks 2-3 of 4 left no record. Records came from {HOST}." in problem


def test_missing_ranks_where_the_launcher_counts_nodes(folder, run_ranks):
    run_ranks(0, 0, 1, world=2)
    (problem,) = read_audit(folder).problems
    assert "1 of a communicator's 4 ranks left no record" in problem
    run_ranks(1, world=2)
    assert not read_audit(folder).problems


def test_an_earlier_launch_does_not_stand_in(folder, run_ranks):
    run_ranks(0, 1, 2, 3)
    for path in list(folder.iterdir()):
        path.rename(path.with_name(f"earlier-{path.name}"))
    run_ranks(0, 1, 2)
    (problem,) = read_audit(folder).problems
    assert "rank 3 of 4 left no record for at least one of 2 launches" in problem


def test_a_failed_start_is_recorded(folder, run_ranks, monkeypatch):
    run_ranks(0, 1, 2)
    monkeypatch.setenv("NCCL_AUTOTUNE_RULES", '/absent/"é\\\n')
    with pytest.raises(NcclError):
        run_ranks(3)
    (problem,) = read_audit(folder).problems
    assert f'rank 3 on {HOST} failed to start: cannot read the rules in /absent/"é\\\n' in problem


@pytest.mark.parametrize(
    ("ending", "calls"),
    [("pass", 1), ("os.fork() and os.wait()", 1), ("os.kill(os.getpid(), 9)", 0)],
)
def test_a_job_that_never_destroys_its_communicator(folder, ending, calls):
    script = "from tests.support.nccl import *; Communicator(ranks=4).call('allreduce', 8)"
    subprocess.run([sys.executable, "-c", f"{script}; {ending}"], cwd=ROOT)
    audit = read_audit(folder)
    assert (audit.hashes, audit.calls, audit.hits) == ([rules_hash(RULES)], calls, calls)
    assert len(audit.notes) == 1 - calls


def test_a_folder_that_cannot_be_written_does_not_stop_the_job(folder, run_ranks, capfd):
    folder.parent.touch()
    run_ranks(0)
    assert "cannot write the audit record" in capfd.readouterr().err


def test_bad_folders(folder, run_ranks, tmp_path):
    assert_refused(invoke("audit", folder), "no folder")
    empty = invoke("audit", tmp_path)
    assert empty.returncode == 1
    assert "no rank wrote a record" in empty.stderr

    run_ranks(0, 1, 2, 3)
    path = min(folder.iterdir())
    os.truncate(path, path.stat().st_size - 20)
    audit = read_audit(folder)
    assert (audit.problems, audit.calls, len(audit.notes)) == ([], 12, 1)
    for text in ("{\n", "[]\n", '{"event": "start"}'):
        path.write_text(text)
        assert_refused(invoke("audit", folder), f"{path}, line 1")
