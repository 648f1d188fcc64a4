"""A profile: launch-wide settings, and rules that choose a configuration by cell."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from autotune.core.cell import Cell, Scale, parse_collective
from autotune.core.config import Config
from autotune.core.errors import plural
from autotune.core.measurement import Gain
from autotune.core.units import format_size_range, parse_size


@dataclass(frozen=True, kw_only=True)
class PredictedGain:
    """What the cost model expects, with its 95% interval. Unlike a `Gain`, it is no evidence."""

    speedup: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"predicted {self.speedup:.2f}x ({self.low:.2f} to {self.high:.2f})"


@dataclass(frozen=True, kw_only=True)
class Rule:
    """Use `config` for one collective at one scale, between inclusive size bounds."""

    collective: str
    nodes: int
    ranks: int
    min_bytes: int
    max_bytes: int
    config: Config
    gain: Gain | None = None
    """From confirmation launches. A rule written by hand has none."""
    measured_bytes: tuple[int, ...] = ()
    """The sizes that `gain` pools."""
    predicted: PredictedGain | None = None
    """Marks a rule that the cost model chose, for sizes that were never measured."""

    @property
    def scale(self) -> Scale:
        return Scale(nodes=self.nodes, ranks=self.ranks)

    @property
    def series(self) -> tuple[str, int, int]:
        return self.collective, self.nodes, self.ranks

    def measured_cells(self) -> list[Cell]:
        return [
            Cell(collective=self.collective, nodes=self.nodes, ranks=self.ranks, bytes=size)
            for size in self.measured_bytes
        ]

    def covers(self, cell: Cell) -> bool:
        return cell.series == self.series and self.min_bytes <= cell.bytes <= self.max_bytes

    def __str__(self) -> str:
        sizes = format_size_range(self.min_bytes, self.max_bytes)
        return f"{self.collective} of {sizes}, {self.scale}"


@dataclass(frozen=True, kw_only=True)
class Cost:
    """What tuning took. In a replay `measured_s` is simulated."""

    measured_s: float
    launches: int
    measurements: int


@dataclass(frozen=True, kw_only=True)
class Profile:
    backend: str
    rules: tuple[Rule, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    env_gain: Gain | None = None
    """Against the untouched default, over the cells where `env` and the rules were to gain."""
    uniform: Mapping[str, Config] = field(default_factory=dict)
    """By collective, a choice that is no worse than the default at any measured size or scale.

    Sites that allow no plugin can deploy these, and nothing finer.
    """
    fingerprint: Mapping[str, str] = field(default_factory=dict)
    conditions: Mapping[str, Any] = field(default_factory=dict)
    """How the calls were timed: `dtype`, `under_load` and `concurrent_groups`."""
    labels: tuple[str, ...] = ()
    cost: Cost | None = None
    path: Path | None = field(default=None, compare=False)
    """The file that it was read from or written to."""

    def lookup(
        self, collective: str, size: int | str, *, ranks: int, nodes: int = 1
    ) -> Rule | None:
        """The rule for a call, or None where the library's default is kept.

        `size` is the whole buffer, in bytes or as text such as `64KiB`.
        """
        cell = Cell(
            collective=parse_collective(collective),
            nodes=nodes,
            ranks=ranks,
            bytes=parse_size(size) if isinstance(size, str) else size,
        )
        return next((rule for rule in self.rules if rule.covers(cell)), None)


def in_order(rules: Iterable[Rule]) -> list[Rule]:
    """Rules by collective, scale and size."""
    return sorted(rules, key=lambda rule: (rule.series, rule.min_bytes))


def prediction_warnings(rules: Iterable[Rule]) -> list[str]:
    """What someone must be told who deploys these rules, if any is only predicted."""
    predicted = [rule for rule in rules if rule.predicted]
    if not predicted:
        return []
    more = f" and {plural(len(predicted) - 1, 'more rule')}" if predicted[1:] else ""
    return [
        f"predicted, never measured: the rule for {predicted[0]}{more}. Neither speed nor "
        "results were checked there. Tune at that size and scale to be sure."
    ]
