"""Extra sizes where the winner changes, so that a rule's edges are measured and not guessed."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from autotune.core.cell import Cell
from autotune.evidence.ranges import SizeGrid, are_neighbours
from autotune.runs.state import Choice

EDGE_WEIGHT = 0.3
_LEAST_LOG_GAIN = 0.1
# Sizes this close need nothing between them. Sizes this far apart get two, which also keeps the
# new ones off the powers of two.
_CLOSE_ENOUGH, _WIDE = 1.3, 2.5


def edge_cells(
    cells: Sequence[Cell],
    choices: Sequence[Choice],
    resize: Callable[[Cell, int], Cell | None],
    most: int,
) -> list[Cell]:
    """New cells between neighbours that have different choices, where most is at stake first."""
    chosen = {choice.cell: choice for choice in choices}
    gaps = []
    for series in SizeGrid(cells).series.values():
        for smaller, larger in pairwise(series):
            sides = [chosen[cell] for cell in (smaller, larger) if cell in chosen]
            differ = len(sides) == 1 or len({side.config for side in sides}) == 2
            stake = max((side.log_gain for side in sides), default=0)
            if differ and stake >= _LEAST_LOG_GAIN and are_neighbours(smaller, larger):
                gaps.append((stake, smaller, larger))
    found: list[Cell] = []
    for _, smaller, larger in sorted(gaps, reverse=True):
        span = larger.bytes / smaller.bytes
        steps = 3 if span > _WIDE else 2 if span > _CLOSE_ENOUGH else 1
        between = {
            resize(smaller, int(smaller.bytes * span ** (n / steps))) for n in range(1, steps)
        }
        new = sorted(cell for cell in between if cell and smaller < cell < larger)
        if len(found) + len(new) <= most:
            found += new
    return found
