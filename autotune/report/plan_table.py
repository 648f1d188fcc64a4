"""A plan's scales as table rows, for `autotune plan` and the interface."""

from collections.abc import Iterator

from autotune.core.units import format_duration
from autotune.tuning.plan import Plan

FIGURE_COLUMNS = ("cells", "candidates", "full sweep", "one launch")
COLUMNS = ("scale", *FIGURE_COLUMNS, "")


def scale_rows(plan: Plan) -> Iterator[tuple[str, ...]]:
    for each in plan.scales:
        counts = f"{each.cells:,}", f"{each.candidates:,}"
        times = format_duration(each.sweep_s), format_duration(each.launch_s)
        yield str(each.scale), *counts, *times, "dropped" if each.is_dropped else ""
