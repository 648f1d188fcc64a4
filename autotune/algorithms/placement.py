"""Which node and group each rank is in, from a CSV or from Slurm's topology."""

import re
from dataclasses import dataclass
from pathlib import Path

from autotune.algorithms.topology import expand_hosts, topology_for
from autotune.core.errors import InputError
from autotune.core.files import read_text
from autotune.core.table import read_rows

MAX_RANKS = 32_768
_MAX_FILE_BYTES = 16 * 2**20


@dataclass(frozen=True, kw_only=True)
class Placement:
    """Names in the order of the ranks."""

    nodes: list[str]
    groups: list[str]

    def __post_init__(self) -> None:
        if not 2 <= len(self.nodes) <= MAX_RANKS:
            raise InputError(
                f"a placement needs 2 to {MAX_RANKS:,} ranks, not {len(self.nodes):,}."
            )


def load_placement(path: Path) -> Placement:
    places: dict[int, tuple[str, str]] = {}
    group_of: dict[str, str] = {}
    text = read_text(path, "placement", _MAX_FILE_BYTES)
    for row in read_rows(text, path, ("rank", "node", "group")):
        rank, node, group = row.whole("rank", 0), _name(row.text("node")), _name(row.text("group"))
        if not node or not group:
            raise row.error("group" if node else "node", "a name or a number")
        if rank in places:
            raise InputError(
                f"{row.place} places rank {rank} a second time. Keep one of the rows."
            )
        if group_of.setdefault(node, group) != group:
            raise InputError(
                f"{row.place} puts node {node} in a second group. Give each node one."
            )
        places[rank] = node, group
    if missing := set(range(len(places))) - set(places):
        raise InputError(f"{path} has no rank {min(missing)}. Number them from 0 with no gaps.")
    ordered = [places[rank] for rank in sorted(places)]
    return Placement(nodes=[node for node, _ in ordered], groups=[group for _, group in ordered])


def _name(text: str) -> str:
    """Normalise a name: hosts ignore letter case, and spreadsheets write 7 as 7.0."""
    return re.sub(r"^(\d+)[.,]0+$", r"\1", text.lower())


def slurm_placement(
    topology: Path, node_list: str, ranks_per_node: int, level: int = 0
) -> Placement:
    """Ranks fill the listed nodes in order. A group is the switch `level` steps above the leaf."""
    nodes = list(dict.fromkeys(expand_hosts(node_list.lower())))
    if len(nodes) * ranks_per_node > MAX_RANKS:
        raise InputError(
            f"that is over {MAX_RANKS:,} ranks, which is the limit. List fewer nodes."
        )
    found = topology_for(topology, nodes)
    groups = [found.group_of(node, level) for node in nodes]
    return Placement(
        nodes=[node for node in nodes for _ in range(ranks_per_node)],
        groups=[group for group in groups for _ in range(ranks_per_node)],
    )
