"""Runs the PyTorch profiler over a few training steps, as `StepWatcher` tells them apart."""

from __future__ import annotations

import atexit
import contextlib
import functools
import importlib
import itertools
import json
import os
import signal
import threading
from pathlib import Path
from typing import Any

from . import STOP, USES_TORCH, exit_with_the_others, is_recorded, never_failing, warn
from .steps import StepWatcher

_COLLECTIVES = (
    "all_reduce all_gather all_gather_into_tensor reduce_scatter reduce_scatter_tensor broadcast "
    "reduce all_to_all all_to_all_single gather scatter all_gather_single reduce_scatter_single"
)
# By function: the collective, the argument that is its whole buffer, and the place of `op`.
_REDUCING = {
    "all_reduce": ("allreduce", "tensor", 1),
    "reduce_scatter_tensor": ("reduce_scatter", "input", 2),
    "reduce_scatter_single": ("reduce_scatter", "input", 2),
}
_STEP = "ProfilerStep#"
_THREAD_GROUPS: dict[str, dict[str, Any]] = {}


def _guarded(method: Any) -> Any:
    """Catch a method's errors, so that they end the trace and never the job."""

    @functools.wraps(method)
    def guarded(tracer: _Tracer, *args: Any) -> None:
        # The profiler belongs to the thread that started it, and a forked child has none.
        if tracer.is_over or tracer.owner != (os.getpid(), threading.get_ident()):
            return
        try:
            method(tracer, *args)
        except Exception as error:
            tracer.is_over = True
            warn(f"the PyTorch profiler failed: {error}")

    return guarded


