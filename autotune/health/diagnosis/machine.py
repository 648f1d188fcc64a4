"""The facts about the machine that change what counts as healthy."""

from dataclasses import dataclass

from autotune.core.cell import Scale
from autotune.core.library import traits_of
from autotune.runs.record import Record


@dataclass(frozen=True, kw_only=True)
class Machine:
    link_gbps: float | None
    """The network rate of one node, all its ports together."""
    in_host_memory: bool
    """The buffers lie behind the CPUs' caches, on a memory bus that a node's ranks share."""
    is_loopback: bool
    cores_per_node: int | None

    def is_oversubscribed(self, scale: Scale) -> bool:
        """Whether ranks outnumber cores. Such times show the scheduler, and raise no alarm."""
        return bool(self.cores_per_node and scale.ranks > scale.nodes * self.cores_per_node)


def machine_of(record: Record, link_gbps: float | None) -> Machine:
    system = record.system
    is_live = record.kind != "import" and "replayed" not in system.labels
    on_gpus = traits_of(system.backend).on_gpus and record.spec.get("device") != "cpu"
    is_loopback = "loopback" in system.labels
    return Machine(
        link_gbps=link_gbps or (None if is_loopback else system.metadata.get("link_gbps")),
        in_host_memory=is_live and not on_gpus,
        is_loopback=is_loopback,
        cores_per_node=system.cores_per_node,
    )
