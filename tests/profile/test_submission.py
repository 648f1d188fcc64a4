"""`compare` and `trace` refuse a command that only queues its job."""

import shlex

import pytest

from autotune.core.errors import InputError
from autotune.profile.launch.submission import refuse_submission
from tests.support.cli import assert_refused, invoke
from tests.support.mpi import write_profile


@pytest.fixture(autouse=True)
def scripts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.sh").write_text("#!/bin/sh\nsrun ./job\nsbatch next.sh\n")
    (tmp_path / "waits.sh").write_text("#!/bin/sh\n#SBATCH --wait\nsrun ./job\n")
    (tmp_path / "submit.sh").write_text("#!/bin/sh\nmodule load x\nsbatch -N2 job.sh\n")


def is_refused(line, may_wait):
    try:
        refuse_submission(shlex.split(line), {}, "autotune trace", may_wait=may_wait)
    except InputError:
        return True
    return False


@pytest.mark.parametrize(
    "line",
    [
        "sbatch job.sh",
        "/usr/bin/sbatch -N2 job.sh --wait",
        "sbatch --wait-all-nodes=1 job.sh",
        "env A=1 timeout 1h sbatch --wrap 'srun ./job'",
        "uv run sbatch job.sh",
        "retry -t 3 sbatch job.sh",
        "retry sbatch --wrap=job",
        "ssh login 'sbatch job.sh'",
        "bash -lc 'cd x && sbatch job.sh'",
        "sh submit.sh",
        "./submit.sh",
        "qsub job.sh",
        "nice bsub -n 4 ./job",
    ],
)
def test_a_submission_is_refused(line):
    assert is_refused(line, may_wait=True) and is_refused(line, may_wait=False)


@pytest.mark.parametrize(
    "line",
    [
        "sbatch --wait job.sh",
        "sbatch -W job.sh",
        "sbatch waits.sh",
        "env SBATCH_WAIT=1 sbatch job.sh",
        "bsub -K ./job",
    ],
)
def test_one_that_waits_can_be_traced_but_not_timed(line):
    assert not is_refused(line, may_wait=True) and is_refused(line, may_wait=False)


@pytest.mark.parametrize(
    "line", ["srun ./job", "salloc -N2 srun ./job", "sh job.sh", "python a.py sbatch", "true"]
)
def test_a_job_that_runs_is_not(line):
    assert not is_refused(line, may_wait=False)


def test_both_commands_refuse_before_they_submit(tmp_path):
    (sbatch := tmp_path / "sbatch").write_text("#!/bin/sh\ntouch submitted\n")
    sbatch.chmod(0o755)
    for own in (["trace"], ["compare", write_profile(tmp_path / "profile.json", [])]):
        assert_refused(invoke(*own, "--", sbatch, "job.sh"), f"Put `autotune {own[0]} ")
    assert not (tmp_path / "submitted").exists()
