"""The sizes at which a rule is measured again."""

from collections.abc import Sequence
from typing import TypeVar

from autotune.core.cell import Cell, nearest_cell
from autotune.profile.model import Rule

MOST_SIZES = 5
# A rule with no measured sizes is tried between these, as far as its range allows.
_SMALL_BYTES, _LARGE_BYTES = 64, 16 * 2**20
T = TypeVar("T")


def live_cells(rule: Rule, element_bytes: int, most_bytes: int) -> list[Cell]:
    """The rule's own sizes, or else some across its range, in whole elements for every rank."""
    grain = nearest_cell(rule.collective, rule.scale, 0, element_bytes).bytes
    first = max(-(-rule.min_bytes // grain), 1) * grain
    last = min(rule.max_bytes, most_bytes) // grain * grain
    if first > last:
        return []
    sizes = [size for size in rule.measured_bytes if first <= size <= last]
    if not sizes:
        low, high = min(max(first, _SMALL_BYTES), last), max(min(last, _LARGE_BYTES), first)
        round_sizes = [2**power for power in range(64) if low <= 2**power <= high]
        sizes = round_sizes or [(low + high) // 2]
    cells = {nearest_cell(rule.collective, rule.scale, size, element_bytes) for size in sizes}
    return spread(sorted(cells), MOST_SIZES)


def recorded_cells(rule: Rule, recorded: Sequence[Cell]) -> list[Cell]:
    """A replay can answer only for the sizes in its landscape."""
    covered = [cell for cell in recorded if rule.covers(cell)]
    own = [cell for cell in covered if cell.bytes in rule.measured_bytes]
    return spread(own or covered, MOST_SIZES)


def spread(items: Sequence[T], most: int) -> list[T]:
    """At most so many, evenly spaced, with both ends."""
    if len(items) <= most:
        return list(items)
    return [items[round(step * (len(items) - 1) / (most - 1))] for step in range(most)]
