"""Where a rule reaches beyond the sizes that it was found at."""

import math
from collections.abc import Callable
from itertools import pairwise

from autotune.core.cell import Cell
from autotune.profile.model import Rule

ProbeCell = Callable[[Cell, int], Cell | None]
# An end is probed this far inside, which leaves room to round to whole elements.
_INSIDE = 1.05


def probe_cells(rule: Rule, probe_cell: ProbeCell) -> list[Cell]:
    """Choose sizes near both ends of a rule, and one between each two of its measured sizes."""
    measured = rule.measured_cells()
    if not measured:
        return []
    sizes = [
        max(rule.min_bytes, measured[0].bytes / 2) * _INSIDE,
        *(math.sqrt(smaller.bytes * larger.bytes) for smaller, larger in pairwise(measured)),
        min(rule.max_bytes, measured[-1].bytes * 2) / _INSIDE,
    ]
    found = (probe_cell(measured[0], round(size)) for size in sizes)
    return sorted({cell for cell in found if cell and rule.covers(cell)} - {*measured})
