"""Collectives through torch.distributed, switched by the tuner plugin that is also deployed."""

from __future__ import annotations

import ctypes
import os
import re
from collections.abc import Callable
from datetime import timedelta
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

import torch
import torch.distributed as dist

from autotune.libraries.nccl.worker.devices import Cpu, Gpu, TorchTransport, exchange
from autotune.worker import data
from autotune.worker.library import Times, UnavailableError
from autotune.worker.protocol import Arm, Variant

# The names of (rank, ranks, rank on the node) under torchrun, Open MPI, MPICH and Slurm. An inner
# launcher inherits the outer one's, so the order matters.
_PLACES = (
    ("RANK", "WORLD_SIZE", "LOCAL_RANK"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"),
    ("SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID"),
)
_FOLLOW_RULES, _IGNORE_RULES, _FORCE = range(3)
# NCCL's table of costs has a row for each algorithm and a column for each protocol.
_TABLE_ENTRIES = 7 * 3
# The tuner decides when a launch has hung, so torch must not give up first.
_TIMEOUT = timedelta(hours=1)


class NcclOptions(TypedDict):
    dtype: str
    other_dtype: str
    groups: int
    probed: list[str]


class NcclFacts(TypedDict):
    gpu: str
    torch: str
    offered: dict[str, int]  # By collective, a bit for each entry of NCCL's table of costs.
    network: str | None


class _LastCall(NamedTuple):
    calls: int
    offered: int
    baseline_algorithm: int
    baseline_protocol: int
    algorithm: int
    protocol: int
    channels: int
    applied: int


class _Plugin:
    """The copy of our plugin that NCCL loads: the loader gives the same one to both of us."""

    def __init__(self) -> None:
        self._library = ctypes.CDLL(os.environ["NCCL_TUNER_PLUGIN"])

    def switch(self, arm: Arm) -> None:
        if arm["kind"] == "forced":
            choice = (arm["choice"][knob] for knob in ("algorithm", "protocol", "channels"))
            self._library.autotune_switch(_FORCE, *choice)
        else:
            mode = _FOLLOW_RULES if arm["kind"] == "deployed" else _IGNORE_RULES
            self._library.autotune_switch(mode, -1, -1, 0)

    def last_call(self) -> _LastCall:
        fields = (ctypes.c_int64 * len(_LastCall._fields))()
        self._library.autotune_last_call(fields)
        return _LastCall(*fields)

    def last_costs_us(self) -> list[float]:
        costs = (ctypes.c_float * _TABLE_ENTRIES)()
        self._library.autotune_last_costs(costs)
        return list(costs)


class NcclWorker:
    def __init__(self) -> None:
        names = next((names for names in _PLACES if all(n in os.environ for n in names)), None)
        self.rank, self.size, local = (int(os.environ[n]) for n in names) if names else (0, 1, 0)
        if os.environ.get("AUTOTUNE_SHARE_GPU"):
            # NCCL refuses two ranks on one GPU unless they seem to be on different hosts.
            os.environ["NCCL_HOSTID"], local = f"loopback-{self.rank}", 0
        self.device = Cpu() if os.environ.get("AUTOTUNE_DEVICE") == "cpu" else Gpu(local)
        self.plugin = _Plugin()
        dist.init_process_group(
            self.device.backend, rank=self.rank, world_size=self.size, timeout=_TIMEOUT
        )
        # Barriers and results go over gloo, so that no candidate affects them.
        self.side = dist.new_group(backend="gloo", timeout=_TIMEOUT)

    def version(self) -> str:
        return self.device.library()

    def configure(self, options: NcclOptions) -> None:
        self.dtype: torch.dtype = getattr(torch, options["dtype"])
        self.other_dtype: torch.dtype = getattr(torch, options["other_dtype"])
        self._probed = options["probed"]
        self.members, self.group = list(range(self.size)), dist.group.WORLD
        if (count := options["groups"]) > 1:
            # Ranks fill one node after another, so each of these has one rank on every node.
            members = [list(range(first, self.size, count)) for first in range(count)]
            groups = [dist.new_group(ranks, timeout=_TIMEOUT) for ranks in members]
            self.members, self.group = members[self.rank % count], groups[self.rank % count]
        self._connect(self.group)

    def _connect(self, group: Any) -> None:
        """Make a group's first call now: torch connects in it, which could look like a hang."""
        self.plugin.switch({"kind": "default"})
        dist.all_reduce(torch.zeros(1, device=self.device.device), group=group)
        self.device.wait()

    def facts(self) -> NcclFacts:
        # torch lets two ranks talk alone only in a group that has already made a collective call.
        self._connect(dist.group.WORLD)
        offered = {}
        for collective in self._probed:
            operation = self.prepare(collective, 1024 * len(self.members))
            operation.select({"kind": "default"})
            operation.is_correct()
            offered[collective] = operation.ran().get("offered", 0)
        log = Path(os.environ.get("NCCL_DEBUG_FILE", "").replace("%p", str(os.getpid())))
        text = log.read_text(errors="replace") if log.is_file() else ""
        network = re.search(r"Using network (.+)", text)
        return {
            "gpu": self.device.name(),
            "torch": str(torch.__version__),
            "offered": offered,
            "network": network[1].strip() if network else None,
        }

    def prepare(self, collective: str, size: int, variant: Variant = "") -> TorchCollective:
        try:
            return TorchCollective(self, collective, size, variant)
        except torch.cuda.OutOfMemoryError:
            raise MemoryError from None

    def transport(self, dtype: torch.dtype | None = None) -> TorchTransport:
        return TorchTransport(
            self.device, dtype or self.dtype, self.members, self.group, self.side
        )

    def exchange_us(self, peer: int, size: int, calls: int) -> list[float]:
        send, receive = torch.ones((2, size), dtype=torch.uint8, device=self.device.device)
        return [self.device.time_us(lambda: exchange(send, peer, receive, peer), calls)]

    def broadcast(self, value: Any) -> Any:
        box = [value]
        dist.broadcast_object_list(box, 0, group=self.side)
        return box[0]

    def gather(self, value: Any) -> list[Any]:
        values: list[Any] | None = [None] * self.size if self.rank == 0 else None
        dist.gather_object(value, values, 0, group=self.side)
        return values or []

    def slowest(self, values: Times) -> Times:
        largest = values.copy()
        dist.all_reduce(torch.from_numpy(largest), dist.ReduceOp.MAX, group=self.side)
        return largest

    def abort(self) -> None:
        os._exit(1)

    def close(self) -> None:
        dist.destroy_process_group()


class TorchCollective:
    def __init__(self, library: NcclWorker, collective: str, size: int, variant: Variant) -> None:
        self._library, self._collective = library, collective
        self._in_place = variant == "in place"
        self._transport = library.transport(
            library.other_dtype if variant == "other type" else None
        )
        self._rank = self._transport.rank
        elements = size // self._transport.element_bytes
        buffers = data.buffers(collective, elements, self._rank, len(library.members))
        self._input = self._transport.array([buffers.send])
        self._expected = self._transport.array(buffers.expected)
        sets = [self._buffers(buffers.receive_length, n) for n in range(data.buffer_sets(size))]
        (self._send, self._receive), calls = sets[0], [self._bind(*pair) for pair in sets]
        self._call, turns = calls[0], cycle(calls)
        self._next_call: Callable[[], object] = lambda: next(turns)()
        self._timed = self._next_call
        self._seen: _LastCall | None = None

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

        after, before = members[(self._rank + 1) % len(members)], members[self._rank - 1]
        calls: dict[str, Callable[[], object]] = {
            "allreduce": lambda: dist.all_reduce(receive, group=group),
            "reduce": lambda: dist.reduce(receive, members[0], group=group),
            "broadcast": lambda: dist.broadcast(
                receive if self._rank else send, members[0], group
            ),
            "allgather": lambda: gather(receive, send, group=group),
            "reduce_scatter": lambda: scatter(receive, send, group=group),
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
        return not len(self._expected) or torch.equal(self._receive, self._expected)

    def ran(self) -> dict[str, Any]:
        if not self._seen:
            return {}
        table = {} if self._is_candidate else {"costs_us": self._library.plugin.last_costs_us()}
        return {**self._seen._asdict(), **table}

    def add_load(self, call_us: float) -> None:
        self._timed = self._library.device.load(call_us, self._library.slowest)(self._next_call)

    def time_us(self, calls: int, warm_up: bool) -> Times:
        return self._transport.time_us(self._timed, calls, warm_up)


connect = NcclWorker