class _Tracer:
    """Profiles one rank. It records the start too, in case the job never reaches the steps."""

    def __init__(self, torch: Any, folder: Path, settings: dict[str, Any]) -> None:
        self.is_over = False
        self.owner = os.getpid(), threading.get_ident()
        self._torch, self._folder = torch, folder
        self._rank, self._world = torch.distributed.get_rank(), torch.distributed.get_world_size()
        self._skip, self._wanted = settings["skip"], settings["torch_steps"]
        self._calls_left = settings["most_stepless_calls"]
        self._steps = 0
        self._profiler: Any = None
        self._annotation: Any = None
        self._is_recording = self._is_preparing = False
        self._wrappers: dict[str, Any] = {}
        self._reductions: dict[str, str | None] = {}

    @_guarded
    def start(self) -> None:
        StepWatcher(self._torch, self._step)
        for name in filter(
            functools.partial(hasattr, self._torch.distributed), _COLLECTIVES.split()
        ):
            self._wrappers[name] = self._counted(name, getattr(self._torch.distributed, name))
            setattr(self._torch.distributed, name, self._wrappers[name])
        self._yield_to_other_profilers()
        self._prepare()
        self._record()
        if not self._skip:
            self._open_step()
        atexit.register(self.finish)
        is_main = threading.current_thread() is threading.main_thread()
        if is_main and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            signal.signal(signal.SIGTERM, self._terminate)

    def _counted(self, name: str, collective: Any) -> Any:
        is_compiling = getattr(getattr(self._torch, "compiler", None), "is_compiling", bool)

        @functools.wraps(collective)
        def counted(*args: Any, **named: Any) -> Any:
            if not is_compiling():
                if name in _REDUCING:
                    self._note_reduction(name, args, named)
                self._count_call()
            return collective(*args, **named)

        return counted

    def _note_reduction(self, name: str, args: tuple[Any, ...], named: dict[str, Any]) -> None:
        """The profiler does not record it. It is unguarded, since backward's threads call it."""
        collective, whole, place = _REDUCING[name]
        given = dict(zip((whole, "op"), args[place - 1 :])) | named
        with contextlib.suppress(Exception):
            ops, tensor = self._torch.distributed.ReduceOp, given[whole]
            reduction = "avg" if given.get("op", ops.SUM) in (ops.AVG, ops.PREMUL_SUM) else "sum"
            key = f"{collective} {tensor.numel() * tensor.element_size()}"
            if self._reductions.setdefault(key, reduction) != reduction:
                self._reductions[key] = None

    @_guarded
    def _count_call(self) -> None:
        """Stop recording a job with no optimizer before memory runs out."""
        self._calls_left -= 1
        if self._calls_left == -1 and not self._steps and self._skip:
            self._save()

    def _yield_to_other_profilers(self) -> None:
        profile = self._torch.autograd.profiler.profile
        prepare = profile._prepare_trace

        def prepare_alone(profiler: Any) -> Any:
            if not (self._is_preparing or self.is_over):
                warn("stopped, since the job starts a profiler of its own and only one can run")
                self.finish()
            return prepare(profiler)

        profile._prepare_trace = prepare_alone

    @_guarded
    def _step(self) -> None:
        self._steps += 1
        self._close_step()
        if self._steps == 1:
            for name, wrapper in self._wrappers.items():
                # The job may have put a wrapper of its own on top since.
                if getattr(self._torch.distributed, name) is wrapper:
                    setattr(self._torch.distributed, name, wrapper.__wrapped__)
            if self._skip:
                self._save()
        # Preparing takes a different time on each rank, so it happens a step ahead.
        if self._skip and self._steps == max(self._skip - 1, 1):
            self._prepare()
        if self._steps == self._skip:
            self._record()
        if self._steps == self._skip + self._wanted:
            self.finish()
        elif self._steps >= self._skip:
            self._open_step()

    def _prepare(self) -> None:
        self._is_preparing = True
        self._profiler = self._torch.profiler.profile(record_shapes=True)
        self._profiler.prepare_trace()
        self._is_preparing = False

    def _record(self) -> None:
        self._profiler.start_trace()
        self._is_recording = True

    def _open_step(self) -> None:
        self._annotation = self._torch.profiler.record_function(f"{_STEP}{self._steps}")
        self._annotation.__enter__()

    def _close_step(self) -> None:
        if self._annotation:
            self._annotation.__exit__(None, None, None)
            self._annotation = None

    @_guarded
    def finish(self) -> None:
        self._save()
        self.is_over = True
        if signal.getsignal(signal.SIGTERM) == self._terminate:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def _terminate(self, number: int, _: object) -> None:
        self.finish()
        signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)

    def _save(self) -> None:
        if self._profiler is None:
            return
        if not self._is_recording:
            self._record()  # A prepared profiler can only be stopped once it has started.
        is_mid_step = self._annotation is not None
        self._close_step()
        profiler, self._profiler, self._is_recording = self._profiler, None, False
        profiler.add_metadata_json("autotune_reductions", json.dumps(self._reductions))
        profiler.add_metadata_json("autotune_threads", json.dumps(_THREAD_GROUPS))
        profiler.stop_trace()
        steps = max(self._steps - self._skip, 0)
        path = self._folder / f"rank{self._rank}.json"
        if not steps and path.exists():
            return
        draft = path.with_suffix(".part")
        try:
            profiler.export_chrome_trace(str(draft))
            if not _is_whole(draft):
                raise OSError(f"{self._folder.parent} is full, or cannot be written")
            if is_mid_step:
                _drop_unfinished_step(draft, f"{_STEP}{self._steps}", keep_its_events=not steps)
            draft.replace(path)
        finally:  # The job may need the space. The profiler writes to a .tmp file first.
            for leftover in self._folder.glob(f"{draft.name}*"):
                leftover.unlink()
        summary = {"steps": steps, "world": self._world}
        path.with_suffix(".summary").write_text(json.dumps(summary))


