"""Whether any of a profile's rules decided a call of the job."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from autotune.core.errors import InputError, plural
from autotune.profile.audit import audit_job
from autotune.profile.model import Rule
from autotune.workloads.tracing.capture import Captured


@dataclass(frozen=True, kw_only=True)
class Firing:
    fired: bool | None = None
    """None where it is not known."""
    method: str | None = None
    """`audit`, or `trace` for calls that were only looked up in the profile."""
    detail: str
    hits: Mapping[Rule, int] = field(default_factory=dict)


NO_RULES = Firing(fired=False, detail="no rule of the profile applies to this job")


def from_audit(folder: Path, library: str) -> Firing:
    try:
        audit = audit_job(folder, library=library)
    except InputError as error:
        return Firing(detail=str(error))
    if not audit.processes:
        return Firing(detail=f"{audit.problems[0]} Every node must see {folder.parents[1]}")
    doubts = " ".join([*audit.problems, *audit.notes]).rstrip(".")
    if doubts and not audit.hits:
        return Firing(detail=doubts)
    counted = f"rules decided {audit.hits:,} of {plural(audit.calls, 'call')} over all ranks"
    return Firing(
        fired=audit.hits > 0,
        method="audit",
        detail=f"{counted}, by the plugin's audit of the last run{doubts and f'; {doubts}'}",
        hits={use.rule: use.hits for use in audit.rules if use.hits},
    )


def from_trace(captured: Captured | None, rules: Sequence[Rule]) -> Firing:
    """Look up a traced run's calls in the deployed rules, for a library that has no audit."""
    if captured is None or captured.source != "mpi4py":
        return Firing(detail="MPI keeps no count, and only mpi4py's blocking calls can be traced")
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
