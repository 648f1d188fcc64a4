"""A draft spec and cluster file, written with their fields' descriptions as comments."""

import math
import textwrap
from dataclasses import dataclass, field
from typing import Any

import yaml

from autotune.core.library import traits_of
from autotune.core.spec import Spec
from autotune.core.text import printable
from autotune.core.userfile import UserModel, validate
from autotune.launchers.cluster import Cluster

_WIDTH = 97
_SPEC_HINTS = {
    "backend": "nccl",
    "collectives": ["allreduce", "allgather", "reduce_scatter"],
    "sizes": "8B,64B:16MiB",
    "nodes": [1, 2],
    "ranks": [2, 4],
    "budget": "10m",
    "margin": "3%",
}
_CLUSTER_HINTS = {
    "name": "my-cluster",
    "ranks_per_node": 8,
    "python": "/opt/venv/bin/python",
    "modules": ["module load openmpi"],
    "env": {"NCCL_SOCKET_IFNAME": "eth0"},
    "locked": ["UCX_TLS"],
}
_SLURM_HINTS = {"account": "my-project", "partition": "gpu", "time_limit": "2h"}


@dataclass
class Draft:
    spec: dict[str, Any] = field(default_factory=dict)
    cluster: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    @property
    def on_gpus(self) -> bool:
        return traits_of(self.spec.get("backend", "")).on_gpus

    def note(self, text: str) -> None:
        # A line break in someone else's text would end the comment that holds it.
        if (text := printable(text)) not in self.notes:
            self.notes.append(text)

    def files(self, source: str) -> dict[str, str]:
        """Validate and render both files. An error is attributed to `source`."""
        for model, settings in ((Spec, self.spec), (Cluster, self.cluster)):
            validate(model, settings, lambda place: source)
        is_slurm = self.cluster.get("launcher") == "slurm"
        hints = _CLUSTER_HINTS | (_SLURM_HINTS if is_slurm else {})
        notes = "".join(_comment(f"Note: {note}") for note in self.notes)
        use = _comment("Use: autotune tune spec.yaml --cluster cluster.yaml")
        return {
            "spec.yaml": _comment("What to tune. Whatever is left out suits the machine.")
            + f"{use}{notes}{_body(Spec, self.spec, _SPEC_HINTS)}",
            "cluster.yaml": _comment("How this site starts ranks. It serves every run.")
            + f"{use}{_body(Cluster, self.cluster, hints)}",
        }


def _body(model: type[UserModel], settings: dict[str, Any], hints: dict[str, Any]) -> str:
    """Keys that are set, and commented examples of the most useful others."""
    parts = []
    for key, about in model.model_fields.items():
        if key in settings or key in hints:
            text = _dump(key, settings.get(key, hints.get(key)))
            entry = text if key in settings else textwrap.indent(text, "# ")
            parts.append(f"\n{_comment(about.description or '')}{entry}")
    return "".join(parts)


def _dump(key: str, value: Any) -> str:
    is_short = isinstance(value, list) and key != "modules"
    return yaml.safe_dump(
        {key: value}, default_flow_style=None if is_short else False, width=math.inf
    )


def _comment(text: str) -> str:
    return "".join(f"# {line}\n" for line in textwrap.wrap(text, _WIDTH, break_on_hyphens=False))
