"""Real NCCL on one GPU, over loopback. Run with `pytest -m gpu`."""

import json
import os
import re
import sys

import pytest

from autotune.backends.nccl import visible_gpus
from autotune.backends.shared_gpu import LOOPBACK_ENV, private_mps
from autotune.profile.document import load_profile
from autotune.store.folder import RunFolder
from tests.support.cli import ROOT, autotune

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.timeout(540),
    pytest.mark.skipif(not visible_gpus(os.environ), reason="needs an NVIDIA GPU"),
]
FUNCTIONS = {"allreduce": "AllReduce", "allgather": "AllGather", "reduce_scatter": "ReduceScatter"}
TUNING = re.compile(r"(\w+): (\d+) Bytes -> Algo (\w+) proto (\w+) channel\S+=\{(\d+)\.\.(\d+)\}")
CALL_EACH_SIZE = """
import json, os, sys
os.environ["NCCL_HOSTID"] = "loopback-" + os.environ["RANK"]
import torch, torch.distributed as dist
torch.cuda.set_device(0)
dist.init_process_group("nccl")
for collective, size in json.loads(sys.argv[1]):
    whole = torch.ones(size // 4, device="cuda")
    part = whole[: len(whole) // dist.get_world_size()].clone()
    if collective == "allreduce":
        dist.all_reduce(whole)
    elif collective == "allgather":
        dist.all_gather_into_tensor(whole, part)
    else:
        dist.reduce_scatter_tensor(part, whole)
    torch.cuda.synchronize()
dist.destroy_process_group()
"""


@pytest.fixture(scope="module")
def mps():
    with private_mps(os.environ) as env:
        yield env


@pytest.fixture(scope="module")
def tuned(tmp_path_factory, mps):
    out = tmp_path_factory.mktemp("gpu") / "run"
    result = autotune(
        *("tune", "--share-gpu", "--ranks", "2,4", "--collectives", ",".join(FUNCTIONS)),
        *("--sizes", "1KiB:4MiB", "--budget", "170s", "--no-report", "--out", out),
        env=mps,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    return out


def choices_logged(profile_path, ranks, program, log, mps):
    """Run a program under a profile, and pair each call that NCCL logs with its rule."""
    debug = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "TUNING", "NCCL_DEBUG_FILE": f"{log}.%p"}
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", ranks]
    result = autotune(
        *("run", profile_path, "--", *torchrun, "--master-addr", "127.0.0.1", *program),
        env={**LOOPBACK_ENV, **debug, **mps},
    )
    assert result.returncode == 0, result.stderr
    profile, fired = load_profile(profile_path), set()
    text = "".join(path.read_text() for path in log.parent.glob(f"{log.name}.*"))
    for function, size, algorithm, protocol, first, last in TUNING.findall(text):
        if function not in FUNCTIONS.values():
            continue
        # The log gives one rank's share of the other two.
        whole = int(size) * (1 if function == "AllReduce" else ranks)
        if rule := profile.lookup(function, whole, ranks=ranks, nodes=ranks):
            assert (algorithm.lower(), protocol.lower()) == tuple(rule.config.values())[:2], rule
            assert int(last) - int(first) < rule.config.get("channels", 64), rule
            fired.add(rule)
    return fired


def test_tuning_records_what_nccl_ran(tuned):
    measurements = RunFolder(tuned).read_measurements()
    timed = [m for m in measurements if m.time_us]

    assert load_profile(tuned).labels == ("loopback",)
    assert {m.cell.ranks for m in timed if m.config} == {2, 4}
    assert not [m for m in measurements if m.status.is_fault]
    assert all(m.ran == m.config if m.config else m.ran for m in timed)


@pytest.mark.parametrize("ranks", [2, 4])
def test_nccl_logs_each_tuned_rule(tuned, ranks, tmp_path, mps):
    rules = {rule for rule in load_profile(tuned).rules if rule.ranks == ranks}
    if not rules:
        pytest.skip("the default was best everywhere at this scale")
    calls = [(rule.collective, size) for rule in rules for size in rule.measured_bytes]
    (tmp_path / "calls.py").write_text(CALL_EACH_SIZE)
    program = [tmp_path / "calls.py", json.dumps(calls)]

    assert choices_logged(tuned, ranks, program, tmp_path / "nccl", mps) == rules


@pytest.mark.parametrize("mode", ["ddp", "fsdp"])
def test_the_example_trains_under_a_profile(tuned, mode, tmp_path, mps):
    program = [ROOT / "examples/training/train.py", "--mode", mode, "--share-gpu"]
    choices_logged(tuned, 4, program, tmp_path / "tuned", mps)

    # Tuned rules may miss the example's sizes, so these cover them all with unusual choices.
    everywhere = {"nodes": 4, "ranks": 4, "min_bytes": 0, "max_bytes": 2**40}
    rules = [
        {
            "collective": name,
            **everywhere,
            "config": {"algorithm": algorithm, "protocol": "ll", "channels": 1},
        }
        for name, algorithm in zip(FUNCTIONS, ("tree", "ring", "ring"), strict=True)
    ]
    forced = tmp_path / "profile.json"
    forced.write_text(json.dumps({"format": 1, "backend": "nccl", "rules": rules}))
    fired = choices_logged(forced, 4, program, tmp_path / "forced", mps)

    expected = {"allreduce"} if mode == "ddp" else {"allgather", "reduce_scatter"}
    assert {rule.collective for rule in fired} >= expected
