"""`trace` behind a scheduler, on a full disk, and where the tracer itself fails."""

import os
import sys
from types import SimpleNamespace
from unittest import mock

import pytest

from autotune.core.errors import InputError
from autotune.workloads.tracer import pytorch
from autotune.workloads.tracing.capture import Capture
from tests.support.cli import assert_refused, autotune, invoke
from tests.support.workload_files import counts, mpi4py_record, saved

# It stands for a job that runs on after its steps, and that no signal to sbatch would reach.
SBATCH = """#!/bin/sh
cp record "$PWD/trace/.tracer/a.1.mpi"
while [ -e trace/.tracer/stop ] && [ ! -s trace/.tracer/stop ]; do sleep 0.05; done
sleep 0.2; echo followed; exit 3
"""


def test_sbatch_is_refused_at_once(tmp_path):
    assert_refused(invoke("trace", "--out", tmp_path / "a", "--", "sbatch", "job.sh"), "--wait")
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("options", [(), ("--stop",)])
def test_sbatch_that_waits_is_followed_to_its_end(tmp_path, options):
    saved(tmp_path, SBATCH, "sbatch").chmod(0o755)
    saved(tmp_path, mpi4py_record(10), "record")
    job = "./sbatch", "--wait", "--wrap=true"
    done = autotune("trace", "--steps=3", *options, "--", *job, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (3, "followed\n"), done.stderr
    assert ("scancel" in done.stderr) == ("5 optimizer steps" in done.stderr) == bool(options)
    assert counts(tmp_path / "trace") == {("allreduce", 2, 8): 3}


def test_a_full_disk_leaves_no_part_of_an_mpi_trace(tmp_path):
    with Capture(["true"], {}, tmp_path) as capture:
        saved(tmp_path / ".tracer", mpi4py_record(10), "a.1.mpi")
        (tmp_path / "rank0.json").symlink_to("/dev/full")
        with pytest.raises(InputError, match=r"rank0\.json: No space left"):
            capture.collect()
    assert not os.listdir(tmp_path)


def join_traced(monkeypatch, folder, torch):
    """Attach the tracer to a mocked torch, and start its job."""
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setattr(pytorch, "importlib", mock.Mock())
    monkeypatch.setattr(pytorch, "atexit", mock.Mock())
    monkeypatch.setattr(pytorch, "signal", mock.Mock())
    torch.distributed.get_rank.return_value, torch.distributed.get_world_size.return_value = 0, 1
    c10d = SimpleNamespace(init_process_group=lambda: "in", destroy_process_group=lambda _: "out")
    settings = {"skip": 1, "torch_steps": 1, "most_stepless_calls": 9, "nccl_log": {}}
    pytorch.attach(c10d, folder, settings)
    assert c10d.init_process_group() == "in"
    return c10d


@pytest.mark.parametrize("written", ["", '{"traceEvents": [{"ph": '])
def test_a_full_disk_leaves_no_part_of_a_torch_trace(tmp_path, monkeypatch, capsys, written):
    monkeypatch.setattr(pytorch, "StepWatcher", mock.Mock())
    torch = mock.Mock()
    torch.profiler.profile().export_chrome_trace = lambda path: saved(tmp_path, written, path)
    assert join_traced(monkeypatch, tmp_path, torch).destroy_process_group() == "out"
    assert not os.listdir(tmp_path) and "is full" in capsys.readouterr().err


def test_a_torch_without_step_hooks_runs_on_under_stop(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(pytorch, "StepWatcher", mock.Mock(side_effect=ImportError("no hook")))
    (tmp_path / "stop").touch()
    join_traced(monkeypatch, tmp_path, mock.Mock())
    assert "cannot trace this rank: no hook" in capsys.readouterr().err


def test_a_wrapper_that_the_job_put_over_ours_stays(tmp_path, monkeypatch):
    monkeypatch.setattr(pytorch, "StepWatcher", watcher := mock.Mock())
    torch = mock.MagicMock()
    torch.profiler.profile().export_chrome_trace = lambda path: saved(tmp_path, '{"a": []}', path)
    broadcast = torch.distributed.broadcast
    join_traced(monkeypatch, tmp_path, torch)
    torch.distributed.all_reduce = own = object()
    watcher.call_args.args[1]()
    assert (torch.distributed.all_reduce, torch.distributed.broadcast) == (own, broadcast)
