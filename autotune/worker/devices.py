"""The calls that differ between a GPU with NCCL and the CPU with gloo."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable
from typing import Any

import torch

from autotune.worker import machine

# Longer than torch takes to enqueue a collective, at any clock rate of today's GPUs.
_ENQUEUE_CYCLES = 100_000


class Gpu:
    backend = "nccl"

    def __init__(self, index: int) -> None:
        if not torch.cuda.is_available():
            raise RuntimeError(f"torch {torch.__version__} finds no GPU")
        # A scheduler may show each rank only its own GPU.
        self.device = torch.device("cuda", 0 if torch.cuda.device_count() == 1 else index)
        torch.cuda.set_device(self.device)

    def name(self) -> str:
        return torch.cuda.get_device_name(self.device)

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

    def time_us(self, call: Callable[[], object], calls: int) -> float:
        cuda: Any = torch.cuda
        start, end = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
        # A small collective runs faster than the host enqueues it, so the whole block is queued
        # behind a delay. Its first call is untimed: it warms up, and brings the ranks level.
        cuda._sleep((calls + 1) * _ENQUEUE_CYCLES)
        call()
        start.record()
        for _ in range(calls):
            call()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1e3 / calls


class Cpu:
    backend = "gloo"
    device = torch.device("cpu")

    def name(self) -> str:
        return "none"

    def library(self) -> str:
        return f"gloo-{torch.__version__}"

    def wait(self) -> None:
        """gloo's calls return when they are done."""

    def time_us(self, call: Callable[[], object], calls: int) -> float:
        call()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        return (time.perf_counter() - start) * 1e6 / calls
