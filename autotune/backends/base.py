"""What the tuner needs from a library: its cells and candidates, and launches that time them."""

import math
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from autotune.core.cell import Cell, Scale
from autotune.core.config import DEFAULT, Config
from autotune.core.errors import InputError
from autotune.core.measurement import Measurement, Status
from autotune.core.space import LaunchKnob
from autotune.core.system import System
from autotune.profile.model import Profile


@dataclass(frozen=True, kw_only=True)
class Trial:
    """Candidates to time in one cell. The default is always timed beside them."""

    cell: Cell
    candidates: tuple[Config, ...] = ()
    control: bool = False
    expected_s: float = 0.0
    careful: bool = False
    """Give up some precision to know which candidate is running at every moment."""

    def arms(self) -> list[tuple[Config, bool]]:
        """Each configuration to time, and whether it is the control."""
        rest = [(config, False) for config in self.candidates]
        return [(DEFAULT, False), *([(DEFAULT, True)] * self.control), *rest]


@dataclass(frozen=True, kw_only=True)
class Batch:
    """One launch."""

    scale: Scale
    trials: Sequence[Trial]
    seconds_left: Callable[[], float]
    """Time until the launch must be over. It drops to minus infinity when the run is stopped."""
    seed: int = 0
    env: Config = DEFAULT
    """Launch knobs."""
    deployed: Profile | None = None
    """Run the candidates through this profile's exported files, as a real job would."""
    thorough: bool = False


class Demand(NamedTuple):
    """A kind of call that a job makes, and its share of the job's communication time."""

    collective: str
    ranks: int
    nodes: int | None
    bytes: int
    dtype: str | None
    weight: float


@dataclass(frozen=True, kw_only=True)
class Forecast:
    """What can be said of a scale's launches before the first."""

    command: Sequence[str] = ()
    launch_s: float = 0.0
    launch_knobs: Sequence[str] = ()


class BrokenLaunchError(Exception):
    """A launch crashed or hung. Its ranks have been ended."""

    def __init__(
        self, status: Status, detail: str, cell: Cell | None = None, config: Config | None = None
    ) -> None:
        super().__init__(detail)
        self.status, self.detail = status, detail
        self.cell, self.config = cell, config
        """What was running, as far as is known."""


class Backend(ABC):
    """Made without side effects. `open` comes before `candidates` and `launch`."""

    name: ClassVar[str]

    def __init__(self) -> None:
        self.notes: list[str] = []
        """What the user should know about choices made for them."""
        self.is_stopped: Callable[[], bool] = lambda: False
        """Asked during `open`, whose launch no budget ends."""

    @abstractmethod
    def open(self) -> System:
        """Find out what is installed, with a launch if need be."""

    @abstractmethod
    def cells(self) -> list[Cell]:
        """What the spec asks for."""

    def adopt(self, demands: Sequence[Demand]) -> dict[Cell, float]:
        """Give the cells that stand for a job's calls, with their weights. Notes name the rest.

        A backend that cannot measure every size takes its nearest, within a factor of two.
        """
        weights: dict[Cell, float] = defaultdict(float)
        for demand in demands:
            distances = {
                cell: abs(math.log2(cell.bytes / demand.bytes))
                for cell in self.cells()
                if cell.series == (demand.collective, demand.nodes or cell.nodes, demand.ranks)
            }
            if distances and min(distances.values()) <= 1:
                weights[min(distances, key=distances.__getitem__)] += demand.weight
            elif (
                note := f"Left out calls of {demand.collective} that are near no cell."
            ) not in self.notes:
                self.notes.append(note)
        return dict(weights)

    def run_within(self, jobs: Mapping[Scale, Scale]) -> None:
        """Measure each of these groups beside its siblings, who fill a job of the given scale."""
        if jobs:
            raise InputError(
                f'{self.name} runs no groups side by side. Remove "concurrent_groups".'
            )

    @abstractmethod
    def candidates(self, cell: Cell) -> list[Config]:
        """The per-call configurations that may run in a cell, besides the default."""

    @abstractmethod
    def launch(self, batch: Batch) -> Iterator[list[Measurement]]:
        """Give each trial's measurements as it ends. May raise `BrokenLaunchError`."""

    @abstractmethod
    def clock_s(self) -> float:
        """The clock that the budget runs on."""

    @abstractmethod
    def cost_s(self, size: int, call_us: float, thorough: bool) -> float:
        """About how long it takes to measure a configuration whose calls take this long."""

    def seconds_allowed(self) -> float:
        """How long the run may go on before a scheduler would end it."""
        return math.inf

    def forecast(self, scale: Scale) -> Forecast:
        return Forecast()

    def most_candidates(self, cell: Cell) -> int:
        """How many candidates there may be, as far as is known before `open`."""
        return len(self.candidates(cell))

    def launch_knobs(self) -> list[LaunchKnob]:
        """The variables that can matter here and that the site has left open."""
        return []

    def advice(self, env: Config) -> list[str]:
        """What to tell the user about the launch knobs that were kept, or not."""
        return []

    def resize(self, cell: Cell, size: int) -> Cell | None:
        """The cell of about another size, if any size can be measured."""
        return None

    def why_no_rule(self, cell: Cell) -> str | None:
        """Why a cell is measured but may not get a rule, if that is so."""
        return None

    def launch_cost_s(self, scale: Scale) -> float:
        """About how long a launch takes that measures nothing."""
        return 0.0

    def close(self) -> None:  # noqa: B027 (most backends hold nothing)
        """Release whatever `open` took."""
