"""Whether a traced MPI job meets the conditions of `tune`'s `--assume-...` options.

One call is enough to break a condition. It is met only if every rank was seen to its end.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from autotune.workloads.tracing.mpi_records import RankCalls, TimedCall, Unusual


class _Condition(NamedTuple):
    kept: str
    broken_by: int
    broken: str
    obscured_by: int = 0
    obscured: str = ""


_CONDITIONS = {
    "assume_commutative": _Condition(
        "every reduction commutes", Unusual.NON_COMMUTATIVE, "a non-commutative MPI_Op in"
    ),
    "assume_matching_counts": _Condition(
        "every send count that MPI ignores is the true one",
        Unusual.WRONG_COUNT,
        "an ignored send count that is not the true one in",
        Unusual.UNCHECKED_COUNT,
        "an ignored send type that cannot be checked in",
    ),
    "assume_matching_types": _Condition(
        "each call has one datatype on all sides",
        Unusual.TYPES_DIFFER,
        "different datatypes within a call of",
        Unusual.DERIVED_TYPE,
        "the trace cannot compare the layouts of derived or packed types in",
    ),
    "assume_builtin_ops": _Condition(
        "every reduction is one of MPI's own", Unusual.OWN_OP, "the program's own MPI_Op in"
    ),
}
_OF_COUNTS = (Unusual.WRONG_COUNT | Unusual.UNCHECKED_COUNT).value
# In any other function, a wrong count at worst keeps the default.
_COUNTS_MATTER = ("Gather", "Scatter", "Allgather")


def assumptions_of(records: Sequence[RankCalls], is_only_job: bool) -> dict[str, Any]:
    """By spec key, `met` (None if the trace cannot tell) and the `reason`."""
    unusual: defaultdict[str, int] = defaultdict(int)
    for record in records:
        for function, flags in (record.unusual or {}).items():
            unusual[function] |= flags if function in _COUNTS_MATTER else flags & ~_OF_COUNTS
    for name in _with_types_that_differ(records):
        unusual[name.replace("broadcast", "bcast").capitalize()] |= Unusual.TYPES_DIFFER

    def functions(flag: int) -> str:
        return ", ".join(f"MPI_{name}" for name in sorted(unusual) if unusual[name] & flag)

    def judged(condition: _Condition) -> tuple[bool | None, str]:
        if found := functions(condition.broken_by):
            return False, f"{condition.broken} {found}"
        if found := functions(condition.obscured_by):
            return None, f"{condition.obscured} {found}"
        return (None, gap) if gap else (True, condition.kept)

    gap = why_partial(records) if is_only_job else "only the command's last MPI job was examined"
    if any(record.unusual is None for record in records):
        gap = "only the shim looks at this, and the job was traced without it"
    return {key: dict(zip(("met", "reason"), judged(each))) for key, each in _CONDITIONS.items()}


def why_partial(records: Sequence[RankCalls]) -> str | None:
    if len(records) < records[0].world:
        return f"only {len(records):,} of {records[0].world:,} ranks were traced"
    if not all(record.has_finalized or record.unusual is None for record in records):
        return "the job was not traced up to MPI_Finalize"
    return None


def _with_types_that_differ(records: Sequence[RankCalls]) -> Iterable[str]:
    """The collectives in which the ranks' types differ in size, or only some are derived."""
    first: dict[tuple[str, int], TimedCall] = {}
    found = set()
    derived = Unusual.DERIVED_TYPE.value
    for record in records:
        made = [0] * len(record.groups)
        for call in record.calls:
            made[call.group] += 1
            other = first.setdefault((record.groups[call.group].name, made[call.group]), call)
            if not call.type_bytes or not other.type_bytes or call.name != other.name:
                continue
            differs = call.type_bytes != other.type_bytes
            differs |= bool((call.unusual ^ other.unusual) & derived)
            # Threads may have numbered alike communicators in different orders.
            if differs and (call.bytes == other.bytes or call.name.endswith("v")):
                found.add(call.name)
    return found
