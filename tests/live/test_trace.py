"""`autotune trace` and `compare` in front of real mpiexec and torchrun."""

import importlib.util
import json
import os
import socket
import sys
from pathlib import Path

import psutil
import pytest

from autotune.whatif.explanation import explain
from autotune.workloads.card import load_card
from autotune.workloads.reading import read_workload
from tests.support.cli import BIN, ROOT, assert_refused, autotune, invoke
from tests.support.mpi import open_mpi, write_profile

PROGRAM = Path(__file__).with_name("programs") / "traced_collectives.py"
ONE_STEP = {
    ("allreduce", 2, 4000),
    ("broadcast", 2, 20),
    ("allgather", 2, 160),
    ("alltoall", 2, 32),
    ("gather", 2, 160),
    ("scatter", 2, 160),
    ("reduce_scatter_block", 2, 160),
    ("reduce", 2, 6),
}
NO_OPTIMIZER = """
import sys, time, torch, torch.distributed as dist
dist.init_process_group("gloo")
for _ in range(3):
    dist.all_reduce(torch.ones(100))
dist.all_reduce(torch.ones(2), dist.ReduceOp.AVG)
sys.exit(5) if dist.get_rank() else time.sleep(60)
"""
STEPS_AS_ZERO_DOES = f"""
import runpy, torch

class InSubGroups:
    def __init__(self, parameters, SGD=torch.optim.SGD, **options):
        self.parameters = list(parameters)
        self.inner = SGD(self.parameters, **options)

    def step(self):
        for parameter in self.parameters:
            self.inner.param_groups[0]["params"] = [parameter]
            self.inner.step()

    def zero_grad(self):
        for parameter in self.parameters:
            parameter.grad = None

torch.optim.SGD = InSubGroups
runpy.run_path({str(ROOT / "examples/training/train.py")!r}, run_name="__main__")
"""
ONLY_GATHERS = """
import glob, torch, torch.distributed as dist
dist.init_process_group("gloo")
gather = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
for _ in range(1100):
    gather(torch.ones(2), torch.ones(1))
dist.destroy_process_group()
print("threads:", *(open(path).read() for path in glob.glob("/proc/self/task/*/comm")))
"""
TRAINS_FOR_EVER = """
import os, torch, torch.distributed as dist
dist.init_process_group("gloo")
weight = torch.ones(100, requires_grad=True)
optimizer = torch.optim.SGD([weight], lr=0.1)
try:
    for batch in torch.utils.data.DataLoader(range(10**6), num_workers=1):
        (weight * batch).sum().backward()
        dist.all_reduce(weight.grad)
        os.write(1, b"step %d\\n" % batch.item())
        optimizer.step()
finally:
    print("saved as if trained")
"""
REDUCES_FOR_EVER = """
import time
from mpi4py import MPI
while True:
    MPI.COMM_WORLD.Allreduce([bytearray(8), MPI.INT], [bytearray(8), MPI.INT])
    MPI.COMM_WORLD.Bcast(bytearray(3))
    time.sleep(0.01)
"""


def still_running(folder):
    """The processes that were started in a folder."""
    return [each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == str(folder)]


def counts(*paths):
    calls = read_workload(paths).calls
    return {call[:3]: usage.count for call, usage in calls.items() if call.ranks != 1}


def torchrun(*arguments):
    if importlib.util.find_spec("torch") is None:
        pytest.skip("no torch")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = "--master-addr=127.0.0.1", f"--master-port={free.getsockname()[1]}"
    return [
        "env",
        "CUDA_VISIBLE_DEVICES=",
        BIN / "torchrun",
        "--nproc-per-node=2",
        *address,
        *arguments,
    ]


def test_every_rank_of_an_mpi4py_job_has_the_same_steps(mpi, tmp_path):
    out = tmp_path / "my trace"
    done = autotune(
        "trace", "--out", out, "--steps=4", "--", *mpi.command(2, PROGRAM), env=mpi.env
    )
    assert (done.returncode, done.stdout) == (0, "finished\n"), done.stderr
    assert sorted(os.listdir(out)) == ["rank0.json", "rank1.json"]
    for path in out.iterdir():
        assert counts(path) == dict.fromkeys(ONE_STEP, 4)
    for rank, trace in enumerate(read_workload([out]).traces):
        assert (trace.rank, trace.world_size, trace.host) == (rank, 2, socket.gethostname())
        assert [length > 10_000 for _, length in trace.steps_us] == [True] * 4


def test_ranks_that_are_killed_inside_a_collective_leave_their_steps(tmp_path):
    mpi = open_mpi()
    done = autotune("trace", "--", *mpi.command(2, PROGRAM, 5), env=mpi.env, cwd=tmp_path)
    assert done.returncode == 7 and "Traced 3 steps of 2 ranks" in done.stderr
    assert counts(tmp_path / "trace") == dict.fromkeys(ONE_STEP, 3)


def test_compare_looks_an_mpi_job_up_in_the_rules_and_bundles_its_trace(tmp_path):
    mpi = open_mpi()
    # The job's Allgather is too small for the second rule, which no Allgatherv obeys.
    rules = [("allreduce", 2, 4000, 8000, "ring"), ("allgather", 2, 161, 8000, "ring")]
    profile, bundle = write_profile(tmp_path / "profile.json", rules), tmp_path / "job"
    options = "--pairs=2", "--json", "--bundle", bundle
    done = autotune("compare", profile, *options, "--", *mpi.command(2, PROGRAM), env=mpi.env)
    assert done.returncode == 0, done.stderr
    rules = json.loads(done.stdout)["results"][0]["rules"]
    assert (rules["fired"], rules["method"]) == (True, "trace")
    assert [(hit["rule"].split()[0], hit["calls"]) for hit in rules["hits"]] == [("allreduce", 16)]
    assert counts(bundle / "trace") == dict.fromkeys(ONE_STEP, 6)
    assert load_card(bundle / "job.yaml").devices == 2


