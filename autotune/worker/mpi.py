"""Collectives through mpi4py. Each MPI adds its own way to switch algorithms."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from time import perf_counter_ns
from timeit import timeit
from typing import Any

import numpy as np
from mpi4py import MPI

from autotune.worker import data
from autotune.worker.library import Times, UnavailableError
from autotune.worker.load import Overlap, host_load
from autotune.worker.protocol import Arm

ELEMENT_BYTES = 4


class MpiWorker:
    def __init__(self, side: MPI.Intracomm) -> None:
        """`side` carries barriers and results, so no candidate may affect it."""
        self.side, self.rank, self.size = side, side.rank, side.size

    def switch_to(self, collective: str, arm: Arm) -> MPI.Intracomm:
        """Give a communicator on which the next calls of a collective run as this arm."""
        return MPI.COMM_WORLD

    def prepare(self, collective: str, size: int) -> MpiCollective:
        return MpiCollective(self, collective, size)

    def transport(self) -> MpiTransport:
        return MpiTransport(self.side)

    def exchange_us(self, peer: int, size: int, calls: int) -> list[float]:
        send, receive = np.ones(size, np.uint8), np.ones(size, np.uint8)
        return [
            timeit(lambda: self.side.Sendrecv(send, peer, 0, receive, peer), number=1) * 1e6
            for _ in range(calls)
        ]

    def broadcast(self, value: Any) -> Any:
        return self.side.bcast(value)

    def gather(self, value: Any) -> list[Any]:
        return self.side.gather(value) or []

    def slowest(self, values: Times) -> Times:
        largest = np.empty_like(values)
        self.side.Allreduce(values, largest, MPI.MAX)
        return largest

    def abort(self) -> None:
        MPI.COMM_WORLD.Abort(1)

    def close(self) -> None:
        MPI.Finalize()


class MpiCollective:
    _overlap: Overlap | None = None

    def __init__(self, library: MpiWorker, collective: str, size: int) -> None:
        self._library, self._collective = library, collective
        buffers = data.buffers(collective, size // ELEMENT_BYTES, library.rank, library.size)
        self._send = data.fill([buffers.send], np.float32)
        self._receive = np.empty(buffers.receive_length, np.float32)
        self._expected = data.fill(buffers.expected, np.float32)

    def select(self, arm: Arm) -> None:
        self.use(self._library.switch_to(self._collective, arm))

    def use(self, communicator: MPI.Intracomm) -> None:
        self._call, self._arguments = self._bind(communicator)

    def _bind(self, comm: MPI.Intracomm) -> tuple[Callable[..., Any], tuple[Any, ...]]:
        # Naming the type spares mpi4py a look at the buffer's format in every call.
        send, receive = [self._send, MPI.FLOAT], [self._receive, MPI.FLOAT]
        rank, size = comm.rank, comm.size
        if self._collective == "broadcast":
            return comm.Bcast, (receive if rank else send,)
        if self._collective == "reduce_scatter":
            return comm.Reduce_scatter, (send, receive, [len(self._receive)] * size)
        if self._collective == "sendrecv":
            return comm.Sendrecv, (send, (rank + 1) % size, 0, receive, (rank - 1) % size)
        return getattr(comm, self._collective.capitalize()), (send, receive)

    def is_correct(self) -> bool:
        self._receive.fill(data.POISON)
        try:
            if error_code := self._call(*self._arguments):
                raise MPI.Exception(error_code)
        except MPI.Exception as error:
            raise UnavailableError(str(error)) from None
        return not len(self._expected) or np.array_equal(self._receive, self._expected)

    def ran(self) -> dict[str, int]:
        return {}

    def add_load(self, call_us: float) -> None:
        self._overlap = host_load(call_us, self._library.slowest)

    def time_us(self, calls: int, warm_up: bool) -> Times:
        call, arguments = self._call, self._arguments
        if self._overlap:
            call, arguments = self._overlap(partial(call, *arguments)), ()
        return _time_us(self._library.side, call, arguments, calls, warm_up)


class MpiTransport:
    element_bytes = ELEMENT_BYTES
    mark = staticmethod(perf_counter_ns)

    def __init__(self, communicator: MPI.Intracomm) -> None:
        self._communicator = communicator
        self.rank, self.size = communicator.rank, communicator.size

    def array(self, stretches: list[data.Stretch]) -> Any:
        return data.fill(stretches, np.float32)

    def empty(self, length: int) -> Any:
        return np.ones(length, np.float32)

    def exchange(self, outgoing: Any, to: int, incoming: Any, source: int) -> None:
        if outgoing is not None and incoming is not None:
            self._communicator.Sendrecv(
                [outgoing, MPI.FLOAT], to, 0, [incoming, MPI.FLOAT], source
            )
        elif outgoing is not None:
            self._communicator.Send([outgoing, MPI.FLOAT], to)
        elif incoming is not None:
            self._communicator.Recv([incoming, MPI.FLOAT], source)

    def between_us(self, start: int, end: int) -> float:
        return (end - start) / 1e3

    def time_us(self, call: Callable[[], object], calls: int, warm_up: bool) -> Times:
        return _time_us(self._communicator, call, (), calls, warm_up)


def _time_us(
    side: MPI.Intracomm,
    call: Callable[..., object],
    arguments: tuple[Any, ...],
    calls: int,
    warm_up: bool,
) -> Times:
    """Time each call after a barrier, since a root could run ahead and hide the latency."""
    elapsed_ns, barrier = [], side.Barrier
    for _ in range(calls + warm_up):
        barrier()
        start = perf_counter_ns()
        call(*arguments)
        elapsed_ns.append(perf_counter_ns() - start)
    return np.array([ns / 1e3 for ns in elapsed_ns[warm_up:]])
