"""NCCL after the probe: what it offers for a call, and what it ran."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import TYPE_CHECKING, Any

from autotune.backends.base import Batch, BrokenLaunchError, Trial
from autotune.backends.dispatch import Dispatcher
from autotune.backends.knobs import Feature
from autotune.backends.probe import Facts
from autotune.backends.runner import LiveRunner
from autotune.core.cell import AVERAGE_OF, REDUCING, Cell, Scale, Series, plain
from autotune.core.config import Config
from autotune.core.errors import AutotuneError
from autotune.core.measurement import CallVariant
from autotune.core.space import LaunchKnob, SpaceEntry
from autotune.core.system import System, as_conditions, version_tuple
from autotune.libraries.nccl import knobs
from autotune.libraries.nccl.rules import (
    ALGORITHMS,
    MIN_VERSION,
    PROTOCOLS,
    TUNER_VARIABLE,
    offers_sum_only,
)

if TYPE_CHECKING:
    from autotune.libraries.nccl.backend import NcclBackend
    from autotune.libraries.nccl.worker import NcclFacts

_LEAST_CONNECT_S = 20.0
# The last two are NCCL_MAX_DIRECT_ARITY + 1 and NCCL_MAX_NVLS_ARITY.
_OFFER_LIMITS = (1, 2, 8, 32)
# NVLSTree's chunk shrinks below 32 chunks for each GPU of a node and each channel: with 512 KiB,
# 8 GPUs and 16 channels, that is 2 GiB.
_LARGE_CALL_BYTES = 2**31


class NcclRunner(LiveRunner):
    backend: NcclBackend
    own: NcclFacts

    def __init__(self, backend: NcclBackend, dispatcher: Dispatcher, facts: Facts) -> None:
        # What NCCL offers and chooses is learned from each default that is timed.
        self._offered: dict[Series, int] = {}
        self._offered_by_layout = {_layout(backend.probe_scale()): facts.own["offered"]}
        self._own_choice: dict[Cell, Config] = {}
        self.large_call_bytes = 0 if backend.is_loopback else _LARGE_CALL_BYTES
        super().__init__(backend, dispatcher, facts)

    def fingerprint(self) -> dict[str, str]:
        return {"gpu": self.own["gpu"], "fabric": self.facts.machine["fabric"]}

    def describe_system(self) -> System:
        system, backend = super().describe_system(), self.backend
        details = {"torch": self.own["torch"], "network": self.own["network"]}
        is_across = any(scale.nodes > 1 for scale in backend.scales)
        log = {"network_log": self.own["network_log"]} if is_across else {}
        groups = as_conditions({scale: backend.group_count(scale) for scale in backend.scales})
        return replace(
            system,
            labels=("loopback",) if self.launcher.cluster.loopback or backend.is_loopback else (),
            cores_per_node=None,
            metadata={**system.metadata, **details, **log, "dtype": self.spec.dtype, **groups},
        )

    def library_notes(self) -> Iterator[str]:
        if self.spec.device == "cpu":
            yield "This ran on gloo and the CPU, and says nothing about NCCL's speed."
            return
        if self.spec.share_gpu and not self.dispatcher.env:
            yield "MPS did not start, so the ranks took turns on the GPU."
        if profiler := self.own["site_profiler"]:
            yield (
                f"The site's choice of profiler stays ({profiler}), so the channels that each "
                "call used were not recorded."
            )
        if tuner := self.launcher.from_image.get(TUNER_VARIABLE):
            yield (
                f"The default ran through the image's own tuner. `autotune run` cannot see into "
                f"an image, so keep that tuner by exporting {TUNER_VARIABLE}={tuner} before it."
            )
        if version_tuple(self.facts.library) < MIN_VERSION:
            yield (
                f"{self.facts.library} is too old for the tuner plugin, which needs 2.22. Only "
                "launch knobs were tuned: deploy them with `autotune export --format env`."
            )

    def connect_s(self, scale: Scale) -> float:
        # NCCL connects each algorithm on its first use, which can take as long as a launch.
        on_gpus = self.spec.device == "gpu"
        return max(_LEAST_CONNECT_S, self.launch_cost_s(scale)) if on_gpus else 0.0

    def variables_in_ranks(self) -> Mapping[str, str]:
        return self.own["variables"]

    def uses_sockets(self) -> bool:
        return self.own["network"] == "Socket"

    def can_run(self, collective: str, entry: SpaceEntry) -> bool:
        # NCCL itself says which algorithms it has, but not whether it asks about chunks.
        if any(entry.values("chunk_percent")) and not entry.is_in(self.facts.library):
            return False
        return self.spec.max_channels is None or any(entry.values("channels"))

    def offered(self, cell: Cell) -> list[Config]:
        # Until a scale has been launched, what a probe was offered stands in.
        probed = self._offered_by_layout.get(_layout(cell.scale), self.own["offered"])
        offered = self._offered.get(cell.series, probed.get(cell.collective, 0))
        return [
            config
            for config in dict.fromkeys(map(self._capped, super().offered(cell)))
            if offered >> _table_index(config) & 1 and config != self._own_choice.get(cell)
        ]

    def find_sums_apart(self, is_stopped: Callable[[], bool]) -> list[Series]:
        if not (self.backend.times_averages() and any(self.own["offered"].values())):
            return []
        weights = self.backend.weights()
        sums = {
            (plain(c.collective), c.scale) for c in weights if plain(c.collective) in AVERAGE_OF
        }
        apart = []
        for name, scale in sorted(sums):
            if _layout(scale) not in self._offered_by_layout:
                self._offered_by_layout[_layout(scale)] = self._probe_offers(scale, is_stopped)
            offers = self._offered_by_layout[_layout(scale)]
            of_sum, of_average = (
                offers_sum_only(name, offers[each], scale, version_tuple(self.facts.library))
                for each in (name, AVERAGE_OF[name])
            )
            if of_sum and not of_average:
                apart.append((name, scale.nodes, scale.ranks))
        return apart

    def _probe_offers(self, scale: Scale, is_stopped: Callable[[], bool]) -> dict[str, int]:
        """Time one small default of each collective, to see what NCCL offers at a scale."""
        cells = [scale.cell(name, 1024 * scale.ranks) for name in self.own["offered"]]
        batch = Batch(
            scale=scale,
            trials=[Trial(cell=cell) for cell in cells],
            seconds_left=lambda: -math.inf if is_stopped() else math.inf,
        )
        # The run's own launches will find and report a scale that cannot start.
        with suppress(BrokenLaunchError):
            if len(list(self.launch(batch))) == len(cells):
                return {cell.collective: self._offered.get(cell.series, 0) for cell in cells}
        if is_stopped():
            raise AutotuneError("stopped during the first launches, so nothing was measured.")
        return {name: self.own["offered"][plain(name)] for name in self.own["offered"]}

    def variants(self, cell: Cell) -> list[CallVariant]:
        found = super().variants(cell)
        if self.spec.device == "gpu":
            found.append(CallVariant.IN_GRAPH)
            is_apart = (plain(cell.collective), cell.nodes, cell.ranks) in self.sums_apart
            if cell.collective in REDUCING and not is_apart:
                found.append(CallVariant.OTHER_REDUCTION)
        return found

    def _capped(self, config: Config) -> Config:
        if (most := self.spec.max_channels) is None:
            return config
        return Config({**config, "channels": min(int(config.get("channels", most)), most)})

    def features(self) -> dict[str, Feature]:
        return knobs.features(self)

    def why_not(self, knob: LaunchKnob, value: str) -> str | None:
        return knobs.why_not(self, knob, value)

    def choice(self, cell: Cell, config: Config) -> dict[str, int | str]:
        algorithm, protocol = divmod(_table_index(config), len(PROTOCOLS))
        return {
            "algorithm": algorithm,
            "protocol": protocol,
            "channels": config.get("channels", 0),
            "chunk_percent": config.get("chunk_percent", 0),
        }

    def what_ran(self, cell: Cell, config: Config, said: Mapping[str, Any]) -> Config | None:
        if not said or said["algorithm"] < 0:
            return None
        self.backend.check_nodes(cell.scale, said["nodes"])
        algorithm, protocol = ALGORITHMS[said["algorithm"]], PROTOCOLS[said["protocol"]]

        def config_with(**counts: int) -> Config:
            known = {knob: count for knob, count in counts.items() if count > 0}
            return Config({"algorithm": algorithm, "protocol": protocol, **known})

        if not config:
            self._offered[cell.series] = self._offered.get(cell.series, 0) | said["offered"]
            self._own_choice[cell] = config_with(channels=said["channels"])
        return config_with(channels=said["used_channels"], chunk_percent=said["chunk_percent"])

    def estimates_us(self, said: Mapping[str, Any]) -> dict[Config, float] | None:
        table = zip(product(ALGORITHMS, PROTOCOLS), said.get("costs_us", ()), strict=False)
        return {
            Config({"algorithm": algorithm, "protocol": protocol}): float(f"{cost_us:.4g}")
            for (algorithm, protocol), cost_us in table
            if 0 < cost_us < math.inf
        } or None


def _layout(scale: Scale) -> tuple[bool, int]:
    """Key the scales that get the same offer. PAT and NVLS each limit the ranks of a node."""
    return scale.nodes > 1, bisect_left(_OFFER_LIMITS, scale.ranks // scale.nodes)


def _table_index(config: Config) -> int:
    """A configuration's place in NCCL's table of costs."""
    algorithm, protocol = str(config["algorithm"]), str(config["protocol"])
    return ALGORITHMS.index(algorithm) * len(PROTOCOLS) + PROTOCOLS.index(protocol)
