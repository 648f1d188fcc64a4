"""Which of NCCL's knobs can matter in a run."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from autotune.backends.knobs import Feature
from autotune.core.cell import plain
from autotune.core.space import LaunchKnob
from autotune.libraries.nccl.rules import ALGORITHMS, PROTOCOLS, RULED_COLLECTIVES
from autotune.libraries.nccl.variables import is_before_blackwell, is_before_hopper

if TYPE_CHECKING:
    from autotune.libraries.nccl.backend import NcclBackend
    from autotune.libraries.nccl.runner import NcclRunner

# Ranks that share a GPU deadlock unless all their blocks are resident at once, and about one
# fits on an SM. This is half of an H100's SMs.
_MOST_SHARED_BLOCKS = 64
_RAISES_CHANNELS = ("NCCL_MIN_CTAS", "NCCL_MIN_NCHANNELS", "NCCL_MIN_P2P_NCHANNELS")


def planned_features(backend: NcclBackend) -> dict[str, Feature]:
    """The features that follow from the cells and the options."""
    is_ruled = {plain(cell.collective) in RULED_COLLECTIVES for cell in backend.cells()}
    scales = backend.scales
    return {
        "ruled_calls": Feature(True in is_ruled, "Only alltoall or sendrecv is tuned"),
        "point_to_point": Feature(False in is_ruled, "No alltoall or sendrecv is tuned"),
        "one_node": Feature(any(s.nodes == 1 for s in scales), "No tuned group is on one node"),
        "several_ranks": Feature(
            any(s.ranks > s.nodes > 1 for s in scales),
            "No tuned group has several ranks on each of several nodes",
        ),
        "own_gpus": Feature(not backend.is_loopback, "The ranks have no GPUs of their own"),
    }


def features(runner: NcclRunner) -> dict[str, Feature]:
    """The features that the probe has found."""
    own, scales, planned = runner.own, runner.backend.scales, runner.backend.features()
    across = any(scale.nodes > 1 for scale in scales)
    network = f"The network is {own['network']}" if across else "The run is on one node"

    def is_offered(algorithm: str) -> bool:
        bit = ALGORITHMS.index(algorithm) * len(PROTOCOLS) + PROTOCOLS.index("simple")
        return bool(own["offered_to_job"] >> bit & 1)

    # Across nodes NVLS itself needs SHARP, but NVLSTree shows that each node has it.
    has_nvswitch = is_offered("nvls") or is_offered("nvls_tree")
    reaches_switch = any(scale.ranks > scale.nodes for scale in scales)
    sums_over_nodes = any(
        c.collective == "allreduce" and c.ranks > c.nodes > 1 for c in runner.backend.cells()
    )
    no_nvls = "NVLS is not on offer"
    return {
        # HPC-X's plugin, which NGC images load, is IBext or IBext_vN.
        "infiniband": Feature(across and (own["network"] or "").startswith("IB"), network),
        "sockets": Feature(across and runner.uses_sockets(), network),
        "several_nics": Feature(
            len(runner.facts.machine["rdma"]) > 1, "A node has at most one RDMA device"
        ),
        "nvswitch": Feature(has_nvswitch and reaches_switch, no_nvls),
        "nvls": Feature(
            has_nvswitch and reaches_switch and bool(is_offered("nvls") or planned["one_node"]),
            no_nvls,
        ),
        "nvls_tree": Feature(
            is_offered("nvls_tree") and sums_over_nodes, "No tuned call is offered NVLSTree"
        ),
        "hopper": Feature(not is_before_hopper(own["gpu"]), "The GPU is older than Hopper"),
        "blackwell": Feature(
            not is_before_blackwell(own["gpu"]), "The GPU is older than Blackwell"
        ),
    }


def why_not(runner: NcclRunner, knob: LaunchKnob, value: str) -> str | None:
    spec = runner.spec
    if spec.device == "cpu":
        return "gloo reads none of NCCL's variables"
    if counts_channels(knob) and int(value) > (spec.max_channels or math.inf):
        return "Above --max-channels"
    if spec.share_gpu and knob.name in _RAISES_CHANNELS:
        ranks = max(scale.ranks for scale in runner.backend.scales)
        if ranks * int(value) > _MOST_SHARED_BLOCKS:
            return f"{ranks} ranks with so many channels can deadlock one GPU"
    return None


def counts_channels(knob: LaunchKnob) -> bool:
    return knob.name.endswith(("_CTAS", "_NCHANNELS"))
