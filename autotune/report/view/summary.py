"""A run, digested for people: what the terminal grid and the report both show."""

import math
import statistics
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from autotune.core.cell import Cell, Scale
from autotune.core.choices import choice_name, default_choices
from autotune.core.config import Config
from autotune.core.measurement import Measurement, Phase, Status
from autotune.core.measurement_set import Measurements
from autotune.core.system import System
from autotune.evidence.cell_results import Basis, CellResult, Outcome, cell_results
from autotune.evidence.decision import profile_of
from autotune.evidence.side_effects import costs_by_knob
from autotune.evidence.survey import Survey
from autotune.health.diagnosis import diagnose
from autotune.health.diagnosis.tails import Tail, tails
from autotune.health.findings import Finding
from autotune.profile.model import Profile, Rule
from autotune.profile.side_effects import SideEffects
from autotune.report.view.best_seen import with_best_seen
from autotune.report.view.search import KnobEffects, Moment, knob_effects, timeline
from autotune.runs.agreement import agreeing
from autotune.runs.folder import RunFolder
from autotune.runs.record import NoteKind, RunKind, Source
from autotune.verification.result import StoredVerification, read_verification


@dataclass(frozen=True, kw_only=True)
class Summary:
    folder: Path
    system: System
    profile: Profile
    cells: tuple[CellResult, ...]
    kind: RunKind = RunKind.TUNE
    faults: tuple[Measurement, ...] = ()
    """Measurements that crashed, hung or gave wrong data."""
    margin: float = 0.03
    """The least gain that the run would ship, as a fraction."""
    noise: float | None = None
    """The median difference between the default and its control, as a fraction."""
    notes: tuple[str, ...] = ()
    refusals: tuple[str, ...] = ()
    """For launch knobs that gain and were not kept: why, how much, and how to get them."""
    knob_costs: Mapping[Config, SideEffects] = field(default_factory=dict)
    """Each kept knob alone, where several have a cost together."""
    unavailable: Mapping[str, list[str]] = field(default_factory=dict)
    """By reason, the collectives that had candidates, of which none could run at some scale."""
    is_conclusive: bool = True
    """False if the run stopped early, tried little, or left possible gains unconfirmed."""
    untried_knobs: tuple[str, ...] = ()
    """The launch knobs that there was no time for."""
    only_knobs: tuple[str, ...] = ()
    """The knobs that the spec limits the search to, if it does."""
    skipped_knobs: Mapping[str, list[str]] = field(default_factory=dict)
    """By reason."""
    candidates: int = 0
    """Pairs of cell and configuration that the search could have tried."""
    candidates_tried: int = 0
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
    spot_checked: frozenset[Scale] = frozenset()
    """The scales that only spot checks of bridges ran at, whether those held or not."""

    @property
    def is_range(self) -> bool:
        return self.kind is RunKind.TUNE and bool(self.profile.bridges or self.profile.scale_range)

    @property
    def compares(self) -> bool:
        """False for a health check, in which nothing was set against the default."""
        return self.kind.tests_profile or any(r.outcome is Outcome.UNCONFIRMED for r in self.cells)

    @property
    def has_best_seen(self) -> bool:
        """Whether there is a search whose best can be set beside what was confirmed."""
        return self.kind is RunKind.TUNE and any(result.best_ratio for result in self.cells)

    @property
    def node_hours(self) -> float | None:
        """A profile has the figure only if several nodes were allocated."""
        if not (cost := self.profile.cost):
            return None
        is_one_machine = "loopback" in self.system.labels and self.basis is Basis.MEASURED
        nodes = 1 if is_one_machine else max((r.cell.nodes for r in self.cells), default=1)
        return cost.node_hours or nodes * cost.measured_s / 3600

    @property
    def alarms(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.is_alarm]

    @property
    def basis(self) -> Basis:
        """Where the run's times come from."""
        if "replayed" in (*self.system.labels, *self.profile.labels):
            return Basis.REPLAYED
        return Basis.IMPORTED if self.kind is RunKind.IMPORT else Basis.MEASURED

    def replaced_by(self, rule: Rule) -> str:
        """The library's own choices in the cells that a rule covers, such as `ring/LL`."""
        own = (r.default_choice for r in self.cells if r.default_choice and rule.covers(r.cell))
        return " and ".join(dict.fromkeys(map(choice_name, own)))

    def is_oversubscribed(self, scale: Scale) -> bool:
        cores = self.system.cores_per_node
        return cores is not None and scale.ranks > cores * scale.nodes


def summarise(folder: RunFolder, journal: Measurements | None = None) -> Summary:
    record = folder.read_record()
    journal = journal or Measurements(folder.read_journal(whole=True, with_raw=True))
    kept, left_out = agreeing(list(journal))
    measurements = Measurements(kept) if left_out else journal
    profile = profile_of(folder, record, measurements)
    verification = read_verification(folder, profile)
    profile = verification.profile if verification else profile
    lost = folder.lost_measurements(record, len(journal))
    notes = [lost, left_out, None if record.finished else _unfinished(record.kind)]
    own, env = default_choices(measurements), Config(profile.env)
    cells = [
        replace(result, default_choice=own[result.cell]) if result.cell in own else result
        for result in cell_results(record, measurements, profile)
    ]
    refusals = [note for note in record.notes if note.kind is NoteKind.REFUSED]
    timed = {result.cell for result in cells if result.has_time}
    controls = [abs(control.log_ratio) for control in measurements.comparisons(env).controls]
    is_tune = record.kind is RunKind.TUNE
    checked = {m.cell.scale for m in measurements.varied}
    checked.update(scale for bridge in profile.bridges for scale in bridge.checked_at)
    return Summary(
        folder=folder.path,
        kind=record.kind,
        system=record.system,
        profile=profile,
        cells=tuple(with_best_seen(cells, record, measurements, profile)),
        margin=record.settings.margin,
        faults=tuple(measurements.faults),
        noise=math.expm1(statistics.median(controls)) if controls and is_tune else None,
        is_conclusive=record.finished and record.tune.is_conclusive,
        untried_knobs=tuple(record.tune.launch_knobs.untried),
        only_knobs=tuple(record.settings.knobs),
        skipped_knobs=record.skipped_knobs,
        candidates=record.tune.search.candidates,
        candidates_tried=record.tune.search.tried,
        is_whole=not lost,
        spot_checked=frozenset(checked - {cell.scale for cell in timed}),
        notes=(*filter(None, notes), *(n.text for n in record.notes if n not in refusals)),
        refusals=tuple(note.text for note in refusals),
        knob_costs=costs_by_knob(record.tune.side_effects, measurements),
        unavailable=_unavailable(measurements.under(env, Phase.SEARCH)),
        knob_effects=knob_effects(Survey(measurements)),
        timeline=timeline(measurements, env, timed) if is_tune else (),
        findings=tuple(diagnose(record, list(journal))),
        tails=tails(measurements.untouched()),
        sources=tuple(record.sources),
        verification=verification,
    )


def _unavailable(searched: list[Measurement]) -> dict[str, list[str]]:
    ran = {m.cell.series for m in searched if m.config and m.status is not Status.UNAVAILABLE}
    found: dict[str, dict[str, None]] = {}
    for m in searched:
        if m.config and m.cell.series not in ran:
            found.setdefault(m.detail or "the library refused them", {})[m.cell.collective] = None
    return {reason: list(collectives) for reason, collectives in found.items()}


def _unfinished(kind: RunKind) -> str:
    again = f" The same {kind} command continues it." if kind.can_resume else ""
    return f"This run is not finished.{again}"
