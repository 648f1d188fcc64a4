"""A run, digested for people: what the terminal grid and the report both show."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from autotune.core.cell import Cell, Scale
from autotune.core.config import DEFAULT, Config
from autotune.core.measurement import Gain, Measurement
from autotune.core.system import System
from autotune.health.diagnosis.tails import Tail
from autotune.health.findings import Finding
from autotune.profile.model import PredictedGain, Profile
from autotune.report.view.knob_effects import KnobEffects
from autotune.report.view.timeline import Moment
from autotune.runs.record import RunKind, Source
from autotune.verification.result import StoredVerification


class Outcome(StrEnum):
    FASTER = "faster"
    DEFAULT_KEPT = "default kept"
    UNAFFECTED = "unaffected"  # Launch knobs apply, and no difference was confirmed.
    SLOWER = "slower"  # Launch knobs cost this cell time, and the user allowed that.
    FAILED = "failed"  # The default itself crashed, hung or gave wrong data.
    NOT_MEASURED = "not measured"
    UNCONFIRMED = "unconfirmed"  # Imported logs compare something with the default.
    PREDICTED = "predicted"  # Never measured, but a rule of the cost model's covers it.


class Basis(StrEnum):
    """Where a figure comes from, which must go with it wherever it is shown."""

    MEASURED = "measured"
    REPLAYED = "replayed"
    IMPORTED = "imported"
    UNCONFIRMED = "unconfirmed"
    PREDICTED = "predicted"


@dataclass(frozen=True, kw_only=True)
class CellResult:
    cell: Cell
    outcome: Outcome
    default_us: float | None = None
    default_band_us: tuple[float, float] | None = None
    """From the lowest first quartile of any launch to the highest third quartile."""
    config: Config = DEFAULT
    """The per-call configuration that the profile deploys here."""
    gain: Gain | None = None
    """This cell's own figure, from confirmation launches only."""
    tried: tuple[tuple[Config, float], ...] = ()
    """What the search saw, fastest first, as time over the default's. Unconfirmed."""
    rival: tuple[Config, float] | None = None
    """The best labelled configuration of imported logs, and its time in µs. Unconfirmed."""
    predicted: PredictedGain | None = None

    @property
    def has_time(self) -> bool:
        return self.outcome not in (Outcome.FAILED, Outcome.NOT_MEASURED, Outcome.PREDICTED)

    @property
    def is_changed(self) -> bool:
        """Whether its tuned time is more than the default's with noise on it."""
        return bool(self.rival) or self.outcome in (Outcome.FASTER, Outcome.SLOWER)

    def basis(self, of_run: Basis) -> Basis:
        """What the cell's tuned figures rest on."""
        if self.predicted:
            return Basis.PREDICTED
        return Basis.UNCONFIRMED if self.rival else of_run

    @property
    def ratio(self) -> float | None:
        """Tuned time over default time. `basis` says what it rests on."""
        if gain := self.gain or self.predicted:
            return 1 / gain.speedup
        return self.rival[1] / self.default_us if self.rival and self.default_us else None

    @property
    def tuned_us(self) -> float | None:
        if self.rival:
            return self.rival[1]
        if self.default_us is None or self.gain is None:
            return self.default_us
        return self.default_us / self.gain.speedup


@dataclass(frozen=True, kw_only=True)
class Summary:
    folder: Path
    system: System
    profile: Profile
    cells: tuple[CellResult, ...]
    kind: RunKind = RunKind.TUNE
    faults: tuple[Measurement, ...] = ()
    """Measurements that crashed, hung or gave wrong data."""
    noise: float | None = None
    """The median difference between the default and its control, as a fraction."""
    notes: tuple[str, ...] = ()
    is_conclusive: bool = True
    """False if the run stopped early, tried little, or left possible gains unconfirmed."""
    knob_effects: KnobEffects | None = None
    """From the survey of launch knobs. Unconfirmed."""
    timeline: tuple[Moment, ...] = ()
    """What the search had found by each moment. Unconfirmed."""
    findings: tuple[Finding, ...] = ()
    tails: Mapping[Cell, Tail] = field(default_factory=dict)
    sources: tuple[Source, ...] = ()
    verification: StoredVerification | None = None
    is_whole: bool = True
    """False if the journal has lost measurements."""

    @property
    def tests_profile(self) -> bool:
        """Whether its figures are of a profile against the default, in fresh launches."""
        return self.kind in (RunKind.TUNE, RunKind.VERIFY)

    @property
    def compares(self) -> bool:
        """False for a health check, in which nothing was set against the default."""
        return self.tests_profile or any(r.outcome is Outcome.UNCONFIRMED for r in self.cells)

    @property
    def alarms(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.is_alarm]

    @property
    def basis(self) -> Basis:
        """Where the run's times come from."""
        if "replayed" in (*self.system.labels, *self.profile.labels):
            return Basis.REPLAYED
        return Basis.IMPORTED if self.kind is RunKind.IMPORT else Basis.MEASURED

    def is_oversubscribed(self, scale: Scale) -> bool:
        cores = self.system.cores_per_node
        return cores is not None and scale.ranks > cores * scale.nodes
