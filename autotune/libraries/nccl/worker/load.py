"""Compute on a second CUDA stream, which every SM that a collective takes slows down.

A matrix product would not do. It runs in a few waves of large tiles, so its time jumps with the
SMs that are left, and one wave outlasts a small collective. An elementwise kernel has thousands of
short blocks that go to whichever SM is free, and can be cut to any length. A power of doubles has
enough arithmetic for the SMs to limit it rather than the memory.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from autotune.worker.load import Overlap

if TYPE_CHECKING:
    from autotune.libraries.nccl.worker.devices import Gpu

# Operand and result are 128 MiB together, which no L2 cache holds.
_ELEMENTS = 2**23


@cache
def _operands(device: torch.device) -> torch.Tensor:
    """Allocate random operands. Zeros would take a short cut and draw little power."""
    return torch.rand((2, _ELEMENTS), dtype=torch.float64, device=device).add_(0.5)


def compute(device: torch.device, share: float = 1.0) -> Callable[[], None]:
    """Work on this many times the operands, in the fewest kernels of equal length."""
    kernels = math.ceil(share)
    values, results = _operands(device)[:, : math.ceil(_ELEMENTS * share / kernels)]

    def run() -> None:
        for _ in range(kernels):
            torch.pow(values, values, out=results)

    return run


def gpu_load(gpu: Gpu, call_us: float, slowest: Callable[[Any], Any]) -> Overlap:
    """Run about one call's worth of work beside each call, the same on every rank."""
    cuda: Any = torch.cuda
    whole_us = slowest(np.array([gpu.time_block(compute(gpu.device), 3).call_us]))[0]
    work, side = compute(gpu.device, call_us / whole_us), cuda.Stream()

    def overlap(call: Callable[[], object]) -> Callable[[], object]:
        def both() -> None:
            side.wait_stream(cuda.current_stream())
            call()
            with cuda.stream(side):
                work()
            cuda.current_stream().wait_stream(side)

        return both

    return overlap
