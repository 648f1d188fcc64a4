"""The nodes that a run holds, and which launches can share them at one time."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from autotune.core.cell import Scale


@dataclass(frozen=True, kw_only=True)
class Allocation:
    nodes: int = 1
    one_at_a_time: bool = False

    def share(self, scale: Scale) -> float:
        """How much of the allocation a launch keeps from others."""
        return 1.0 if self.one_at_a_time else min(scale.nodes / self.nodes, 1.0)

    def waves(self, scales: Iterable[Scale]) -> list[list[Scale]]:
        """Pack launches into waves that run on disjoint nodes, by first-fit decreasing."""
        scales = dict.fromkeys(scales)
        if self.one_at_a_time or self.nodes == 1:
            return [[scale] for scale in scales]
        waves: list[list[Scale]] = []
        free: list[int] = []
        for scale in sorted(scales, reverse=True):
            number = next((n for n, left in enumerate(free) if scale.nodes <= left), len(free))
            if number == len(free):
                waves.append([])
                free.append(self.nodes)
            waves[number].append(scale)
            free[number] -= scale.nodes
        return waves

    def first_nodes(self, wave: Sequence[Scale], placement: int) -> dict[Scale, int]:
        """Lay out a wave. The next placement moves it on by the width of its widest launch."""
        first, starts = placement * max(scale.nodes for scale in wave), {}
        for scale in wave:
            starts[scale] = first % self.nodes
            first += scale.nodes
        return starts


class RoundTime:
    """A round's measuring time as it is filled. A scale beside a slower one has idle time."""

    def __init__(self, waves: Iterable[Sequence[Scale]]) -> None:
        self._wave_of = {scale: wave for wave in waves for scale in wave}
        self._seconds: dict[Scale, float] = defaultdict(float)

    def cost_s(self, scale: Scale, seconds: float) -> float:
        """How much longer the round gets if this scale measures for that much longer."""
        slowest_s = max(self._seconds[other] for other in self._wave_of[scale])
        return max(seconds - (slowest_s - self._seconds[scale]), 0.0)

    def add(self, scale: Scale, seconds: float) -> float:
        """Add the time, and give its cost."""
        cost_s = self.cost_s(scale, seconds)
        self._seconds[scale] += seconds
        return cost_s
