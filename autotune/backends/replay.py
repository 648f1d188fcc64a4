"""Answers from a landscape, so that a search can be judged against known truth."""

import math
import random
from collections.abc import Iterator
from pathlib import Path

from autotune.backends.base import Backend, Batch
from autotune.core.cell import Cell
from autotune.core.config import DEFAULT, Config
from autotune.core.errors import InputError, plural
from autotune.core.landscape import load_landscape
from autotune.core.measurement import Measurement, Status
from autotune.core.spec import Spec
from autotune.core.system import System
from autotune.core.units import Sizes
from autotune.profile.targets import NO_TARGET, TARGETS

NOISE_SIGMA = 0.03
_LEAST_COST_S = 0.020
_CALLS = 5


class Replay(Backend):
    name = "replay"

    def __init__(self, spec: Spec, path: Path) -> None:
        super().__init__()
        self._landscape = load_landscape(path)
        self._clock_s = 0.0
        sizes = Sizes(spec.sizes) if spec.sizes else None
        asked = [
            cell
            for cell in sorted(self._landscape.times)
            if cell.collective in (spec.collectives or [cell.collective])
            and cell.ranks in (spec.ranks or [cell.ranks])
            and cell.nodes in (spec.nodes or [cell.nodes])
            and (sizes is None or cell.bytes in sizes)
        ]
        if not asked:
            raise InputError(
                f"{path} has no cell with these collectives, sizes, ranks and nodes. "
                "Leave those options out to replay all of it."
            )
        self._cells = [cell for cell in asked if DEFAULT in self._landscape.times[cell]]
        if not self._cells:
            raise InputError(
                f'{path} has nothing to compare with. Add rows with config "default".'
            )
        if lacking := len(asked) - len(self._cells):
            self.notes.append(f'Left out {plural(lacking, "cell")} with no "default" row.')

    def open(self) -> System:
        library = self._landscape.library
        family = library.lower().replace(" ", "")
        return System(
            name=self._landscape.system,
            backend=next((name for name in TARGETS if family.startswith(name)), NO_TARGET),
            fingerprint={"library": library},
            labels=("replayed",),
        )

    def cells(self) -> list[Cell]:
        return self._cells

    def candidates(self, cell: Cell) -> list[Config]:
        return sorted((config for config in self._landscape.times[cell] if config), key=str)

    def clock_s(self) -> float:
        return self._clock_s

    def cost_s(self, size: int, call_us: float, thorough: bool) -> float:
        return max(_LEAST_COST_S, _CALLS * call_us / 1e6)

    def launch(self, batch: Batch) -> Iterator[list[Measurement]]:
        noise = random.Random(batch.seed)
        for trial in batch.trials:
            results = []
            for config, control in trial.arms():
                if (left_s := batch.seconds_left()) > 0:
                    results.append(Measurement(cell=trial.cell, config=config, control=control))
                    self._measure(results[-1], left_s, noise)
            if results:
                yield results

    def _measure(self, result: Measurement, seconds_left: float, noise: random.Random) -> None:
        recorded = self._landscape.times[result.cell].get(result.config)
        if recorded is None:
            result.status = Status.UNAVAILABLE
            return
        cost_s = self.cost_s(result.cell.bytes, recorded.time_us, False)
        # Like a real launch at its deadline, this pays for the time and learns nothing.
        result.cost_s = min(cost_s, seconds_left)
        self._clock_s += result.cost_s
        if cost_s > seconds_left + 1e-9:
            result.status = Status.UNFINISHED
        else:
            result.time_us = recorded.time_us * math.exp(noise.gauss(0, NOISE_SIGMA))
            result.n_samples = 1
