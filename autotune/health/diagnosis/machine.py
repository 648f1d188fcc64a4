"""The facts about the machine that change what counts as healthy."""

from autotune.core.cell import Scale
from autotune.core.library import traits_of
from autotune.runs.record import Record


class Machine:
    def __init__(self, record: Record, link_gbps: float | None) -> None:
        system = record.system
        is_live = record.kind != "import" and "replayed" not in system.labels
        on_gpus = traits_of(system.backend).on_gpus and record.spec.get("device") != "cpu"
        # The buffers lie behind the CPUs' caches, on a memory bus that a node's ranks share.
        self.in_host_memory = is_live and not on_gpus
        self.is_loopback = "loopback" in system.labels
        # The network rate of one node, all its ports together.
        detected = None if self.is_loopback else system.metadata.get("link_gbps")
        self.link_gbps: float | None = link_gbps or detected
        self._cores_per_node = system.cores_per_node

    def is_oversubscribed(self, scale: Scale) -> bool:
        """Whether ranks outnumber cores. Such times show the scheduler, and raise no alarm."""
        return bool(self._cores_per_node and scale.ranks > scale.nodes * self._cores_per_node)
