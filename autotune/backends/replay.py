"""Answer from a landscape, so that a search can be judged against known truth."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path

from autotune.backends.base import Batch, Demand, LaunchForecast, SimulatedBackend
from autotune.core.cell import AVERAGED, Cell, Scale, Series
from autotune.core.config import DEFAULT, Config, as_value
from autotune.core.errors import InputError, plural
from autotune.core.grouping import grouped
from autotune.core.labels import variables_of
from autotune.core.landscape import Times, load_landscape
from autotune.core.library import library_in
from autotune.core.measurement import Measurement, Status
from autotune.core.spec import Spec
from autotune.core.system import System
from autotune.core.units import Sizes

NOISE_SIGMA = 0.03
_LEAST_COST_S = 0.020
_CALLS = 5


class Replay(SimulatedBackend):
    name = "replay"

    def __init__(self, spec: Spec, path: Path, demands: Sequence[Demand] | None = None) -> None:
        self._landscape = load_landscape(path)
        self._series = grouped(self._landscape.times, lambda cell: cell.series)
        self._launch_s = spec.launch_cost
        self._launches = cache(self._landscape.launches)
        self.system = System(
            name=self._landscape.system,
            backend=library_in(self._landscape.library),
            fingerprint={"library": self._landscape.library},
            labels=("replayed",),
        )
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
        cells = [cell for cell in asked if DEFAULT in self._landscape.times[cell]]
        if not cells:
            raise InputError(
                f'{path} has nothing to compare with. Add rows with config "default".'
            )
        self._weights, self.notes = dict.fromkeys(cells, 1.0), []
        if demands is not None:
            self._weights, self.notes = _nearest_cells(cells, demands)
        self.known_sums = self._weights.keys()
        labels = {config for cell in cells for config in self._landscape.times[cell]}
        self._with_variables = set(filter(variables_of, labels))
        if count := len(self._with_variables):
            self.notes = [
                *self.notes,
                f"Not searched: {plural(count, 'configuration')} with launch variables, which no "
                f"rule can set. Compare them with: autotune import {path} --out DIR",
            ]
        if lacking := len(asked) - len(cells):
            self.notes = [
                f'Left out {plural(lacking, "cell")} with no "default" row.',
                *self.notes,
            ]

    def weights(self) -> dict[Cell, float]:
        return self._weights

    def find_sums_apart(self, is_stopped: Callable[[], bool]) -> list[Series]:
        """A landscape has averages only where they were tuned apart."""
        return sorted(
            (AVERAGED[c], nodes, ranks) for c, nodes, ranks in self._series if c in AVERAGED
        )

    def candidates(self, cell: Cell) -> list[Config]:
        recorded = self._landscape.times[cell]
        return sorted((c for c in recorded if c and not variables_of(c)), key=str)

    def has_times(self, config: Config, env: Config) -> bool:
        return _label(config, env) in self._with_variables

    def probe_cell(self, cell: Cell, size: int) -> Cell | None:
        """The nearest recorded size, also among those that the spec leaves out."""
        recorded = self._series.get(cell.series, ())
        return min(recorded, key=lambda other: abs(math.log(other.bytes / size)), default=None)

    def cost_s(self, size: int, call_us: float, thorough: bool) -> float:
        return max(_LEAST_COST_S, _CALLS * call_us / 1e6)

    def allocated_nodes(self) -> int:
        return max(cell.nodes for cell in self._weights) if self._launch_s else 1

    def launch_cost_s(self, scale: Scale) -> float:
        return self._launch_s

    def forecast(self, scale: Scale) -> LaunchForecast:
        return LaunchForecast(launch_s=self._launch_s)

    def launch(self, batch: Batch) -> Iterator[list[Measurement]]:
        self.elapsed_s += self._launch_s
        noise, launches = random.Random(batch.seed), self._launches(batch.scale)
        drawn = (noise.choice(launches) if launches[1:] else launches[0]).times
        for trial in batch.trials:
            results = []
            for config, control in trial.arms():
                if (left_s := batch.seconds_left()) > 0:
                    results.append(
                        Measurement(
                            cell=trial.cell, config=config, variant=trial.variant, control=control
                        )
                    )
                    self._measure(results[-1], batch.env, drawn, left_s, noise)
            if results:
                yield results

    def _measure(
        self,
        result: Measurement,
        env: Config,
        drawn: Times,
        seconds_left: float,
        noise: random.Random,
    ) -> None:
        label = _label(result.config, env) if env else result.config
        recorded = drawn.get(result.cell, {}).get(label)
        if recorded is None:
            # What only this launch lacks may be had from another.
            is_elsewhere = bool(env) or label in self._landscape.times[result.cell]
            result.status = Status.UNFINISHED if is_elsewhere else Status.UNAVAILABLE
            return
        cost_s = self.cost_s(result.cell.bytes, recorded.time_us, False)
        # Like a real launch at its deadline, this pays for the time and learns nothing.
        result.cost_s = min(cost_s, seconds_left)
        self.elapsed_s += result.cost_s
        if cost_s > seconds_left + 1e-9:
            result.status = Status.UNFINISHED
        else:
            result.time_us = recorded.time_us * math.exp(noise.gauss(0, NOISE_SIGMA))
            result.n_samples = 1


def _label(config: Config, env: Config) -> Config:
    """As a landscape holds it, where numbers are no text."""
    return Config({name: as_value(str(value)) for name, value in {**config, **env}.items()})


def _nearest_cells(
    cells: Sequence[Cell], demands: Sequence[Demand]
) -> tuple[dict[Cell, float], list[str]]:
    """Weight the recorded size nearest to each call, within a factor of two. Note the rest."""
    weights: dict[Cell, float] = defaultdict(float)
    notes: dict[str, None] = {}
    recorded = {cell.collective for cell in cells}
    for demand in demands:
        name = demand.called(recorded)
        distances = {
            cell: abs(math.log2(cell.bytes / demand.bytes))
            for cell in cells
            if cell.series == (name, demand.nodes or cell.nodes, demand.ranks)
        }
        if distances and min(distances.values()) <= 1:
            weights[min(distances, key=distances.__getitem__)] += demand.weight
        else:
            notes[f"Left out calls of {demand.collective} that are near no cell."] = None
    return dict(sorted(weights.items())), list(notes)
