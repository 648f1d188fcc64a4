"""The record of one configuration timed in one cell in one launch."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from autotune.core.cell import Cell
from autotune.core.config import DEFAULT, Config

Pair = tuple[Cell, Config]


class Phase(StrEnum):
    SURVEY = "survey"  # Trying launch knobs.
    SEARCH = "search"  # Trying per-call configurations.
    CONFIRM = "confirm"  # Exported rules against the default, inside fresh launches.
    PAIRED = "paired"  # Fresh launches with the launch knobs against fresh launches without.
    SIDE_EFFECTS = "side effects"  # Likewise, in cells that were not asked for.
    DATA_CHECK = "data check"  # Launch knobs, in calls that are larger than any tuned one.
    IMPORTED = "imported"  # Read from another benchmark's output.

    @property
    def is_thorough(self) -> bool:
        return self in (Phase.CONFIRM, Phase.PAIRED)


class CallVariant(StrEnum):
    """A way in which a job's calls may differ from those that the search times."""

    USUAL = ""
    OFF_GRID = "off grid"  # Usual calls, at a size that the search never saw.
    FRESH_HEAP = "fresh heap"  # With the page faults that glibc's defaults give a new process.
    IN_PLACE = "in place"
    OTHER_TYPE = "other type"  # As many bytes, in elements of another size.
    OTHER_REDUCTION = "other reduction"  # An average for a sum, or a sum for an average.
    IN_GRAPH = "in a graph"  # Captured in a CUDA graph, and replayed.


class Status(StrEnum):
    OK = "ok"
    UNAVAILABLE = "unavailable"  # The library refused it, or would have run something else.
    UNFINISHED = "unfinished"  # The launch's time ran out first.
    WRONG = "wrong"
    CRASHED = "crashed"
    HUNG = "hung"

    @property
    def is_fault(self) -> bool:
        return self in (Status.WRONG, Status.CRASHED, Status.HUNG)


@dataclass(kw_only=True, slots=True)
class Measurement:
    """Times are of the slowest rank. They compare only with others of the same launch."""

    cell: Cell
    config: Config
    variant: CallVariant = CallVariant.USUAL
    status: Status = Status.OK
    time_us: float | None = None
    """The median of `n_samples` samples, whose quartiles follow."""
    p25_us: float | None = None
    p75_us: float | None = None
    in_place_us: float | None = None
    """nccl-tests' second column: another timing of this size, which tells noise from a fault."""
    n_samples: int = 0
    cost_s: float = 0.0
    """What the measurement took from the budget, data check and warm-up included."""
    control: bool = False
    """A second default, whose difference from the first is pure noise."""
    ran: Config | None = None
    """What the library says it ran, where that says more than `config`."""
    estimates_us: Mapping[Config, float] | None = None
    """With a default: the library's own estimate for each choice that it had."""
    detail: str = ""
    raw: Mapping[str, Any] | None = None
    """Per-call samples. They are stored, but not read back into memory."""
    source: str = ""
    """For an imported time, the name of its entry in the record's `sources`."""
    launch: int = 0
    phase: Phase = Phase.SEARCH
    env: Config = DEFAULT
    """The launch knobs in force."""
    at_s: float = 0.0
    """The budget's clock when it finished."""

    @property
    def is_untouched(self) -> bool:
        """Whether it is of usual calls to the site's default, with no launch knob set."""
        return not (self.config or self.env or self.variant)