def test_a_torch_job_that_ends_early_gives_its_whole_steps(tmp_path):
    (tmp_path / "job.py").write_text(STEPS_AS_ZERO_DOES)
    train = "job.py", "--steps=2", "--heads=1", "--layers=1"
    done = autotune("trace", "--steps=3", "--", *torchrun(*train), cwd=tmp_path)
    assert done.returncode == 0 and "step time:" in done.stdout, done.stderr
    assert "ended after 2 of the 3 steps" in done.stderr
    workload = read_workload([tmp_path / "trace"])
    assert [len(trace.steps_us) for trace in workload.traces] == [2, 2]
    (group,) = explain(workload).groups  # gloo's events name none, so the tracer has to.
    assert (group.name, group.members) == ("default_pg", (0, 1))
    # The loss, and the gradients of the layer's 49,984 parameters.
    assert counts(tmp_path / "trace") == {("allreduce", 2, 4): 2, ("allreduce", 2, 199_936): 2}


def test_every_rank_of_a_torch_job_exits_after_the_steps_and_one_records(tmp_path):
    (tmp_path / "job.py").write_text(TRAINS_FOR_EVER)
    job = "sh", "-c", '"$@"; echo status $?', "sh", *torchrun("job.py")
    done = autotune("trace", "--steps=3", "--stop", "--only-ranks=1", "--", *job, cwd=tmp_path)
    assert done.returncode == 0 and "warning: " not in done.stderr, done.stderr
    steps = [f"step {number}" for number in range(5)]
    assert sorted(done.stdout.splitlines()) == sorted(["status 0", *steps, *steps])
    assert os.listdir(tmp_path / "trace") == ["rank1.json"] and not still_running(tmp_path)
    assert counts(tmp_path / "trace") == {("allreduce", 2, 400): 3}


def test_an_mpi_job_behind_a_shell_is_ended_once_its_calls_have_repeated(tmp_path):
    (tmp_path / "job.py").write_text(REDUCES_FOR_EVER)
    mpi, options = open_mpi(), ("--steps=20", "--stop", "--only-ranks=1-2")
    job = "sh", "-c", '"$@"; echo next command', "sh", *mpi.command(2, "job.py")
    done = autotune("trace", *options, "--", *job, env=mpi.env, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert "names 2, but the last rank is 1" in done.stderr
    assert os.listdir(tmp_path / "trace") == ["rank1.json"] and not still_running(tmp_path)
    assert counts(tmp_path / "trace") == {("allreduce", 2, 8): 20, ("broadcast", 2, 3): 20}


def test_a_failing_torch_job_with_no_optimizer_is_traced_on_every_rank(tmp_path):
    (tmp_path / "job.py").write_text(NO_OPTIMIZER)
    done = autotune("trace", "--", *torchrun("job.py"), cwd=tmp_path)
    assert done.returncode == 1 and "no step times" in done.stderr
    for rank in (0, 1):
        calls = read_workload([tmp_path / "trace" / f"rank{rank}.json"]).calls
        found = {(*call[:3], call.reduction): usage.count for call, usage in calls.items()}
        assert found == {("allreduce", 2, 400, "sum"): 3, ("allreduce", 2, 8, "avg"): 1}


def test_a_sharded_job_with_no_optimizer_is_cut_short_and_ends_cleanly(tmp_path):
    (tmp_path / "job.py").write_text(ONLY_GATHERS)
    done = autotune("trace", "--", *torchrun("job.py"), cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert counts(tmp_path / "trace" / "rank0.json") == {("allgather", 2, 8): 1000}
    # Threads that outlive their group abort the exit now and then.
    assert "threads:" in done.stdout and "gloo" not in done.stdout


def test_a_job_that_is_not_python_gives_nccls_log(tmp_path):
    line = (
        "a:1:1 [0] NCCL INFO AllReduce: opCount 0 sendbuff 0x1 recvbuff 0x1 count 8 datatype 7 "
        "op 0 root 0 comm 0x2 [nranks=4] stream 0x3"
    )
    job = (
        f'echo "{line}" > "$(echo "$NCCL_DEBUG_FILE" | sed s/%h.%p/a.1/)"; echo $NCCL_DEBUG_SUBSYS'
    )
    env = {"NCCL_PROFILER_PLUGIN": "none"}
    done = autotune("trace", "--", "sh", "-c", job, env=env, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "INIT,COLL\n") and "no times" in done.stderr
    assert counts(tmp_path / "trace") == {("allreduce", 4, 32): 1}


def test_the_sites_own_start_up_still_runs_and_no_trace_is_an_error(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("WORD = 'site'")
    job = "import sys; print(sys.modules['sitecustomize'].WORD, 'autotune_tracer' in sys.modules)"
    command = "env", f"PYTHONPATH={tmp_path}", sys.executable, "-c", job
    done = autotune("trace", "--", *command, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (1, "site True\n")
    assert "left no trace" in done.stderr and not (tmp_path / "trace").exists()


def test_a_used_folder_and_a_missing_program_are_refused(tmp_path):
    assert_refused(invoke("trace", "--out", tmp_path / "new", "--", "no-such-job"), "PATH")
    assert not os.listdir(tmp_path)
    for ranks in ("3-1", "0,", "-1", "all"):
        assert_refused(invoke("trace", f"--only-ranks={ranks}", "--", "true"), "list of ranks")
    (tmp_path / "rank0.json").touch()
    assert_refused(invoke("trace", "--out", tmp_path, "--", "true"), "never overwritten")
