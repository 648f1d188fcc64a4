"""The lines by which libraries explain a slow path between nodes, and the remedy for each.

Healthy jobs print many of them too, so they count only once the path is known to be slow.
The wording is that of NCCL 2.3 to 2.30, aws-ofi-nccl and UCX.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from autotune.core.network import NetworkFault


class NetworkReason(NamedTuple):
    fault: NetworkFault
    pattern: str
    remedy: str = ""
    """Empty for a line that is only worth quoting."""


_SOCKETS, _GDR_OFF, _UNUSED, _ = NetworkFault
_PLUGIN = "put the aws-ofi-nccl plugin (libnccl-net.so) on LD_LIBRARY_PATH"
_OR_PLUGIN = f"On EFA or Slingshot, {_PLUGIN} instead."

# The likeliest cause first. Sites that need a plugin often disable IB on purpose.
REASONS = {
    "sockets_forced": NetworkReason(
        _SOCKETS,
        r"(?i:NCCL_NET set by environment to socket|NET_PLUGIN set by environment to none)",
        "Unset that variable. Look in the job script, the image and /etc/nccl.conf.",
    ),
    "plugin_failed": NetworkReason(
        _SOCKETS,
        r"NET/OFI .*(?:initialization failed|find any optimal provider|No eligible providers"
        r"|Only EFA provider|Unable to find a protocol)"
        r"|Failed to initialize NET plugin (?:AWS|Libfabric|OFI)",
        "The network plugin did not start. Check that `fi_info` lists the fabric's provider "
        "inside the job, that FI_PROVIDER names it, and that a container has its devices.",
    ),
    "plugin_unloadable": NetworkReason(
        _SOCKETS,
        r"(?:NET/Plugin|Dlopen\(\S*ccl-net).*(?:undefined symbol|version `"
        r"|ncclNetPlugin symbols v\d+ and lower|\blib(?![nr]ccl-net)[\w.+-]+: cannot open shared)",
        "The network plugin was found, but did not load. Run `ldd` on it inside the job, and "
        "use a build for this version of NCCL.",
    ),
    "tcp_provider": NetworkReason(
        _SOCKETS,
        r"(?:Selected [Pp]rovider is|libfabric provider:|mtl:ofi:prov\w*:|netmod using)"
        r" (?:tcp|sockets)",
        "Check that `fi_info` lists the fabric's provider (efa, cxi, verbs, mlx) inside the "
        "job, and that FI_PROVIDER does not name tcp or sockets.",
    ),
    "slingshot": NetworkReason(
        _SOCKETS, r"NET/Socket : Using.*\]hsn\d", f"These nodes have Slingshot: {_PLUGIN}."
    ),
    "ib_disabled": NetworkReason(
        _SOCKETS,
        r"NCCL_IB_DISABLE set by environment to [1-9]",
        "Unset NCCL_IB_DISABLE. Look in the job script, the image and /etc/nccl.conf.",
    ),
    "no_verbs": NetworkReason(
        _SOCKETS,
        r"(?:Failed to|Could not) open libibverbs",
        f"Install rdma-core (libibverbs and its providers) where the job runs. {_OR_PLUGIN}",
    ),
    "no_access": NetworkReason(
        _SOCKETS,
        r"NET/IB : Unable to open device",
        "Give the job access to /dev/infiniband, and `ulimit -l unlimited`.",
    ),
    "no_device": NetworkReason(
        _SOCKETS,
        r"NET/IB : No device found",
        "Check that `ibv_devinfo` shows an active port inside the job (a container needs "
        f"/dev/infiniband and rdma-core), and that NCCL_IB_HCA matches it. {_OR_PLUGIN}",
    ),
    "hca_filter": NetworkReason(_SOCKETS, r"NCCL_IB_HCA set to"),
    "no_plugin": NetworkReason(_SOCKETS, r"NET/Plugin.*(?:No plugin found|Could not find)"),
    "ucx_unavailable": NetworkReason(
        _SOCKETS,
        r"(?:devices?|transports?) '.* not available, please use",
        "Set UCX_NET_DEVICES and UCX_TLS to what `ucx_info -d` lists inside the job.",
    ),
    "ucx_limited": NetworkReason(
        _SOCKETS,
        r"env variables?:.*UCX_(?:TLS|NET_DEVICES)=",
        "Unset UCX_TLS and UCX_NET_DEVICES, or let them include the RDMA devices.",
    ),
    "gdr_forbidden": NetworkReason(
        _GDR_OFF,
        r"_GDR_LEVEL set by environment to (?:LOC|0)|NCCL_IB_CUDA_SUPPORT set by environment to 0",
        "Unset that variable. Look in the job script, the image and /etc/nccl.conf.",
    ),
    "no_peer_memory": NetworkReason(
        _GDR_OFF,
        r"RDMA Disabled for (?:HCA|.*\(no module)|NET/OFI .*(?:GDR disabled|disabling GDR)",
        "Load nvidia-peermem on every node (`modprobe nvidia-peermem`), or use the open GPU "
        "driver with DMA-BUF. GeForce cards, GB10 and some cloud instances have neither.",
    ),
    "too_distant": NetworkReason(
        _GDR_OFF,
        r"RDMA Disabled for .*distance",
        "NCCL finds the NIC too far from the GPU. See `nvidia-smi topo -m`, and give the job "
        "each GPU's nearest NIC. A virtual machine needs its NCCL_TOPO_FILE. If GPU and NIC "
        "share only a CPU, try NCCL_NET_GDR_LEVEL=PHB, then SYS.",
    ),
    "few_channels": NetworkReason(
        _UNUSED,
        r"NCCL_MAX_(?:NCHANNELS|NRINGS|CTAS) set by environment",
        "Unset that variable: each NIC needs a channel of its own.",
    ),
    "plugin_nics": NetworkReason(
        _UNUSED,
        r"Selected [Pp]rovider is .*\(found \d+ nics",
        "Check that `nvidia-smi topo -m` shows a NIC beside each GPU, and that every rank sees "
        "all of the node's GPUs and NICs. A virtual machine needs its NCCL_TOPO_FILE.",
    ),
}
_ANY = re.compile("|".join(f"(?P<{name}>{reason.pattern})" for name, reason in REASONS.items()))


@lru_cache(maxsize=1024)
def reason_in(message: str) -> str | None:
    found = _ANY.search(message)
    return found.lastgroup if found else None
