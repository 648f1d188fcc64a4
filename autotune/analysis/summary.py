"""A run, digested for people: what the terminal grid and the report both show."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from autotune.analysis.knob_effects import KnobEffects
from autotune.analysis.timeline import Moment
from autotune.core.cell import Cell, Scale
from autotune.core.config import DEFAULT, Config
from autotune.core.measurement import Gain, Measurement
from autotune.core.system import System
from autotune.profile.model import Profile


class Outcome(StrEnum):
    FASTER = "faster"
    DEFAULT_KEPT = "default kept"
    UNAFFECTED = "unaffected"  # Launch knobs apply, and no difference was confirmed.
    SLOWER = "slower"  # Launch knobs cost this cell time, and the user allowed that.
    FAILED = "failed"  # The default itself crashed, hung or gave wrong data.
    NOT_MEASURED = "not measured"


@dataclass(frozen=True, kw_only=True)
class CellResult:
    cell: Cell
    outcome: Outcome
    default_us: float | None = None
    config: Config = DEFAULT
    """The per-call configuration that the profile deploys here."""
    gain: Gain | None = None
    """This cell's own figure, from confirmation launches only."""
    tried: tuple[tuple[Config, float], ...] = ()
    """What the search saw, fastest first, as time over the default's. Unconfirmed."""

    @property
    def has_time(self) -> bool:
        return self.outcome not in (Outcome.FAILED, Outcome.NOT_MEASURED)

    @property
    def tuned_us(self) -> float | None:
        if self.default_us is None or self.gain is None:
            return self.default_us
        return self.default_us / self.gain.speedup


@dataclass(frozen=True, kw_only=True)
class Summary:
    folder: Path
    system: System
    profile: Profile
    cells: tuple[CellResult, ...]
    faults: tuple[Measurement, ...] = ()
    """Measurements that crashed, hung or gave wrong data."""
    noise: float | None = None
    """The median difference between the default and its control, as a fraction."""
    notes: tuple[str, ...] = ()
    is_conclusive: bool = True
    """False if the run stopped early or left possible gains unconfirmed."""
    knob_effects: KnobEffects | None = None
    """From the survey of launch knobs. Unconfirmed."""
    timeline: tuple[Moment, ...] = ()
    """What the search had found by each moment. Unconfirmed."""

    def is_oversubscribed(self, scale: Scale) -> bool:
        cores = self.system.cores_per_node
        return cores is not None and scale.ranks > cores * scale.nodes
