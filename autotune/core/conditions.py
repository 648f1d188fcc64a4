"""How calls are timed. Another choice may win under other conditions."""

from collections.abc import Mapping
from typing import Any

from autotune.core.cell import Scale

DTYPE_BYTES = {
    "float32": 4,
    "bfloat16": 2,
    "float16": 2,
    "float64": 8,
    "int8": 1,
    "int32": 4,
    "int64": 8,
}
# A profile keeps these, so that it can be verified wherever it is copied to.
SPEC_CONDITIONS = ("dtype", "under_load")
CONDITIONS = (*SPEC_CONDITIONS, "concurrent_groups")


def group_counts(conditions: Mapping[str, Any]) -> dict[Scale, int]:
    """How many groups of a scale ran at once on the same nodes, where it was more than one."""
    return {
        Scale(nodes=entry["nodes"], ranks=entry["ranks"]): entry["count"]
        for entry in conditions.get("concurrent_groups", ())
    }


def as_conditions(counts: Mapping[Scale, int]) -> dict[str, Any]:
    """The reverse of `group_counts`."""
    entries = [
        {"nodes": scale.nodes, "ranks": scale.ranks, "count": count}
        for scale, count in sorted(counts.items())
        if count > 1
    ]
    return {"concurrent_groups": entries} if entries else {}
