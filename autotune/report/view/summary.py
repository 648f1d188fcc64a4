"""A run, digested for people: what the terminal grid and the report both show."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from autotune.core.cell import Cell, Scale
from autotune.core.measurement import Measurement
from autotune.core.system import System
from autotune.evidence.cell_results import Basis, CellResult, Outcome
from autotune.health.diagnosis.tails import Tail
from autotune.health.findings import Finding
from autotune.profile.model import Profile
from autotune.report.view.knob_effects import KnobEffects
from autotune.report.view.timeline import Moment
from autotune.runs.record import RunKind, Source
from autotune.verification.result import StoredVerification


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
    def compares(self) -> bool:
        """False for a health check, in which nothing was set against the default."""
        return self.kind.tests_profile or any(r.outcome is Outcome.UNCONFIRMED for r in self.cells)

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
