"""What each stage of a run has decided. A resumed run reads it, and does not decide again."""

from collections.abc import Container
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Annotated, NamedTuple

from pydantic import PlainSerializer, PlainValidator, TypeAdapter

from autotune.core.cell import Cell, Scale
from autotune.core.config import DEFAULT, Config, Value
from autotune.core.measurement import CallVariant

_KNOBS = TypeAdapter(dict[str, Value])
StoredConfig = Annotated[
    Config,
    PlainValidator(lambda knobs: Config(_KNOBS.validate_python(knobs))),
    PlainSerializer(dict),
]


class StageStatus(StrEnum):
    PENDING = "pending"
    DECIDED = "decided"
    OUT_OF_TIME = "out of time"  # Skipped or cut short. A larger budget runs it again.
    NOTHING_TO_TRY = "nothing to try"


class ReachCheck(NamedTuple):
    """Calls that a rule would reach, and that the search never timed."""

    cell: Cell
    variant: CallVariant


class Choice(NamedTuple):
    """The configuration that the search proposes for a cell."""

    cell: Cell
    config: StoredConfig
    log_gain: float
    """The search's estimate. It is never reported."""
    checks: tuple[ReachCheck, ...] = ()


@dataclass(kw_only=True)
class LaunchKnobStage:
    status: StageStatus = StageStatus.PENDING
    env: StoredConfig = DEFAULT
    """The environment under which the later stages run."""
    pairs: int | None = None
    """How many pairs of launches a comparison with the untouched default gets."""
    planned_trials: int | None = None
    baselines: int = 1
    """Survey rounds of the untouched default so far."""
    contenders: list[StoredConfig] | None = None
    """The survey's winner, then its best parts. None until the survey has ended."""
    trade_offs: list[StoredConfig] = field(default_factory=list)
    """Those that would add to the winner if rules repaired their losses, the best first."""
    screening_launches: dict[str, int] = field(default_factory=dict)
    """The paired launches that are done, by comparison."""
    more_pairs: dict[str, int] = field(default_factory=dict)
    """By comparison, the pairs of a second look."""
    unchecked: dict[str, str] = field(default_factory=dict)
    """By environment, why the last data check refused it."""
    was_refused: bool = False
    """An environment that looked better in the survey was not kept."""
    lacked_time: bool = False
    """Some knob was not tried, or some environment not confirmed, for lack of time."""
    untried: list[str] = field(default_factory=list)

    @property
    def needs_rules(self) -> bool:
        """Whether `env` was chosen for what it does together with rules, unlike a contender."""
        return bool(self.env) and self.env not in (self.contenders or ())

    def parts_of_env(self) -> list[Config]:
        """The contenders to fall back on if `env` does not hold, the best first."""
        return [env for env in self.contenders or () if env.items() < self.env.items()]


@dataclass(kw_only=True)
class SearchStage:
    status: StageStatus = StageStatus.PENDING
    available_s: float | None = None
    """The time that search and confirmation had between them at the start."""
    measuring_s: float | None = None
    """The part of that which launch overhead leaves."""
    scouting_passes: int = 0
    rounds: int = 0
    candidates: int = 0
    """How many pairs of cell and configuration were on offer at the end."""
    tried: int = 0
    choices: list[Choice] = field(default_factory=list)
    withheld_gain: bool = False
    """A candidate that may get no rule looked better than all that may."""


@dataclass(kw_only=True)
class ConfirmationStage:
    status: StageStatus = StageStatus.PENDING
    paired_launches: int = 0
    """Those done so far of the rules under the launch knobs, against the untouched default."""


@dataclass(kw_only=True)
class SideEffectStage:
    """The screening of the kept launch knobs in cells that were not asked for."""

    status: StageStatus = StageStatus.PENDING
    cells: list[Cell] = field(default_factory=list)
    reserved_s: float | None = None
    """The time that earlier stages leave for it. None until `cells` is chosen."""
    env: StoredConfig = DEFAULT
    after_launch: int = 0
    """The run's last launch before those of `env`. Earlier ones screened something else."""
    pairs: int = 0
    launches: int = 0
    attributed_after: int | None = None
    """The launch after which each knob of a costly `env` was timed alone."""
    attribution_launches: int = 0


class Proposal(NamedTuple):
    """A configuration for one size, at some of a gap's scales."""

    collective: str
    bytes: int
    config: StoredConfig
    ranks: tuple[int, ...]
    log_gain: float
    """Interpolated between the witnesses. It is never reported."""


@dataclass(kw_only=True)
class Gap:
    """Scales that were not searched, and the measured ones on each side, the nearest first."""

    scales: list[Scale]
    below: tuple[Scale, ...]
    above: tuple[Scale, ...]
    sizes: dict[str, list[int]]
    """By collective."""
    proposals: list[Proposal] = field(default_factory=list)

    @property
    def between(self) -> tuple[Scale, Scale]:
        return self.below[0], self.above[0]

    def cells(self, scale: Scale) -> list[Cell]:
        return [scale.cell(name, size) for name, sizes in self.sizes.items() for size in sizes]

    def next_spot(self, taken: Container[Scale] = ()) -> Scale:
        """The scale that is furthest from both sides, and from those that are taken."""
        known = [*self.between, *(scale for scale in self.scales if scale in taken)]
        return max(self.scales, key=lambda scale: min(map(scale.distance, known)))


@dataclass(kw_only=True)
class BridgeStage:
    status: StageStatus = StageStatus.PENDING
    gaps: list[Gap] | None = None
    """Those that have proposals. None until they are made."""


@dataclass(kw_only=True)
class TuneStages:
    launch_knobs: LaunchKnobStage = field(default_factory=LaunchKnobStage)
    search: SearchStage = field(default_factory=SearchStage)
    confirmation: ConfirmationStage = field(default_factory=ConfirmationStage)
    side_effects: SideEffectStage = field(default_factory=SideEffectStage)
    bridges: BridgeStage = field(default_factory=BridgeStage)

    @property
    def is_conclusive(self) -> bool:
        """Whether finding no gain would mean that there is none."""
        return (
            self.launch_knobs.status in (StageStatus.DECIDED, StageStatus.NOTHING_TO_TRY)
            and not self.launch_knobs.was_refused
            and not self.search.withheld_gain
            and self.search.status is self.confirmation.status is StageStatus.DECIDED
        )

    def reopened(self, keeps_knobs: bool) -> "TuneStages":
        """The state from which a larger budget goes on."""
        knobs = self.launch_knobs
        if knobs.status is StageStatus.OUT_OF_TIME and not keeps_knobs:
            knobs = LaunchKnobStage()
        stages = TuneStages(launch_knobs=knobs, search=SearchStage(choices=self.search.choices))
        if knobs is self.launch_knobs and self.side_effects.status is StageStatus.DECIDED:
            stages.side_effects = self.side_effects
        return stages


@dataclass(kw_only=True)
class BenchStage:
    rounds: int = 0
