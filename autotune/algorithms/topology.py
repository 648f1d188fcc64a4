"""Slurm's topology.conf and topology.yaml, and its lists of hosts."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from autotune.core.errors import InputError, not_known
from autotune.core.files import read_text
from autotune.core.userfile import parse_yaml

_LOG = logging.getLogger(__name__)
_MAX_HOSTS = 2**18
_MAX_FILE_BYTES = 16 * 2**20
_IS_YAML = re.compile(r"\btopology[\"']?\s*:")
# By type of topology, the key of its list of units and that of each unit's name.
_UNITS = {
    "tree": ("switches", "switch"),
    "block": ("blocks", "block"),
    "ring": ("rings", "ring"),
    "torus3d": ("toruses", "name"),
}


@dataclass(kw_only=True)
class Topology:
    name: str = ""
    is_default: bool = False
    is_flat: bool = False
    units: dict[str, str] = field(default_factory=dict)
    """The leaf switch, block, ring or torus of each node. Of several, the first counts."""
    parents: dict[str, str] = field(default_factory=dict)
    blocks: list[str] = field(default_factory=list)
    block_sizes: list[int] = field(default_factory=list)

    def add(self, unit: str, nodes: str, children: str = "") -> None:
        for known, members in ((self.units, nodes), (self.parents, children)):
            for member in expand_hosts(members):
                known.setdefault(member, unit)
            if len(known) > _MAX_HOSTS:
                raise InputError(f"it names over {_MAX_HOSTS:,} nodes, which is the limit.")

    def group_of(self, node: str, level: int) -> str:
        unit = self.units.get(node, self.name)
        if level and self.block_sizes[1:] and unit in self.blocks:
            # A larger block is so many base blocks, in the order of the file.
            width = max(self.block_sizes[: level + 1][-1] // self.block_sizes[0], 1)
            joined = self.blocks[self.blocks.index(unit) // width * width :][:width]
            return "..".join(dict.fromkeys((joined[0], joined[-1])))
        for _ in range(level):
            unit = self.parents.get(unit, unit)
        return unit


def topology_for(path: Path, nodes: Sequence[str]) -> Topology:
    """The topology that `FILE:NAME` names, or else the first with groups that has all the nodes.

    The cluster's default comes first. It is often flat, which hides the network from the
    scheduler and not from the job.
    """
    file, _, name = str(path).rpartition(":")
    path, name = (Path(file), name.lower()) if file and not path.exists() else (path, "")
    text = re.sub(r"#.*", "", read_text(path, "topology", _MAX_FILE_BYTES).lower())
    is_yaml = _IS_YAML.search(text) and not re.search(r"(switch|block)name\s*=", text)
    found = _read_yaml(text, path) if is_yaml else [_read_conf(text, path)]
    if name and name not in (names := [topology.name for topology in found]):
        raise InputError(f"{path}: {not_known('topology', name, names)}")
    found = sorted((t for t in found if name in ("", t.name)), key=lambda t: not t.is_default)
    grouping = [topology for topology in found if not topology.is_flat]
    whole = (topology for topology in grouping if all(node in topology.units for node in nodes))
    chosen = next(whole, None if grouping else found[0])
    if chosen is None:
        missing = next(node for node in nodes if node not in grouping[0].units)
        where = f' in topology "{grouping[0].name}"' if is_yaml else ""
        raise InputError(f'{path} has no node "{missing}"{where}. Check --nodelist.')
    if chosen.is_flat:
        _LOG.warning('topology "%s" is flat, so all nodes are in one group.', chosen.name)
    elif found[1:] and not chosen.is_default:
        message = 'topology "%s" was taken, as no default one groups these nodes. Choose with: %s'
        _LOG.warning(message, chosen.name, f"--topology {path}:NAME")
    return chosen


def _read_conf(text: str, path: Path) -> Topology:
    topology = Topology()
    for line in re.sub(r"\\[ \t]*\n", " ", text).splitlines():
        fields = dict(re.findall(r'(\w+)\s*=\s*"?([^\s"]+)', line))
        if name := fields.get("switchname") or fields.get("blockname"):
            topology.add(name, fields.get("nodes", ""), fields.get("switches", ""))
            topology.blocks += [name] if "blockname" in fields else []
        topology.block_sizes += _sizes(fields.get("blocksizes", ""))
    if not topology.units:
        raise InputError(
            f'{path} has no line like "SwitchName=s0 Nodes=n[1-8]" or "- topology: fabric". '
            "Check the path."
        )
    return topology


def _read_yaml(text: str, path: Path) -> list[Topology]:
    data = parse_yaml(text, path, "topology")[0]
    try:
        return [_topology(entry) for entry in (data if isinstance(data, list) else [data])]
    except (AttributeError, LookupError, TypeError):
        raise InputError(
            f'{path} is not as Slurm\'s topology.yaml. Each entry needs "topology" and one of '
            f"{', '.join(_UNITS)} or flat, with a name for each switch or block."
        ) from None


def _topology(entry: dict[str, Any]) -> Topology:
    is_default = entry.get("cluster_default") in ("true", "yes", "on", "1")
    topology = Topology(name=str(entry["topology"]), is_default=is_default)
    if not (kind := next(filter(entry.get, _UNITS), None)):
        topology.is_flat = entry["flat"] != "false"
        return topology
    listed, name = _UNITS[kind]
    for unit in entry[kind].get(listed) or ():
        for part in (unit, *(unit.get("regions") or ())):
            topology.add(
                str(unit[name]), _joined(part.get("nodes")), _joined(part.get("children"))
            )
        topology.blocks += [str(unit[name])] if kind == "block" else []
    topology.block_sizes = _sizes(_joined(entry[kind].get("block_sizes")))
    return topology


def _joined(value: str | list[str] | None) -> str:
    return value if isinstance(value, str) else ",".join(value or ())


def _sizes(text: str) -> list[int]:
    return [int(size) for size in re.findall(r"[1-9]\d{0,8}", text)]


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
