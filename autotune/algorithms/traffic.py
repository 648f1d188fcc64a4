"""Counting a schedule's bytes by how far they travel."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from pydantic import TypeAdapter

from autotune.algorithms.placement import Placement
from autotune.core.errors import InputError, not_known, plural
from autotune.runs.folder import Attachment
from autotune.worker.schedules import SCHEDULES, Numbers, Schedule

DISTANCES = ("intra_node", "intra_group", "inter_group")
_LINKS_NAMED = 5


@dataclass(frozen=True, kw_only=True)
class Link:
    source: str
    target: str
    share: float
    """Of all bytes sent."""


@dataclass(frozen=True, kw_only=True)
class Traffic:
    collective: str
    algorithm: str
    ranks: int
    nodes: int
    groups: int
    messages: int
    buffers_sent: float
    """All bytes sent, in whole buffers."""
    share: dict[str, float]
    busiest_links: list[Link]
    """Between groups, each direction by itself."""

    @property
    def title(self) -> str:
        where = f"{plural(self.nodes, 'node')} in {plural(self.groups, 'group')}"
        return f"{self.collective} by {self.algorithm}, {plural(self.ranks, 'rank')} on {where}"


TRAFFIC = Attachment("traffic.json", TypeAdapter(list[Traffic]), lambda traffic: traffic.title)


def reference_names(collective: str, asked: list[str] | None = None) -> list[str]:
    """The reference algorithms that were asked for, or all of a collective's."""
    if collective not in SCHEDULES:
        raise InputError(
            f"{collective} has no reference algorithm. Use one of: {', '.join(SCHEDULES)}."
        )
    names = [name.strip().lower().replace("-", "_") for name in asked or SCHEDULES[collective]]
    for name in names:
        if name not in SCHEDULES[collective]:
            raise InputError(not_known(f"{collective} algorithm", name, SCHEDULES[collective]))
    return list(dict.fromkeys(names))


def count_traffic(collective: str, algorithm: str, placement: Placement) -> Traffic:
    (algorithm,) = reference_names(collective, [algorithm])
    ranks = len(placement.nodes)
    node_names, node = np.unique(placement.nodes, return_inverse=True)
    group_names, group = np.unique(placement.groups, return_inverse=True)
    by_distance, messages = np.zeros(len(DISTANCES)), 0
    by_link: Counter[tuple[int, int]] = Counter()
    for source, target, blocks, steps in _routes(SCHEDULES[collective][algorithm](ranks)):
        leaves_group = group[source] != group[target]
        distance = (node[source] != node[target]).astype(int) + leaves_group
        by_distance += np.bincount(distance, blocks, len(DISTANCES))
        messages += steps * len(source)
        crossing = (
            values[leaves_group].tolist() for values in (group[source], group[target], blocks)
        )
        for start, end, sent in zip(*crossing, strict=True):
            by_link[start, end] += sent
    total = float(by_distance.sum())
    return Traffic(
        collective=collective,
        algorithm=algorithm,
        ranks=ranks,
        nodes=len(node_names),
        groups=len(group_names),
        messages=messages,
        buffers_sent=total / ranks,
        share=dict(zip(DISTANCES, (by_distance / total).tolist(), strict=True)),
        busiest_links=[
            Link(source=str(group_names[start]), target=str(group_names[end]), share=sent / total)
            for (start, end), sent in by_link.most_common(_LINKS_NAMED)
        ],
    )


def _routes(schedule: Schedule) -> Iterator[tuple[Numbers, Numbers, Numbers, int]]:
    """Sum consecutive steps between the same ranks, of which a ring has thousands."""
    for _, steps in groupby(schedule, lambda step: (step.source.tobytes(), step.target.tobytes())):
        blocks, count = np.zeros(1, np.int64), 0
        for step in steps:
            blocks, count = blocks + step.stop - step.start, count + 1
        yield step.source, step.target, blocks, count
