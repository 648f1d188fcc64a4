"""Collectives through torch.distributed, switched by the tuner plugin that is also deployed."""

from __future__ import annotations

import os
import re
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any, TypedDict

import torch
import torch.distributed as dist

from autotune.libraries.nccl.worker.collective import TorchCollective
from autotune.libraries.nccl.worker.devices import Cpu, Gpu
from autotune.libraries.nccl.worker.graphs import CapturedCollective
from autotune.libraries.nccl.worker.plugin import PluginControls
from autotune.libraries.nccl.worker.profiler import become_profiler
from autotune.libraries.nccl.worker.rendezvous import meet
from autotune.libraries.nccl.worker.transport import TorchTransport, exchange
from autotune.worker import machine
from autotune.worker.library import Times
from autotune.worker.protocol import Variant

# The names of (rank, ranks, rank on the node) under torchrun, Open MPI, MPICH and Slurm. An inner
# launcher inherits the outer one's, so the order matters.
_PLACES = (
    ("RANK", "WORLD_SIZE", "LOCAL_RANK"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"),
    ("SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID"),
)
# The tuner decides when a launch has hung, so torch must not give up first.
_TIMEOUT = timedelta(hours=1)


class NcclOptions(TypedDict):
    dtype: str
    other_dtype: str
    groups: int
    probed: list[str]


_OF_NETWORK = re.compile(
    r"Using network|via NET/|NET/(IB :|Socket :|Plugin)|GPU Direct|libibverbs"
    r"|NET/OFI .*([Pp]rovider|failed|GDR|protocol)"
    r"|NCCL_(IB_(DIS|HCA)|NET(_PLUGIN|_GDR_LEVEL)? )"
)
_MOST_LINES = 60


class NcclFacts(TypedDict):
    gpu: str
    torch: str
    offered: dict[str, int]  # By collective, a bit for each entry of NCCL's table of costs.
    offered_to_job: int  # Likewise, to an allreduce of all ranks, where groups are probed.
    nodes: int  # As the plugin was told, or -1 if it was never asked.
    network: str | None
    network_log: list[str]  # One of each kind of line that NCCL printed of its network.
    site_profiler: str | None
    variables: dict[str, str]


def _network_lines(log: str) -> list[str]:
    lines = [line for line in log.splitlines() if _OF_NETWORK.search(line)]
    return list({re.sub(r"[\da-f]", "", line): line for line in lines}.values())[:_MOST_LINES]


class NcclWorker:
    def __init__(self) -> None:
        names = next((names for names in _PLACES if all(n in os.environ for n in names)), None)
        self.rank, self.size, local = (int(os.environ[n]) for n in names) if names else (0, 1, 0)
        if os.environ.get("AUTOTUNE_SHARE_GPU"):
            # NCCL refuses two ranks on one GPU unless they seem to be on different hosts.
            os.environ["NCCL_HOSTID"], local = f"loopback-{self.rank}", 0
        self.device = Cpu() if os.environ.get("AUTOTUNE_DEVICE") == "cpu" else Gpu(local)
        self.plugin = PluginControls()
        self._site_profiler = become_profiler()
        store = meet(self.rank, self.size, _TIMEOUT)
        dist.init_process_group(
            self.device.backend,
            store=store,
            rank=self.rank,
            world_size=self.size,
            timeout=_TIMEOUT,
        )
        # Barriers and results go over gloo, so that no candidate affects them.
        self.side = dist.new_group(backend="gloo", timeout=_TIMEOUT)

    def version(self) -> str:
        return self.device.library()

    def gpu_id(self) -> str | None:
        return None if os.environ.get("AUTOTUNE_SHARE_GPU") else self.device.uuid()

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
        self._token = torch.zeros(1, device=self.device.device)
        self._connect(self.group)

    def _connect(self, group: Any) -> None:
        """Make a group's first call now: torch connects in it, which could look like a hang."""
        self.plugin.switch({"kind": "default"})
        dist.all_reduce(self._token, group=group)
        self.device.wait()

    def level(self) -> None:
        """Queue a call that the group's ranks leave together, the same whichever arm is on."""
        arm = self.plugin.arm
        self.plugin.switch({"kind": "default"})
        dist.all_reduce(self._token, group=self.group)
        self.plugin.switch(arm)

    def facts(self) -> NcclFacts:
        # torch lets two ranks talk alone only in a group that has already made a collective call.
        self._connect(dist.group.WORLD)
        offered, offered_to_job = {}, self.plugin.last_call().offered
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
            "offered_to_job": offered_to_job,
            "nodes": self.plugin.last_call().nodes,
            "network": network[1].strip() if network else None,
            "network_log": _network_lines(text),
            "site_profiler": self._site_profiler,
            "variables": machine.c_environment("NCCL_"),
        }

    def prepare(self, collective: str, size: int, variant: Variant = "") -> TorchCollective:
        try:
            operation = (
                CapturedCollective(self, collective, size)
                if variant == "in a graph"
                else TorchCollective(self, collective, size, variant)
            )
        except torch.cuda.OutOfMemoryError:
            raise MemoryError from None
        self.device.make_room(size)
        return operation

    def transport(self) -> TorchTransport:
        return TorchTransport(self, self.dtype, levels=True)

    def exchange_us(self, peer: int, size: int, calls: int) -> list[float]:
        send, receive = torch.ones((2, size), dtype=torch.uint8, device=self.device.device)
        call = partial(exchange, send, peer, receive, peer)
        # The other ranks take no part, so the two cannot agree on a retake as cells do.
        return [self.device.time_block(call, calls, delay).call_us for delay in (1, 4)]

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


connect = NcclWorker
