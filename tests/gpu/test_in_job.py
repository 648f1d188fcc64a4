"""`compare --in-job` inside real NCCL on mocked GPUs, held against NCCL's own log on each rank."""

import json
import os
import re
import sys
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import pytest

from autotune.comparison.in_job.job import Design, started
from autotune.core.system import version_tuple
from autotune.profile.document import load_profile, save_profile
from autotune.profile.model import Profile
from tests.support.cli import autotune
from tests.support.nccl import rule

pytestmark = [pytest.mark.rehearsal, pytest.mark.timeout(600)]
JOB = (sys.executable, str(Path(__file__).with_name("programs") / "switched_training.py"))
PAIR = {"nodes": 1, "ranks": 2, "protocol": "simple"}
RULES = (
    rule(collective="allreduce", algorithm="tree", channels=1, **PAIR),
    rule(collective="allgather", algorithm="ring", channels=2, **PAIR),
    rule(collective="reduce_scatter", algorithm="ring", channels=2, **PAIR),
)
# As NCCL 2.31 logs a choice. A question with no pipelined operation is about no call.
_CHOICE = re.compile(
    r"Input: . \.comm = (\w+),.*\.func = (\w+),.*\.nBytes = (\d+), \.numPipesOps = [1-9].*\n"
    r"(?:.*\n)??.*Best tuning . .*\.algo = (\w+), \.proto = (\w+),.* maxChannels = (\d+)"
)
_STARTED = re.compile(r"comm (\w+) rank \d+ nranks 2 .* commId (\w+) - Init COMPLETE")


@pytest.fixture
def profile(tmp_path):
    whole = Profile(backend="nccl", rules=RULES, env={"NCCL_NTHREADS": "256"})
    return save_profile(whole, tmp_path / "profile.json")


@pytest.fixture
def env(mocked_torch, tmp_path):
    log = {"NCCL_DEBUG": "TRACE", "NCCL_DEBUG_SUBSYS": "INIT,TUNING"}
    return mocked_torch | log | {"NCCL_DEBUG_FILE": str(tmp_path / "log.%p")}


@pytest.fixture
def switches(nccl_wheel, tmp_path):
    """For each communicator, how often a call's choice changed. Its two ranks must agree."""

    def count(is_stopped=False):
        if version_tuple(nccl_wheel.name)[:2] != (2, 31):
            pytest.skip("all else held, but only 2.31 logs each rank's choices by communicator")
        members = defaultdict(list)
        for text in map(Path.read_text, tmp_path.glob("log.*")):
            calls = _CHOICE.findall(text)
            for pointer, shared_id in _STARTED.findall(text):
                members[shared_id].append([call[1:] for call in calls if call[0] == pointer])
        counts = []
        for first, second in members.values():
            if is_stopped:  # The signal may come when only one rank has entered a call.
                first, second = first[: len(second)], second[: len(first)]
            assert first and first == second
            by_call = defaultdict(list)
            for collective, size, *choice in first:
                by_call[collective, size].append(choice)
            counts.append(max(sum(a != b for a, b in pairwise(c)) for c in by_call.values()))
        return sorted(counts)

    return count


def test_ddp_with_accumulation_zero_steps_and_skipped_steps(profile, env, switches, tmp_path):
    options = ("--in-job", "--steps", 2000, "--stop", "--json", "--prune", tmp_path / "new.json")
    done = autotune(
        "compare", profile.path, *options, "--", *JOB, "ddp", 10**6, env=env, timeout=None
    )
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)

    assert (result["verdict"], result["launch_knobs_left_out"]) == ("faster", ["NCCL_NTHREADS"])
    assert result["pruned"]["held_out"]["speedup"] == pytest.approx(10 / 9)
    assert load_profile(tmp_path / "new.json").rules == profile.rules
    late, switched = switches(is_stopped=True)
    assert late == 0 and switched >= 200


def test_fsdp_with_tensor_parallelism_switches_at_every_step(profile, env, switches):
    design = Design(steps=400, block_steps=1, seed=0)
    command = [*JOB, "fsdp+tp", str(design.steps + 5)]
    with started(profile, command, design, environ=os.environ | env, say=print) as job:
        assert job.result().record.refusal is None

    assert job.process.returncode == 0
    counts = switches()
    assert len(counts) == 4 and min(counts) >= 200, counts


def test_an_unsafe_job_is_left_unswitched_and_runs_on(profile, env, switches):
    done = autotune("compare", profile.path, "--in-job", "--", *JOB, "unsafe", 70, env=env)

    assert (done.returncode, done.stderr.count("trained")) == (1, 2), done.stderr
    assert done.stdout.startswith("Not switched")
    assert "had made different calls" in done.stdout
    assert switches() == [0, 0]
    assert "background thread" in done.stdout  # Before 2.28 both communicators get one reason.
