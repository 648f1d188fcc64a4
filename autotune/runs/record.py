"""The content of `run.json`: what was asked for, on what system, and how far the run got."""

import hashlib
from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import Any

from autotune.core.cell import Cell, Scale, Series
from autotune.core.config import DEFAULT
from autotune.core.network import Network
from autotune.core.spec import Spec
from autotune.core.system import CONDITIONS, System
from autotune.profile.model import Cost, Rule
from autotune.runs.journal import FILE_NAME as JOURNAL_NAME
from autotune.runs.state import BenchStage, TuneStages

FORMAT = 3


class RunKind(StrEnum):
    """The command that made a run."""

    TUNE = "tune"
    BENCH = "bench"
    VERIFY = "verify"
    PHASES = "phases"
    IMPORT = "import"

    @property
    def can_resume(self) -> bool:
        return self in (RunKind.TUNE, RunKind.BENCH)

    @property
    def tests_profile(self) -> bool:
        """Whether its figures are of a profile against the default, in fresh launches."""
        return self in (RunKind.TUNE, RunKind.VERIFY)

    @property
    def has_profile(self) -> bool:
        return self in (RunKind.TUNE, RunKind.IMPORT)


class NoteKind(StrEnum):
    SETUP = "setup"  # What was left out or assumed, and why.
    BUDGET = "budget"  # What there was no time for. A larger budget drops these notes.
    LAUNCH_KNOBS = "launch knobs"  # Dropped when launch knobs are searched again.
    REFUSED = "refused"  # Launch knobs that gain, and are not kept. Dropped in the same way.
    WITHHELD = "withheld"  # A gain that may get no rule. A larger budget estimates it anew.


@dataclass(frozen=True)
class Note:
    kind: NoteKind
    text: str


@dataclass(frozen=True, kw_only=True)
class Source:
    """One benchmark run inside an imported file."""

    name: str
    """Unique in the run: the file's name, and the test's if the file has several."""
    file: str
    collective: str | None = None
    config: str = str(DEFAULT)
    hosts: tuple[str, ...] = ()
    ranks: int | None = None
    failure: str = ""
    """Why it ended early, in the log's own words."""
    network: Network | None = None
    """None unless the library's own lines show traffic between nodes."""
    unjoined: tuple[str, ...] = ()
    """The lines of processes that ran at once, each as rank 0."""


@dataclass(kw_only=True)
class EarlierFinish:
    """A tuning run as it had finished, before it was given a larger budget."""

    stages: TuneStages
    edge_cells: list[Cell]
    added_cells: list[Cell] = field(default_factory=list)
    launches: int


@dataclass(kw_only=True)
class Inheritance:
    """What a range took over from an earlier run."""

    scales: list[Scale] = field(default_factory=list)
    """Those whose rules are decided, and which are not launched again."""
    settled: list[Scale] = field(default_factory=list)
    """Those between them that the earlier range has already bridged, as far as it could."""
    launches: int = 0
    measurements: int = 0


