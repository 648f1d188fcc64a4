"""The calls that differ between a GPU with NCCL and the CPU with gloo."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from autotune.libraries.nccl.worker.load import gpu_load
from autotune.worker import data, machine
from autotune.worker.load import Overlap, host_load

Call = Callable[[], object]
# 125 us at 2 GHz. It has to outlast torch enqueuing one call, or a batched send and receive.
_ENQUEUE_CYCLES = 250_000
# Twice the largest L2 cache. Calls too small to fill that find their data there in a job too.
_ROTATED_BYTES, _MOST_SETS = 256 * 2**20, 64
_HEADROOM_BYTES = 2 * 2**30


class Block(NamedTuple):
    call_us: float
    was_late: bool = False
    """The GPU began the timed calls before the host had queued them all."""


class NoGpuError(RuntimeError):
    """torch finds no GPU. The tuner looks for this name in a failed launch's output."""


class RocmError(RuntimeError):
    """torch is built for ROCm. The tuner looks for this name too."""


class Gpu:
    backend = "nccl"

    def __init__(self, index: int) -> None:
        if torch.version.hip:
            raise RocmError(f"torch {torch.__version__} uses RCCL")
        if not torch.cuda.is_available():
            raise NoGpuError(f"torch {torch.__version__} finds no GPU")
        # A scheduler may show each rank only its own GPU. The tuner refuses ranks that share one.
        self.device = torch.device("cuda", index % torch.cuda.device_count())
        torch.cuda.set_device(self.device)

    def name(self) -> str:
        return torch.cuda.get_device_name(self.device)

    def uuid(self) -> str | None:
        """The GPU's UUID, or None if torch is too old to say."""
        return str(getattr(torch.cuda.get_device_properties(self.device), "uuid", "")) or None

    def library(self) -> str:
        """The NCCL that is loaded, which need not be the one that torch was built with."""
        path = machine.loaded_library("libnccl.so")
        if path is None:
            built_in: Any = torch.cuda.nccl
            return "nccl-" + ".".join(map(str, built_in.version()[:3]))
        code = ctypes.c_int()
        ctypes.CDLL(path).ncclGetVersion(ctypes.byref(code))
        return f"nccl-{code.value // 10000}.{code.value // 100 % 100}.{code.value % 100}"

    def wait(self) -> None:
        torch.cuda.synchronize()

    def mark(self) -> Any:
        cuda: Any = torch.cuda
        event = cuda.Event(enable_timing=True)
        event.record()
        return event

    def between_us(self, start: Any, end: Any) -> float:
        end.synchronize()
        return float(start.elapsed_time(end)) * 1e3

    def time_block(
        self, call: Call, calls: int, delay: int = 1, level: Call | None = None
    ) -> Block:
        cuda: Any = torch.cuda
        # A small collective runs faster than the host enqueues it, so the whole block is queued
        # behind a delay. Its first call is untimed: it warms up, and most bring the ranks level.
        cuda._sleep(delay * (calls + 1 + bool(level)) * _ENQUEUE_CYCLES)
        start, end = _run_block(self.mark, call, calls, level)
        was_late = start.query()
        return Block(self.between_us(start, end) / calls, was_late)

    def load(self, call_us: float, slowest: Callable[[Any], Any]) -> Overlap:
        return gpu_load(self, call_us, slowest)

    def buffer_sets(self, size: int) -> int:
        return max(1, min(_ROTATED_BYTES // max(size, 1), _MOST_SETS))

    def make_room(self, size: int) -> None:
        """Free torch's cache, and check that NCCL has room for an algorithm's first call."""
        torch.cuda.empty_cache()
        if torch.cuda.mem_get_info()[0] < min(size, _HEADROOM_BYTES):
            raise MemoryError


class Cpu:
    backend = "gloo"
    device = torch.device("cpu")
    load = staticmethod(host_load)
    buffer_sets = staticmethod(data.buffer_sets)
    mark = staticmethod(time.perf_counter)

    def between_us(self, start: float, end: float) -> float:
        return (end - start) * 1e6

    def name(self) -> str:
        return "none"

    def uuid(self) -> None:
        return None

    def library(self) -> str:
        return f"gloo-{torch.__version__}"

    def wait(self) -> None:
        """gloo's calls return when they are done."""

    def time_block(
        self, call: Call, calls: int, delay: int = 1, level: Call | None = None
    ) -> Block:
        return Block(self.between_us(*_run_block(self.mark, call, calls, level)) / calls)

    def make_room(self, size: int) -> None:
        """The timing loop has checked the host's memory."""


def _run_block(mark: Call, call: Call, calls: int, level: Call | None) -> tuple[Any, Any]:
    call()
    if level:
        level()
    start = mark()
    for _ in range(calls):
        call()
    return start, mark()
