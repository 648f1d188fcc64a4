"""What the tuner needs from a library: its cells and candidates, and launches that time them."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Container, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple

from autotune.core.cell import AVERAGE_OF, Cell, Scale, Series
from autotune.core.config import DEFAULT, Config
from autotune.core.measurement import CallVariant, Measurement, Status
from autotune.core.space import LaunchKnob
from autotune.core.system import System
from autotune.profile.model import Profile

USUAL_BYTES_PER_S = 2e9


@dataclass(frozen=True, kw_only=True)
class Trial:
    """Candidates to time in one cell. The default is always timed beside them."""

    cell: Cell
    candidates: tuple[Config, ...] = ()
    variant: CallVariant = CallVariant.USUAL
    control: bool = False
    expected_s: float = 0.0
    careful: bool = False
    """Give up some precision to know which candidate is running at every moment."""

    @property
    def key(self) -> tuple[Cell, CallVariant]:
        """What tells the trials of one launch apart."""
        return self.cell, self.variant

    def arms(self) -> list[tuple[Config, bool]]:
        """Each configuration to time, and whether it is the control."""
        control = [(DEFAULT, True)] if self.control else []
        return [(DEFAULT, False), *control, *((config, False) for config in self.candidates)]


@dataclass(frozen=True, kw_only=True)
class Batch:
    """One launch."""

    scale: Scale
    trials: Sequence[Trial]
    seconds_left: Callable[[], float]
    """Time until the launch must be over. It drops to minus infinity when the run is stopped."""
    first_node: int = 0
    """Where in the allocation its nodes begin."""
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
    reduction: str | None = None

    def called(self, known: Container[str]) -> str:
        """The name of its average, if it is one and that is known, or else of its collective."""
        average = AVERAGE_OF.get(self.collective, "")
        return average if self.reduction == "avg" and average in known else self.collective


@dataclass(frozen=True, kw_only=True)
class LaunchForecast:
    """What can be said of a scale's launches before the first."""

    command: Sequence[str] = ()
    launch_s: float = 0.0
    launch_knobs: Sequence[str] = ()


class BrokenLaunchError(Exception):
    """A launch crashed or hung. Its ranks have been ended."""

    def __init__(
        self,
        status: Status,
        detail: str,
        cell: Cell | None = None,
        config: Config | None = None,
        variant: CallVariant = CallVariant.USUAL,
    ) -> None:
        super().__init__(detail)
        self.status, self.detail = status, detail
        self.cell, self.config, self.variant = cell, config, variant
        """What was running, as far as is known."""


class Runner(ABC):
    """A backend that has probed its system, and can launch."""

    system: System
    notes: Sequence[str] = ()
    """What the probe and later launches found that the user should know."""
    bytes_per_s = USUAL_BYTES_PER_S
    """The backend's guess, now that the network is known."""
    large_call_bytes = 0
    """A size from which the library treats larger calls alike, if one is known."""
    sums_apart: Collection[Series] = ()
    """Where sums and averages get rules of their own. The run sets it, and keeps it on record."""

    @abstractmethod
    def candidates(self, cell: Cell) -> list[Config]:
        """The per-call configurations that may run in a cell, besides the default."""

    @abstractmethod
    def launch(self, batch: Batch) -> Iterator[list[Measurement]]:
        """Yield each trial's measurements as it ends. May raise `BrokenLaunchError`."""

    def side_by_side(self, tasks: Sequence[Callable[[], None]], abort: Callable[[], None]) -> None:
        """Run tasks that launch on disjoint nodes at once. `abort` makes them all end soon."""
        with ThreadPoolExecutor(len(tasks)) as pool:
            try:
                for future in as_completed([pool.submit(task) for task in tasks]):
                    future.result()
            except BaseException:
                abort()
                raise

    def find_sums_apart(self, is_stopped: Callable[[], bool]) -> list[Series]:
        """The series of sums that the library's rules can tell from averages. It may launch."""
        return []

    def variants(self, cell: Cell) -> Sequence[CallVariant]:
        """The variants that can be timed in a cell, besides `USUAL` and `OFF_GRID`."""
        return ()

    def launch_cost_s(self, scale: Scale) -> float:
        """Estimate how long a launch takes that measures nothing."""
        return 0.0

    def launch_knobs(self) -> list[LaunchKnob]:
        """The variables that can matter here and that the site has left open."""
        return []

    def why_not_env(self, env: Config) -> str | None:
        """Why launch knobs may not be set together here, if that is so."""
        return None

    def why_withheld(self, env: Config) -> str | None:
        """Why launch knobs may be measured but may not be kept, if that is so."""
        return None

    def skipped_knobs(self) -> dict[str, list[str]]:
        """By reason, the knobs of the search space that are not searched here."""
        return {}

    def coarse_grid(self, scale: Scale) -> list[Cell]:
        """A few sizes of every collective that a job might call, whatever the spec asks for."""
        return []

    def cells_to_check(self, scale: Scale, size: int) -> list[Cell]:
        """Every collective at about this size, if the backend moves data that can be wrong."""
        return []

    def advice(self, env: Config, judged: Collection[str]) -> list[str]:
        """What to tell the user about the launch knobs that were kept, or `judged` and not."""
        return []

    def resize(self, cell: Cell, size: int) -> Cell | None:
        """The cell of about another size, if any size can be measured."""
        return None

    def probe_cell(self, cell: Cell, size: int) -> Cell | None:
        """Like `resize`, but with an awkward count of elements, as real programs have."""
        return self.resize(cell, size)

    def why_no_rule(self, cell: Cell, config: Config) -> str | None:
        """Why a candidate may be measured but may not get a rule, if that is so."""
        return None


