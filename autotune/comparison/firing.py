"""Whether any of a profile's rules decided a call of the job."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from autotune.core.errors import InputError, plural
from autotune.libraries.nccl.audit import read_audit
from autotune.profile.deployment import rules_for
from autotune.profile.launch.command import nodes_of, settings_in
from autotune.profile.model import Profile, Rule
from autotune.profile.targets import target_of
from autotune.workloads.tracing.capture import Captured


@dataclass(frozen=True, kw_only=True)
class Firing:
    fired: bool | None
    """None where it is not known."""
    method: str | None = None
    """`audit`, or `trace` for calls that were only looked up in the profile."""
    detail: str
    hits: Mapping[Rule, int] = field(default_factory=dict)


NO_RULES = Firing(fired=False, detail="no rule of the profile applies to this job")


def not_known(reason: str) -> Firing:
    return Firing(fired=None, detail=reason)


def from_audit(folder: Path) -> Firing:
    try:
        audit = read_audit(folder)
    except InputError as error:
        return not_known(str(error))
    if not audit.processes:
        return not_known(
            "no rank left a record of the plugin. The job must use NCCL 2.22 or later, and every "
            f"node must see {folder.parents[1]}"
        )
    doubts = " ".join([*audit.problems, *audit.notes]).rstrip(".")
    if doubts and not audit.hits:
        return not_known(doubts)
    counted = f"rules decided {audit.hits:,} of {plural(audit.calls, 'call')} over all ranks"
    return Firing(
        fired=audit.hits > 0,
        method="audit",
        detail=f"{counted}, by the plugin's audit of the last run{doubts and f'; {doubts}'}",
        hits={use.rule: use.hits for use in audit.rules if use.hits},
    )


def from_trace(
    profile: Profile,
    captured: Captured | None,
    command: Sequence[str],
    environ: Mapping[str, str],
    nodes: int | None,
) -> Firing:
    """MPI libraries keep no count, so the calls of a traced run are looked up in the rules."""
    if captured is None or captured.source != "mpi4py":
        return not_known("MPI keeps no count, and only mpi4py's blocking calls can be traced")
    target = target_of(profile).for_command(command)
    site = target.in_force({**environ, **settings_in(command)})
    if obstacles := target.obstacles(command, site):
        return not_known(obstacles[0].rstrip("."))
    rules = rules_for(profile, nodes or nodes_of(command, site))
    rules = [rule for rule in rules if not target.overruled_by(rule, site)]
    hits: Counter[Rule] = Counter()
    for (collective, ranks, size), count in captured.mpi_calls.items():
        for rule in rules:
            is_alike = (collective, ranks) == (rule.collective, rule.ranks)
            if is_alike and rule.min_bytes <= size <= rule.max_bytes:
                hits[rule] += count
    total = plural(sum(captured.mpi_calls.values()), "call")
    return Firing(
        fired=bool(hits),
        method="trace",
        detail=f"rules cover {hits.total():,} of {total} over all ranks, "
        "looked up from one extra, untimed, traced run",
        hits=hits,
    )
