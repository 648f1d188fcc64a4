"""What a library's own log lines say of the path between nodes."""

from dataclasses import dataclass
from enum import StrEnum


class NetworkFault(StrEnum):
    """The values are kinds of finding."""

    SOCKETS = "socket_fallback"
    GDR_OFF = "gdr_off"
    UNUSED_NICS = "unused_nics"
    NO_NETWORK = "no_network"


@dataclass(frozen=True, kw_only=True)
class Network:
    library: str
    """Who printed the lines: NCCL, UCX or libfabric."""
    transport: str
    fault: NetworkFault | None = None
    reasons: tuple[str, ...] = ()
    """Why, the likeliest first, as keys of `REASONS` in `importers/network_reasons.py`."""
    lines: tuple[str, ...] = ()
    """The log's own words."""
    only_on: tuple[str, ...] = ()
    """The hosts that have the fault, if others in the log do not."""
    has_gdr: bool = False
    nics_used: int = 0
    nics: int = 0
    link_gbps: float | None = None
    """Of the NICs that one node used, together."""
