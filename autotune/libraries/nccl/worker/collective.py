"""One collective at one size: its buffers, its call and its data check.

allreduce and reduce are timed in place, as torch calls them. allgather and reduce_scatter are
searched out of place, and confirmed both ways.
"""

from __future__ import annotations

from collections.abc import Callable
from itertools import cycle
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist

from autotune.libraries.nccl.worker.plugin import LastCall
from autotune.libraries.nccl.worker.transport import TorchTransport, exchange
from autotune.worker import data
from autotune.worker.library import Times, UnavailableError
from autotune.worker.protocol import Arm, Variant

if TYPE_CHECKING:
    from autotune.libraries.nccl.worker import NcclWorker

# An element has up to 18 addends. The factor, the products and each addition are rounded.
_ROUNDINGS = 20
# In these a root or a sender can run ahead, and would wait for the others inside its timed calls.
_UNLEVEL = ("broadcast", "reduce", "sendrecv")
# A comparison's temporaries are several times as large as its operands.
_COMPARED_ELEMENTS = 2**24


class TorchCollective:
    def __init__(self, library: NcclWorker, collective: str, size: int, variant: Variant) -> None:
        self._averages = collective.endswith("_avg") != (variant == "other reduction")
        collective = collective.removesuffix("_avg")
        self._library, self._collective = library, collective
        self._in_place = variant == "in place"
        dtype = library.other_dtype if variant == "other type" else library.dtype
        self._transport = TorchTransport(library, dtype, levels=collective in _UNLEVEL)
        self._rank = self._transport.rank
        elements = size // self._transport.element_bytes
        buffers = data.buffers(collective, elements, self._rank, len(library.members))
        self._input = self._transport.array([buffers.send])
        self._expected = self._transport.array(buffers.expected)
        self._tolerance = 0.0
        if self._averages:
            self._expect_average(self._transport.size)
        # A graph's addresses are fixed, in a job too.
        count = 1 if variant == "in a graph" else library.device.buffer_sets(size)
        sets = [self._buffers(buffers.receive_length, number) for number in range(count)]
        (self._send, self._receive), calls = sets[0], [self._bind(*pair) for pair in sets]
        self._call, turns = calls[0], cycle(calls)
        self._next_call: Callable[[], object] = lambda: next(turns)()
        self._timed = self._next_call
        self._seen: LastCall | None = None

    def _expect_average(self, ranks: int) -> None:
        is_float = self._expected.is_floating_point()
        self._expected.div_(ranks, rounding_mode=None if is_float else "trunc")
        # NCCL divides before it adds. Only a power of two does that without rounding.
        if is_float and ranks & (ranks - 1):
            self._tolerance = _ROUNDINGS / 2 * torch.finfo(self._expected.dtype).eps

    def _buffers(self, receive_length: int, number: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Make a send and a receive buffer. In place, the smaller is a block of the larger."""
        if not self._in_place:
            send = self._input.clone() if number else self._input
            return send, self._transport.empty(receive_length)
        whole = self._transport.empty(max(len(self._input), receive_length))
        block = whole.chunk(self._transport.size)[self._rank]
        return (block, whole) if self._collective == "allgather" else (whole, block)

    def _bind(self, send: torch.Tensor, receive: torch.Tensor) -> Callable[[], object]:
        group, members = self._library.group, self._library.members
        # torch 2.13 renamed these two.
        gather: Any = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
        scatter: Any = getattr(dist, "reduce_scatter_single", None) or dist.reduce_scatter_tensor

        op = dist.ReduceOp.AVG if self._averages else dist.ReduceOp.SUM
        after, before = members[(self._rank + 1) % len(members)], members[self._rank - 1]
        calls: dict[str, Callable[[], object]] = {
            "allreduce": lambda: dist.all_reduce(receive, op, group=group),
            "reduce": lambda: dist.reduce(receive, members[0], op, group=group),
            "broadcast": lambda: dist.broadcast(
                receive if self._rank else send, members[0], group
            ),
            "allgather": lambda: gather(receive, send, group=group),
            "reduce_scatter": lambda: scatter(receive, send, op, group=group),
            "alltoall": lambda: dist.all_to_all_single(receive, send, group=group),
            "sendrecv": lambda: exchange(send, after, receive, before, group),
        }
        return calls[self._collective]

    def select(self, arm: Arm) -> None:
        self._is_candidate = arm["kind"] in ("forced", "deployed")
        self._library.plugin.switch(arm)

    def is_correct(self) -> bool:
        if self._collective in ("allreduce", "reduce"):  # torch reduces in place.
            self._receive.copy_(self._send)
        else:
            self._receive.fill_(data.POISON)
        if self._in_place:
            self._send.copy_(self._input)
        before = self._library.plugin.last_call().calls
        self._call()
        self._library.device.wait()
        last = self._library.plugin.last_call()
        self._seen = last if last.calls > before else None
        if self._is_candidate and not (self._seen and self._seen.applied):
            raise UnavailableError("NCCL does not offer this here")
        if not len(self._expected):
            return True
        parts = (torch.split(t, _COMPARED_ELEMENTS) for t in (self._receive, self._expected))
        return all(map(self._matches, *parts))

    def _matches(self, received: torch.Tensor, expected: torch.Tensor) -> bool:
        if self._tolerance:
            return torch.allclose(received, expected, rtol=self._tolerance, atol=0)
        return torch.equal(received, expected)

    def ran(self) -> dict[str, Any]:
        if not self._seen:
            return {}
        table = {} if self._is_candidate else {"costs_us": self._library.plugin.last_costs_us()}
        return {**self._seen._asdict(), **table}

    def add_load(self, call_us: float) -> None:
        self._timed = self._library.device.load(call_us, self._library.slowest)(self._next_call)

    def time_us(self, calls: int, warm_up: bool) -> Times:
        return self._transport.time_us(self._timed, calls, warm_up)
