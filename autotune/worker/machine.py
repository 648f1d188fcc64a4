"""The hardware under a rank, for the run's record and the profile's fingerprint."""

from __future__ import annotations

import os
import platform
from pathlib import Path
from typing import Any


def describe() -> dict[str, Any]:
    return {
        "cpu": cpu_model(),
        "cpus": os.cpu_count(),
        "kernel": platform.release(),
        "python": platform.python_version(),
        "rdma": _names("/sys/class/infiniband"),
        "fabric": fabric(),
        "nics": [name for name in _names("/sys/class/net") if name != "lo"],
    }


def cpu_model() -> str:
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    except OSError:
        lines = []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.machine())


def fabric(devices: str = "/sys/class/infiniband") -> str:
    """The best kind of network that this node has."""
    layers = [path.read_text().strip() for path in Path(devices).glob("*/ports/*/link_layer")]
    if "InfiniBand" in layers:
        return "infiniband"
    if any(name.startswith(("efa", "rdmap")) for name in _names(devices)):
        return "efa"
    return "roce" if _names(devices) else "ethernet"


def loaded_library(name: str) -> str | None:
    """The path of a shared library in this process, by the start of its file's name."""
    with open("/proc/self/maps") as maps:
        return next((line.split(None, 5)[-1].strip() for line in maps if f"/{name}" in line), None)


def _names(folder: str) -> list[str]:
    return sorted(os.listdir(folder)) if os.path.isdir(folder) else []
