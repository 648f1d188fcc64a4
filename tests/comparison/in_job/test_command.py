"""What `compare --in-job` refuses, and what it says of a job that never gets to switch."""

import json

import pytest

from autotune.libraries.nccl import in_job
from autotune.profile.document import save_profile
from autotune.profile.model import Profile
from tests.support.cli import assert_refused, invoke
from tests.support.mpi import write_profile
from tests.support.nccl import rule


@pytest.fixture
def profile(tmp_path):
    return save_profile(Profile(backend="nccl", rules=(rule(),)), tmp_path / "p.json").path


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("--in-job --pairs 6 -- true", "--pairs is not for --in-job"),
        ("--prune new.json -- true", "--prune needs --in-job"),
        ("--in-job --prune / -- true", "never overwritten"),
        ("--in-job -- sbatch job.sh", "queue"),
        ("--in-job -- no-such-job", "PATH"),
        ("--in-job -- env NCCL_ALGO=ring true", "NCCL_ALGO=ring is already set"),
    ],
)
def test_bad_input_starts_nothing(profile, arguments, words):
    assert_refused(invoke("compare", profile, *arguments.split()), words)


def test_a_profile_that_cannot_switch_is_refused(tmp_path, profile, monkeypatch):
    mpi = write_profile(tmp_path / "mpi.json", [("allreduce", 2, 0, 8, "ring")])
    knobs = save_profile(Profile(backend="nccl", env={"NCCL_NTHREADS": "256"}), tmp_path / "k")
    (tmp_path / "old.so").write_bytes(b"\x7fELF autotune_switch")
    monkeypatch.setattr(in_job, "plugin_path", lambda: tmp_path / "old.so")

    for path, words in ((mpi, "Open MPI cannot"), (knobs.path, "no rules"), (profile, "older")):
        assert_refused(invoke("compare", path, "--in-job", "--", "true"), words)


def test_a_job_without_the_hook_is_not_switched_and_leaves_nothing(profile, tmp_path):
    new = tmp_path / "new.json"
    done = invoke("compare", profile, "--in-job", "--json", "--prune", new, "--", "echo", "mine")
    result = json.loads(done.stdout)

    assert (done.returncode, result["verdict"], result["arms"]) == (1, "not switched", [])
    assert "no rank started torch.distributed" in result["problem"]
    assert "was not written" in done.stderr and not new.exists() and result["pruned"] is None
    assert not list(tmp_path.glob(".autotune/compare-*"))


def test_a_job_that_fails_is_an_error(profile):
    done = invoke("compare", profile, "--in-job", "--", "sh", "-c", "exit 3")
    assert done.returncode == 1 and "failed with status 3" in done.stderr
    assert done.stdout.startswith("Not switched: the job failed before")


def test_a_long_job_is_told_meanwhile_that_its_steps_are_not_seen(profile, monkeypatch):
    monkeypatch.setattr("autotune.comparison.in_job.job._SILENCE_S", 0)
    done = invoke("compare", profile, "--in-job", "--", "sleep", "0.5")
    assert "nothing is switched after 0 minutes: no rank started" in done.stderr
