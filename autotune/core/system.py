"""What a run was measured on."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

# How a run's figures must be qualified wherever they are shown.
CAVEATS = {
    "replayed": "Replayed from recorded times with simulated noise. Nothing was measured live.",
    "imported": "Imported from other benchmarks' logs. Any gain is unconfirmed until "
    "`autotune verify` has measured it.",
    "loopback": "Loopback: the ranks shared one machine's devices, so this is no real fabric.",
    "oversubscribed": "Oversubscribed scales have more ranks than cores: their gains hold only "
    "for jobs that share cores in the same way.",
}


@dataclass(frozen=True, kw_only=True)
class System:
    name: str
    backend: str
    """The library family that a profile from this system deploys to."""
    fingerprint: Mapping[str, str]
    """What must stay the same for a profile to hold. `library` is always there."""
    labels: tuple[str, ...] = ()
    """Keys of `CAVEATS`."""
    cores_per_node: int | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    """Kept for the record and never compared."""


def version_tuple(text: str) -> tuple[int, ...]:
    """The first dotted number in a text: `openmpi-5.0.11` gives (5, 0, 11)."""
    match = re.search(r"\d+(?:\.\d+)+", text) or re.search(r"\d+", text)
    return tuple(int(part) for part in match[0].split(".")) if match else ()
