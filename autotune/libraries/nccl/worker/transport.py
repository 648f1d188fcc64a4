"""Arrays, point-to-point calls and timed blocks in one group of ranks.

Before torch 2.8 each call hops to another stream and back, which adds to every time.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch.distributed as dist

from autotune.worker.data import Stretch
from autotune.worker.library import Times
from autotune.worker.protocol import emit

if TYPE_CHECKING:
    from autotune.libraries.nccl.worker import NcclWorker

_MOST_TAKES, _LONGEST_DELAY = 5, 16
_HOST_IS_SLOW = (
    "The host could not queue some calls ahead of the GPU, so their times include the host's and "
    "understate gains. Check for CUDA_LAUNCH_BLOCKING, TORCH_NCCL_BLOCKING_WAIT and busy CPUs."
)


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
    def __init__(self, library: NcclWorker, dtype: torch.dtype, levels: bool) -> None:
        """`levels` is for calls in which some rank need not wait for all the others."""
        device, self._members = library.device, library.members
        self._library, self._level = library, library.level if levels else None
        self._where: dict[str, Any] = {"dtype": dtype, "device": device.device}
        self._delay, self._retakes = 1, True
        self.rank, self.size = self._members.index(library.rank), len(self._members)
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
        members = self._members
        exchange(outgoing, members[to], incoming, members[source], self._library.group)

    def time_us(self, call: Callable[[], object], calls: int, warm_up: bool) -> Times:
        """One sample: the mean of calls back to back, after an untimed one.

        If any rank's host fell behind its GPU, all take the sample again behind a longer delay.
        """
        library = self._library
        for _ in range(_MOST_TAKES):
            block = library.device.time_block(call, calls, self._delay, self._level)
            # A call that needs no warm-up is too long for the host to matter.
            is_checked = warm_up and self._retakes
            if not (is_checked and library.slowest(np.array([float(block.was_late)]))[0]):
                break
            self._delay = min(2 * self._delay, _LONGEST_DELAY)
        else:
            self._delay, self._retakes = 1, False
            if library.rank == 0:
                emit({"event": "warning", "text": _HOST_IS_SLOW})
        return np.array([block.call_us])
