"""A job's calls by process group, so that each kind of parallelism is seen apart."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple

from autotune.core.grouping import grouped
from autotune.whatif.timelines import TracedJob
from autotune.whatif.volume import CallVolume, Volume
from autotune.workloads.counting import by_rank, one_ranks_calls
from autotune.workloads.model import Call, GroupFacts, Usage, Workload, usage_of
from autotune.workloads.weights import guessed_time_us

# The words in the names of DeviceMesh's dimensions (mesh_dp_shard) and of Megatron's groups.
_ROLES = {
    "tensor": ("tp",),
    "data": ("dp", "ddp", "fsdp", "hsdp"),
    "pipeline": ("pp",),
    "expert": ("ep",),
    "context": ("cp",),
}


@dataclass(frozen=True, kw_only=True)
class GroupVolume:
    """One rank's calls in a group, which stands for its siblings on other ranks."""

    role: str | None
    """The parallelism, such as `tensor` or `data+context`, if the job's name for it says."""
    name: str | None
    ranks: int | None
    members: tuple[int, ...] | None
    """Of the first sibling that was traced."""
    is_recorded: bool
    """False for the calls that the trace gives to no group."""
    share: float
    collectives: list[CallVolume]


class _Siblings(NamedTuple):
    name: str | None
    ranks: int | None
    is_recorded: bool
    collectives: frozenset[str]
    """They tell groups without a name apart."""
    number: int = 0
    """Among one rank's groups that are otherwise alike."""


def group_volumes(workload: Workload, job: TracedJob | None) -> list[GroupVolume]:
    """The costliest first. Empty if the input names no groups."""
    usages: dict[_Siblings, list[dict[Call, Usage]]] = defaultdict(list)
    members: dict[_Siblings, tuple[int, ...] | None] = {}
    places: dict[int, _Siblings] = {}
    callers = _callers(workload)
    for parts in by_rank(workload.traces):
        known = {group: facts for part in parts for group, facts in part.groups.items()}
        calling = (each for part in parts for each in part.operations if each.call)
        seen: Counter[_Siblings] = Counter()
        by_group = grouped(calling, lambda each: (each.group, each.call and each.call.ranks))
        for (group, ranks), operations in by_group.items():
            facts, calls = known.get(group or "", GroupFacts()), usage_of(operations)
            told_by = (call.collective for call in calls if group and not facts.name)
            alike = _Siblings(facts.name, ranks, group is not None, frozenset(told_by))
            siblings = alike._replace(number=seen[alike])
            seen[alike] += 1
            usages[siblings].append(calls)
            found = callers.get(group, ())
            members.setdefault(siblings, facts.members or (found if len(found) == ranks else None))
            places |= dict.fromkeys(map(id, operations), siblings)
    if not any(siblings.is_recorded for siblings in usages):
        return []
    merged = {siblings: one_ranks_calls(ranks) for siblings, ranks in usages.items()}
    costs = {
        siblings: sum(u.time_us or u.count * guessed_time_us(call) for call, u in calls.items())
        for siblings, calls in merged.items()
    }
    transfers = grouped(
        job.communication() if job else (), lambda t: places.get(id(t[0].operation))
    )
    volumes, total = [], sum(costs.values())
    for siblings, calls in merged.items():
        share = costs[siblings] / total
        volume = Volume(replace(workload, calls=calls), transfers.get(siblings, ()))
        volumes.append(
            GroupVolume(
                role=role_of(siblings.name or ""),
                name=siblings.name,
                ranks=siblings.ranks,
                members=members[siblings],
                is_recorded=siblings.is_recorded,
                share=share,
                collectives=[replace(c, share=c.share * share) for c in volume.collectives()],
            )
        )
    return sorted(volumes, key=lambda each: -each.share)


def _callers(workload: Workload) -> dict[str | None, tuple[int, ...]]:
    """The traced ranks that use each group. NCCL's records and logs list no members."""
    ranks = [trace.rank for trace in workload.traces if trace.rank is not None]
    if len(set(ranks)) < len(workload.traces):  # Then they count within groups, not the job.
        return {}
    found: dict[str | None, list[int]] = defaultdict(list)
    for rank, trace in zip(ranks, workload.traces, strict=True):
        for group in {each.group for each in trace.operations if each.group}:
            found[group].append(rank)
    return {group: tuple(sorted(members)) for group, members in found.items()}


def role_of(name: str) -> str | None:
    """Calls alone prove no role: sends may be a pipeline's or a ring attention's."""
    words = set(re.findall("[a-z]+", name.lower()))
    may_spell_out = words & {"mesh", "parallel"}
    roles = (r for r, short in _ROLES.items() if words & {*short, *([r] if may_spell_out else ())})
    return "+".join(roles) or None
