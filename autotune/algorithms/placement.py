"""Which node and group each rank is in, from a CSV or from Slurm's topology."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from math import prod
from pathlib import Path

from autotune.core.errors import InputError
from autotune.core.files import read_text
from autotune.core.table import read_rows

MAX_RANKS = 32_768
_MAX_HOSTS = 2**18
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
    above = _read_topology(topology)
    nodes = list(dict.fromkeys(expand_hosts(node_list.lower())))
    if len(nodes) * ranks_per_node > MAX_RANKS:
        raise InputError(
            f"that is over {MAX_RANKS:,} ranks, which is the limit. List fewer nodes."
        )
    groups = []
    for node in nodes:
        if ("node", node) not in above:
            raise InputError(f'{topology} has no node "{node}". Check --nodelist.')
        switch = above["node", node]
        for _ in range(level):
            switch = above.get(("switch", switch), switch)
        groups.append(switch)
    return Placement(
        nodes=[node for node in nodes for _ in range(ranks_per_node)],
        groups=[group for group in groups for _ in range(ranks_per_node)],
    )


def _read_topology(path: Path) -> Mapping[tuple[str, str], str]:
    """The parent switch of each node and switch. Of several, the first counts."""
    above: dict[tuple[str, str], str] = {}
    text = re.sub(r"#.*", "", read_text(path, "topology.conf", _MAX_FILE_BYTES).lower())
    for line in re.sub(r"\\[ \t]*\n", " ", text).splitlines():
        fields = dict(re.findall(r'(\w+)\s*=\s*"?([^\s"]+)', line))
        if name := fields.get("switchname") or fields.get("blockname"):
            for kind, key in (("node", "nodes"), ("switch", "switches")):
                for member in expand_hosts(fields.get(key, "")):
                    above.setdefault((kind, member), name)
        if len(above) > _MAX_HOSTS:
            raise InputError(f"{path} names over {_MAX_HOSTS:,} nodes, which is the limit.")
    if not above:
        raise InputError(f'{path} has no line like "SwitchName=s0 Nodes=n[1-8]". Check the path.')
    return above


def expand_hosts(text: str) -> Iterator[str]:
    """Slurm's host lists: `n[01-03,7],gpu1` gives n01, n02, n03, n7 and gpu1."""
    entry = r"(?:[^\s,\[\]]|\[\d{1,9}(?:-\d{1,9})?(?:,\d{1,9}(?:-\d{1,9})?)*\])+"
    if re.sub(entry, "", text).replace(",", "").strip():
        raise InputError(f'"{text[:80]}" is not a host list. Write it like n[01-16,20].')
    count = 0
    for pattern in re.findall(entry, text):
        pieces = re.split(r"\[(.*?)\]", pattern)
        spans = [[_span(part) for part in piece.split(",")] for piece in pieces[1::2]]
        count += prod(sum(len(numbers) for numbers, _ in choices) for choices in spans)
        if count > _MAX_HOSTS:
            raise InputError(f'"{text[:80]}" names over {_MAX_HOSTS:,} hosts, which is the limit.')
        numbers = [[f"{n:0{width}}" for span, width in choices for n in span] for choices in spans]
        for chosen in product(*numbers):
            yield "".join(
                fixed + number for fixed, number in zip(pieces[::2], (*chosen, ""), strict=True)
            )


def _span(text: str) -> tuple[range, int]:
    first, _, last = text.partition("-")
    if int(last or first) < int(first):
        raise InputError(f'the host range "{text}" runs backwards. Put the smaller number first.')
    return range(int(first), int(last or first) + 1), len(first)