@dataclass(kw_only=True)
class Record:
    format: int = FORMAT
    started: str = field(default_factory=lambda: datetime.now(UTC).isoformat(timespec="seconds"))
    kind: RunKind
    spec: dict[str, Any]
    """As `recorded_spec` gives it."""
    system: System
    notes: list[Note] = field(default_factory=list)
    skipped_knobs: dict[str, list[str]] = field(default_factory=dict)
    """By reason, the knobs that tuning did not search, or some values of them."""
    finished: bool = False
    stopped: bool = False
    """It was stopped in good order, and has not been resumed since."""
    budget_s: float | None = None
    """The spec's budget, cut to fit the allocation. Imports and phase timings have none."""
    spent_s: float = 0.0
    allocated_nodes: int = 1
    launches: int = 0
    measurements: int = 0
    """How many the journal held when this was saved."""
    tune: TuneStages = field(default_factory=TuneStages)
    bench: BenchStage = field(default_factory=BenchStage)
    earlier_finish: EarlierFinish | None = None
    cells: list[Cell]
    weights: list[float] = field(default_factory=list)
    """One for each cell, if a workload weights them."""
    sums_apart: list[Series] = field(default_factory=list)
    """Where rules can tell sums from averages, so that each has cells and rules of its own."""
    scale_range: tuple[Scale, Scale] | None = None
    """The ends of the range that was asked for. `cells` are then at its first scales only."""
    added_cells: list[Cell] = field(default_factory=list)
    """Those at the further scales of a range."""
    inherited: Inheritance = field(default_factory=Inheritance)
    edge_cells: list[Cell] = field(default_factory=list)
    """Sizes that the search added to find where a rule should end."""
    sources: list[Source] = field(default_factory=list)

    @property
    def settings(self) -> Spec:
        """The recorded spec with its defaults. Its paths are digests."""
        return Spec.model_validate(self.spec)

    @property
    def has_workload(self) -> bool:
        """Whether `weights` are the shares of a job's communication time."""
        return "workload" in self.spec

    @property
    def cost(self) -> Cost:
        nodes = self.allocated_nodes
        return Cost(
            measured_s=round(self.spent_s, 3),
            launches=self.launches - self.inherited.launches,
            measurements=self.measurements - self.inherited.measurements,
            node_hours=round(nodes * self.spent_s / 3600, 3) if nodes > 1 else None,
        )

    def asked_cells(self) -> list[Cell]:
        """The sizes that were asked for, at every scale that is measured."""
        return self.cells + self.added_cells

    def all_cells(self) -> list[Cell]:
        return self.asked_cells() + self.edge_cells

    def cell_weights(self) -> dict[Cell, float]:
        return dict(zip(self.cells, self.weights or [1.0] * len(self.cells), strict=True))

    def marked(self, rules: Iterable[Rule]) -> tuple[Rule, ...]:
        """Mark the rules that must leave averages alone."""
        apart = set(self.sums_apart)
        return tuple(replace(r, only_sums=True) if r.series in apart else r for r in rules)

    def conditions(self) -> dict[str, Any]:
        """How calls were timed. The system has the element type even if a workload chose it."""
        known = {**self.spec, **self.system.metadata}
        return {key: known[key] for key in CONDITIONS if key in known}

    def note(self, kind: NoteKind, text: str) -> None:
        if Note(kind, text) not in self.notes:
            self.notes.append(Note(kind, text))

    def is_done_for(self, spec: Spec) -> bool:
        """Whether the run is finished, and this spec gives it no more to do."""
        # Without its measurements a run could only lose the rules that it has.
        return self.finished and (spec.budget <= (self.budget_s or 0) or spec.keep == "none")

    def reopen(self) -> None:
        """Let a finished run go on with a larger budget."""
        if self.kind is RunKind.TUNE:
            self.earlier_finish = EarlierFinish(
                stages=deepcopy(self.tune),
                edge_cells=[*self.edge_cells],
                added_cells=[*self.added_cells],
                launches=self.launches,
            )
        before, self.bench = self.tune, BenchStage()
        self.tune = before.reopened(keeps_knobs=bool(self.inherited.scales))
        outdated = {NoteKind.BUDGET, NoteKind.WITHHELD}
        if self.tune.launch_knobs is not before.launch_knobs:
            outdated |= {NoteKind.LAUNCH_KNOBS, NoteKind.REFUSED}
        self.notes = [note for note in self.notes if note.kind not in outdated]
        self.finished = False


def recorded_spec(spec: Spec) -> dict[str, Any]:
    """The spec as it is stored. A file counts by its content, wherever it lies."""
    files = {key: _digest(value) for key, value in spec if isinstance(value, Path)}
    # Traces can be huge, so they count by the cells that they give.
    files |= {"workload": "given"} if spec.workload else {}
    return spec.model_dump(mode="json", exclude_defaults=True) | files


def _digest(path: Path) -> str:
    with (path / JOURNAL_NAME if path.is_dir() else path).open("rb") as file:
        return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()[:16]}"
