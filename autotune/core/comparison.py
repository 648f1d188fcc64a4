"""Candidates against the default of their own launch, since launches differ by more than gains."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from autotune.core.cell import Cell
from autotune.core.config import Config
from autotune.core.measurement import Measurement, Status


class PairedRatio(NamedTuple):
    cell: Cell
    config: Config
    launch: int
    log_ratio: float
    """The log of its time over the default's: negative is faster."""


@dataclass
class Comparisons:
    candidates: list[PairedRatio] = field(default_factory=list)
    controls: list[PairedRatio] = field(default_factory=list)
    defaults_us: dict[Cell, list[float]] = field(default_factory=lambda: defaultdict(list))

    across_launches: bool = False
    """Each ratio is between two launches, so all cells share those launches' noise."""

    def add(self, measurements: Iterable[Measurement]) -> "Comparisons":
        """Add whole trials. Where there is a control, both defaults make the baseline."""
        trials: dict[tuple[int, Cell], list[tuple[Config, float]]] = defaultdict(list)
        for m in measurements:
            if m.time_us and m.status is Status.OK:
                trials[m.launch, m.cell].append((m.config, math.log(m.time_us)))
        for (launch, cell), times in trials.items():
            defaults = [log_time for config, log_time in times if not config]
            if not defaults:
                continue
            baseline = sum(defaults) / len(defaults)
            self.defaults_us[cell].append(math.exp(baseline))
            if len(defaults) > 1:
                self.controls.append(
                    PairedRatio(cell, Config(), launch, defaults[1] - defaults[0])
                )
            self.candidates += [PairedRatio(cell, c, launch, t - baseline) for c, t in times if c]
        return self
