"""Which of an optimizer's calls are training steps."""

import os
import subprocess
import sys
from collections import OrderedDict

import pytest

import autotune
from autotune.profile.exporters.runtime import runtime_archive
from autotune.workloads.tracer import steps


class Job:
    def __init__(self, torch):
        self.torch, self.seen = torch, []
        self.parameters = [torch.ones(2, requires_grad=True) for _ in range(3)]
        self.optimizer = torch.optim.SGD(self.parameters, lr=0.1)
        self.watcher = steps.StepWatcher(torch, lambda: self.seen.append(self.watcher.count))

    def backward(self):
        sum(self.parameters).sum().backward()

    def accumulate(self):
        self.backward()
        self.backward()
        self.optimizer.step()

    def step_each_sub_group(self):
        """As `_optimizer_step` in DeepSpeed's stage3.py."""
        self.backward()
        for parameter in self.parameters:
            self.optimizer.param_groups[0]["params"] = [parameter]
            self.optimizer.step()
            self.optimizer.param_groups[0]["params"] = []

    def step_twice(self):
        self.accumulate()
        self.optimizer.step()

    def step_a_second_optimizer(self):
        self.accumulate()
        self.backward()
        self.torch.optim.SGD(self.parameters).step()

    def set_gradients_by_hand(self):
        self.parameters[0].grad = self.torch.ones(2)
        self.optimizer.step()

    def replay_a_graph(self):
        self.seen or self.backward()
        self.torch.cuda.CUDAGraph.replay(None)
        self.optimizer.step()

    def mark(self):
        self.accumulate()
        if self.seen[1:]:
            self.accumulate()
        autotune.step()


@pytest.mark.heavy
@pytest.mark.parametrize(
    "one_step",
    [
        Job.accumulate,
        Job.step_each_sub_group,
        Job.step_twice,
        Job.step_a_second_optimizer,
        Job.set_gradients_by_hand,
        Job.replay_a_graph,
        Job.mark,
    ],
)
def test_each_step_is_counted_once(one_step, monkeypatch):
    torch = pytest.importorskip("torch")
    hooks = sys.modules["torch.optim.optimizer"]
    monkeypatch.setattr(hooks, "_global_optimizer_post_hooks", OrderedDict())
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: None)
    monkeypatch.setattr(steps, "_watchers", [])
    monkeypatch.setitem(sys.modules, "autotune_tracer.steps", steps)
    job = Job(torch)
    for _ in range(4):
        one_step(job)

    assert job.seen == [1, 2, 3, 4]


def test_a_job_imports_the_mark_from_a_bundle_where_it_does_nothing(tmp_path):
    (tmp_path / "autotune.pyz").write_bytes(runtime_archive())
    job = "import autotune; print(autotune.step(), autotune.__file__)"
    env = os.environ | {"PYTHONPATH": str(tmp_path / "autotune.pyz")}
    printed = subprocess.check_output([sys.executable, "-SPc", job], env=env, text=True)
    assert printed.startswith(f"None {tmp_path}")
