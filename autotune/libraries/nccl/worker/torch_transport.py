"""Tensors, point-to-point calls and timing within one torch.distributed group."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import torch.distributed as dist

from autotune.libraries.nccl.worker.devices import Cpu, Gpu
from autotune.worker.data import Stretch
from autotune.worker.library import Times


def exchange(outgoing: Any, to: int, incoming: Any, source: int, group: Any = None) -> None:
    """Send and receive in one batch. NCCL would deadlock if the two were queued in turn."""
    messages = ((dist.isend, outgoing, to), (dist.irecv, incoming, source))
    batch = [
        dist.P2POp(call, tensor, peer, group)
        for call, tensor, peer in messages
        if tensor is not None
    ]
    for request in dist.batch_isend_irecv(batch) if batch else ():
        request.wait()


class TorchTransport:
    def __init__(
        self, device: Gpu | Cpu, dtype: torch.dtype, members: list[int], group: Any, side: Any
    ) -> None:
        self._device, self._members, self._group, self._side = device, members, group, side
        self._where: dict[str, Any] = {"dtype": dtype, "device": device.device}
        self.rank, self.size = members.index(dist.get_rank()), len(members)
        self.element_bytes = dtype.itemsize
        self.mark, self.between_us = device.mark, device.between_us

    def array(self, stretches: list[Stretch]) -> torch.Tensor:
        patterns = ((torch.tensor(s.pattern, **self._where), s.length) for s in stretches)
        parts = [
            pattern.repeat(-(-length // len(pattern)))[:length] for pattern, length in patterns
        ]
        return parts[0] if len(parts) == 1 else torch.cat([self.empty(0), *parts])

    def empty(self, length: int) -> torch.Tensor:
        return torch.ones(length, **self._where)

    def exchange(self, outgoing: Any, to: int, incoming: Any, source: int) -> None:
        exchange(outgoing, self._members[to], incoming, self._members[source], self._group)

    def time_us(self, call: Callable[[], object], calls: int, warm_up: bool) -> Times:
        """One sample: the mean of calls back to back, as nccl-tests takes it."""
        dist.barrier(group=self._side)
        return np.array([self._device.time_us(call, calls)])
