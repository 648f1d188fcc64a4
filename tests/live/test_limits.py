"""Launches that are slow, are stopped at once, or are asked for more memory than there is."""

import json
import sys
import time

import psutil
import pytest

from autotune.algorithms.phases import reference
from autotune.backends import dispatch
from autotune.backends.base import Batch, Trial
from autotune.backends.registry import backend_for
from autotune.core.cell import Cell
from autotune.core.errors import AutotuneError
from autotune.core.measurement import Status
from autotune.core.spec import Spec
from autotune.launchers.cluster import Cluster
from autotune.runs.folder import RunFolder
from tests.support.cli import invoke
from tests.support.gloo import LOOPBACK
from tests.support.launching import measure, started
from tests.support.mpi import open_mpi

# With this budget, 3 s of silence make a hang.
ALLGATHER = {
    "backend": "openmpi",
    "ranks": 2,
    "sizes": "1KiB",
    "collectives": "allgather",
    "budget": "60s",
}
# As with NCCL, a process's first sum takes long: longer than the 3 s that make a hang here.
SLOW_TO_CONNECT = """
import os, time
if "RANK" in os.environ:
    import torch.distributed as dist
    real, delays = dist.all_reduce, [4]
    def all_reduce(tensor, op=dist.ReduceOp.SUM, group=None):
        if op == dist.ReduceOp.SUM and delays and "NCCL_DEBUG_FILE" not in os.environ:
            time.sleep(delays.pop())
        return real(tensor, op, group)
    dist.all_reduce = all_reduce
"""


@pytest.fixture
def backend(tmp_path):
    return backend_for(
        Spec(backend="openmpi", ranks=2, sizes="1KiB", budget="1h"), Cluster(), tmp_path
    )


@pytest.fixture
def runner(backend):
    with backend.start() as runner:
        yield runner


def never_start(backend, monkeypatch):
    stuck = [sys.executable, "-c", "import time; time.sleep(600)"]
    monkeypatch.setattr(backend.launcher, "command", lambda job: stuck)


def test_a_stop_ends_the_first_launch(backend, monkeypatch):
    never_start(backend, monkeypatch)
    before = psutil.Process().children()

    with (
        pytest.raises(AutotuneError, match="stopped during the first launch"),
        backend.start(lambda: True),
    ):
        pass
    assert psutil.Process().children() == before


@pytest.mark.parametrize(("budget", "helps"), [("0.1s", True), ("1s", False)])
def test_a_stuck_start_suggests_more_budget_only_if_it_helps(tmp_path, monkeypatch, budget, helps):
    monkeypatch.setattr(dispatch, "START_LIMIT_S", 0.2)
    backend = backend_for(Spec(backend="openmpi", ranks=2, budget=budget), Cluster(), tmp_path)
    never_start(backend, monkeypatch)

    with (
        pytest.raises(AutotuneError, match=r"could not start .* no answer") as raised,
        backend.start(),
    ):
        pass
    assert ("--budget" in str(raised.value)) == helps


def test_a_launch_that_is_cut_off_while_starting_raises_the_estimate(backend, runner, monkeypatch):
    cell = backend.cells()[0]
    believed_s = runner.launch_cost_s(cell.scale)
    never_start(backend, monkeypatch)
    end = time.monotonic() + believed_s
    batch = Batch(
        scale=cell.scale, trials=[Trial(cell=cell)], seconds_left=lambda: end - time.monotonic()
    )

    assert list(runner.launch(batch)) == []
    assert believed_s < runner.launch_cost_s(cell.scale) <= 2 * believed_s


def test_a_cell_too_large_for_memory_is_left_out_and_the_launch_goes_on(backend, runner):
    small = backend.cells()[0]
    huge = Cell(collective="allreduce", nodes=1, ranks=2, bytes=2**50)
    trials = [Trial(cell=huge), Trial(cell=small)]

    assert [m.status for m in measure(runner, trials)] == [Status.UNAVAILABLE, Status.OK]


def test_making_a_communicator_is_not_taken_for_a_hang(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(SLOW_TO_CONNECT)
    cluster = {"env": {"PYTHONPATH": str(tmp_path), **LOOPBACK}}
    what = {"ranks": 2, "sizes": "1KiB", "collectives": "allreduce", "budget": "60s"}
    with started(tmp_path / "work", cluster, device="cpu", **what) as runner:
        results = measure(runner, [Trial(cell=cell) for cell in runner.backend.cells()])

    assert [m.status for m in results] == [Status.OK]


def test_quiet_rounds_that_outlast_the_limit_are_not_taken_for_a_hang(shim, tmp_path):
    """A reference algorithm is timed in 45 rounds. With this delay they take over 3 s."""
    cluster = open_mpi().cluster(LD_PRELOAD=shim, SHIM_DEFAULT_US="50000")
    with started(tmp_path, cluster, **ALLGATHER) as runner:
        (cell,) = runner.backend.cells()
        results = measure(runner, [Trial(cell=cell, candidates=(reference("ring"),))])

    assert [m.status for m in results] == [Status.OK, Status.OK]
    assert results[0].cost_s > 4


def test_phases_waits_for_a_slow_call_since_it_has_no_budget_to_protect(shim, tmp_path):
    cluster, out = tmp_path / "cluster.json", tmp_path / "run"
    cluster.write_text(json.dumps(open_mpi().cluster(LD_PRELOAD=shim, SHIM_FIRST_S="4")))
    what = ("allgather", "--algorithm", "ring", "--ranks", 2, "--sizes", "1KiB")
    result = invoke("phases", *what, "--cluster", cluster, "--out", out, "--no-report")

    assert result.returncode == 0, result.stderr
    record = RunFolder(out).read_record()
    assert record.spent_s > 4 and "budget" not in record.spec
