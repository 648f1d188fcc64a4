"""How a torch job's training steps are recognised, for `trace` and `compare --in-job` alike."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable
from typing import Any

_watchers: list[StepWatcher] = []


def mark() -> None:
    """What `autotune.step()` calls."""
    for watcher in _watchers:
        watcher.mark()


class StepWatcher:
    """Calls `on_step` once a step: at `autotune.step()` if the job calls it, else at an update.

    With several optimizers, a step is a turn of them all. DeepSpeed's ZeRO calls one optimizer's
    `step()` for each group of parameters, so a call counts only if there are new gradients.
    """

    def __init__(self, torch: Any, on_step: Callable[[], None]) -> None:
        from torch.optim.optimizer import register_optimizer_step_post_hook

        self.count = 0
        """It starts again with the first mark, since ranks may have counted updates unequally."""
        self.replays = 0
        """Of CUDA graphs."""
        self.gpu: Any = None
        """That of the parameters, which need not be the current one."""
        self._torch, self._on_step = torch, on_step
        self._is_marked = False
        self._optimizer: Callable[[], Any] = lambda: None
        self._work: tuple[int, int] | None = None
        self._has_new_gradient: Callable[[Any], bool] = lambda parameter: False
        # A compiled optimizer would otherwise compile the hook again for every step.
        uncompiled = getattr(torch, "_disable_dynamo", lambda hook: hook)
        register_optimizer_step_post_hook(uncompiled(lambda *given: self._updated(given[0])))
        if replay := getattr(torch.cuda.CUDAGraph, "replay", None):
            torch.cuda.CUDAGraph.replay = self._counted(replay)
        _watchers.append(self)

    def mark(self) -> None:
        # The first mark may end the step that the optimizer has just been counted for.
        is_counted = not self._is_marked and self.count > 0
        self.count = self.count + 1 if self._is_marked else 1
        self._is_marked = True
        if not is_counted:
            self._on_step()

    def _counted(self, replay: Any) -> Any:
        @functools.wraps(replay)
        def counted(graph: Any) -> Any:
            self.replays += 1
            return replay(graph)

        return counted

    def _updated(self, optimizer: Any) -> None:
        if self._is_marked or self._optimizer() not in (None, optimizer):
            return
        try:
            is_step = self._is_new_update(optimizer)
        except Exception:  # An optimizer that cannot be looked into must not fail the job.
            is_step = True
        if is_step:
            self._optimizer = weakref.ref(optimizer)
            self.count += 1
            self._on_step()

    def _is_new_update(self, optimizer: Any) -> bool:
        # autograd numbers each operation that it records.
        work = getattr(self._torch.autograd, "_get_sequence_nr", int)(), self.replays
        first = next((p for group in optimizer.param_groups for p in group["params"]), None)
        if work == self._work and not self._has_new_gradient(first):
            return False
        self._work, self._has_new_gradient = work, _watch_gradient(first)
        self.gpu = first.device if first is not None and first.is_cuda else None
        return True


def _watch_gradient(watched: Any) -> Callable[[Any], bool]:
    """A test for this parameter with a new gradient, which a job may make without autograd."""
    if watched is None:
        return lambda parameter: False
    identity = id(watched)
    if watched.grad is None:  # Then nothing tells a repeated call from the next step's.
        return lambda parameter: id(parameter) == identity
    gradient, version = weakref.ref(watched.grad), watched.grad._version

    def is_new(parameter: Any) -> bool:
        if id(parameter) != identity:
            return False
        now = parameter.grad
        return now is None or id(now) != id(gradient()) or now._version != version

    return is_new