class Backend(ABC):
    """What a run would measure and what that costs. Only `start` launches anything."""

    name: str
    notes: Sequence[str] = ()
    """What the user should know about the cells that were chosen for them."""
    bytes_per_s = USUAL_BYTES_PER_S
    """A guess at a large call's speed, for use before any is measured."""
    known_sums: Collection[Cell] = ()
    """The cells in which the workload is known never to average."""

    @abstractmethod
    def weights(self) -> Mapping[Cell, float]:
        """The cells in order, each with its share of the workload, or with 1 if there is none."""

    @abstractmethod
    def start(
        self, is_stopped: Callable[[], bool] = lambda: False
    ) -> AbstractContextManager[Runner]:
        """Probe the system. No budget ends the probe's launch, so it polls `is_stopped`."""

    @abstractmethod
    def clock_s(self) -> float:
        """The clock that the budget runs on."""

    @abstractmethod
    def cost_s(self, size: int, call_us: float, thorough: bool) -> float:
        """Estimate how long it takes to measure a configuration whose calls take this long."""

    @abstractmethod
    def most_candidates(self, cell: Cell) -> int:
        """An upper bound on a cell's candidates. The installed library may offer fewer."""

    def cells(self) -> list[Cell]:
        return list(self.weights())

    def times_averages(self) -> bool:
        """Whether the probe may add cells for averages."""
        return False

    def allocated_nodes(self) -> int:
        """How many nodes the run's launches may be spread over."""
        return 1

    def allocated_hosts(self) -> int:
        """What the run pays for. It exceeds the nodes where those are NVLink domains."""
        return self.allocated_nodes()

    def seconds_allowed(self) -> float:
        """How long the run may go on before a scheduler would end it."""
        return math.inf

    def forecast(self, scale: Scale) -> LaunchForecast:
        return LaunchForecast()


class SimulatedBackend(Backend, Runner):
    """A backend with nothing to probe, on a clock that only its own launches advance."""

    elapsed_s = 0.0

    def start(
        self, is_stopped: Callable[[], bool] = lambda: False
    ) -> AbstractContextManager[Runner]:
        return nullcontext(self)

    def clock_s(self) -> float:
        return self.elapsed_s

    def side_by_side(self, tasks: Sequence[Callable[[], None]], abort: Callable[[], None]) -> None:
        start_s = end_s = self.elapsed_s
        for task in tasks:
            self.elapsed_s = start_s
            try:
                task()
            finally:
                self.elapsed_s = end_s = max(end_s, self.elapsed_s)

    def has_times(self, config: Config, env: Config) -> bool:
        """Whether it can answer for a configuration under launch knobs."""
        return True

    def most_candidates(self, cell: Cell) -> int:
        return len(self.candidates(cell))