def _is_whole(path: Path) -> bool:
    """Whether a trace was written to its end. The profiler raises no error if it was not."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        file.seek(-8, os.SEEK_END)
        return file.read().rstrip().endswith(b"}")
    return False


def _drop_unfinished_step(path: Path, name: str, keep_its_events: bool) -> None:
    """Drop what follows the last optimizer step, which would skew every mean."""
    trace = json.loads(path.read_text(errors="replace"))
    events = trace["traceEvents"]
    start = min(event["ts"] for event in events if event.get("name") == name)
    # A device runs behind its host, so a kernel belongs to the step that launched it.
    launched = {
        event.get("args", {}).get("correlation")
        for event in events
        if event.get("cat") in ("cuda_runtime", "cuda_driver") and event["ts"] < start
    } - {None}
    trace["traceEvents"] = [
        event
        for event in events
        if event.get("name") != name
        and (
            keep_its_events
            or event.get("ph") != "X"
            or event["ts"] < start
            or event.get("args", {}).get("correlation") in launched
        )
    ]
    path.write_text(json.dumps(trace))


def _note_group_threads(c10d: Any) -> None:
    """Note the threads that each new group starts. gloo's events name no group, but run there."""
    make = c10d._new_process_group_helper

    def threads() -> set[str]:
        return set(os.listdir("/proc/self/task"))

    @functools.wraps(make)
    def make_and_note(*args: Any, **named: Any) -> Any:
        before, made = threads(), make(*args, **named)
        with contextlib.suppress(Exception):  # A rank that is no member gets no group.
            size, _, members = args[:3]
            facts = {
                "Process Group Name": made[0].group_name,
                "Process Group Description": made[0].group_desc,
                "Process Group Ranks": list(members or range(size)),
            }
            if "gloo" in str(c10d.get_backend_config(made[0])):
                _THREAD_GROUPS.update(dict.fromkeys(threads() - before, facts))
        return made

    threads()  # Without /proc, fail here and not in the job.
    c10d._new_process_group_helper = make_and_note


def _exit_after(steps: int, torch: Any, folder: Path) -> None:
    """Count steps apart from the tracer, since a rank that records nothing must end too."""
    rank, world = torch.distributed.get_rank(), torch.distributed.get_world_size()
    numbers = itertools.count(1)

    def step() -> None:
        if next(numbers) == steps:
            exit_with_the_others(folder, rank, world)

    StepWatcher(torch, step)


def attach(c10d: Any, folder: Path, settings: dict[str, Any]) -> None:
    with contextlib.suppress(AttributeError, OSError):
        _note_group_threads(c10d)
    join, leave = c10d.init_process_group, c10d.destroy_process_group
    tracers: list[_Tracer] = []

    @functools.wraps(join)
    def init_process_group(*args: Any, **named: Any) -> Any:
        import torch

        # NCCL's log is for jobs that cannot be profiled. Here it would only slow the steps.
        for name, (ours, theirs) in settings["nccl_log"].items():
            if os.environ.get(name) == ours:
                del os.environ[name]
                os.environ.update({} if theirs is None else {name: theirs})
        # The profiler imports this later. Its default arguments would then keep the group alive,
        # and the group's threads can abort the job's exit.
        with contextlib.suppress(Exception):
            importlib.import_module("torch.distributed.nn")
        result = join(*args, **named)
        if not tracers:
            with never_failing("cannot trace this rank"):
                tracers.append(_Tracer(torch, folder, settings))
                tracers[0].is_over = not is_recorded(folder, torch.distributed.get_rank())
                tracers[0].start()
                if (folder / STOP).exists():
                    (folder / USES_TORCH).touch()
                    _exit_after(settings["skip"] + settings["torch_steps"], torch, folder)
        return result

    @functools.wraps(leave)
    def destroy_process_group(group: Any = None) -> Any:
        if tracers and group is None:
            tracers[0].finish()  # Ranks from multiprocessing may end without running exit hooks.
        return leave(group)

    c10d.init_process_group, c10d.destroy_process_group = init_process_group, destroy_process_group
