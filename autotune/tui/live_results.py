"""A running search's results, read incrementally from its journal."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from autotune.core.cell import Cell
from autotune.core.comparison import Comparisons
from autotune.core.config import Config
from autotune.core.measurement import Measurement, Phase, Status
from autotune.core.measurement_set import Measurements
from autotune.evidence.cell_results import CellResult, Outcome
from autotune.runs import journal


class LiveResults:
    """Each cell's times so far. None of them is confirmed."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._offset = 0
        self.lines = 0
        self.last: Measurement | None = None
        self._default_us: dict[Cell, float] = {}
        self._log_ratios: dict[Cell, dict[Config, list[float]]] = defaultdict(dict)
        self._faults = Measurements()

    def read_new(self) -> None:
        new = journal.parse_lines(self._path, self._new_lines())
        for _, launch in groupby(new, key=lambda m: m.launch):
            self._add(list(launch))

    def result(self, cell: Cell) -> CellResult:
        if cell not in self._default_us:
            return CellResult(cell=cell, outcome=Outcome.NOT_MEASURED)
        ratios = [
            (config, math.exp(sum(logs) / len(logs)))
            for config, logs in self._log_ratios[cell].items()
            if not self._faults.is_banned(cell.collective, config)
        ]
        tried = tuple(sorted(ratios, key=lambda entry: entry[1]))
        default_us = self._default_us[cell]
        return CellResult(
            cell=cell,
            outcome=Outcome.UNCONFIRMED,
            default_us=default_us,
            tried=tried,
            rival=(tried[0][0], tried[0][1] * default_us) if tried else None,
        )

    def _new_lines(self) -> Iterator[tuple[int, bytes]]:
        if not self._path.exists():
            return
        with self._path.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                if not line.endswith(b"\n"):  # The rest of it is still being written.
                    return
                self._offset += len(line)
                self.lines += 1
                yield self.lines, line

    def _add(self, launch: list[Measurement]) -> None:
        self.last = launch[-1]
        self._faults.extend(m for m in launch if m.status.is_fault)
        valid = [m for m in launch if m.status is Status.OK]
        self._default_us |= {m.cell: m.time_us for m in valid if m.time_us and not m.config}
        search = Comparisons().add(m for m in valid if m.phase is Phase.SEARCH)
        for cell, config, _, log_ratio in search.candidates:
            self._log_ratios[cell].setdefault(config, []).append(log_ratio)
