"""A profile: launch-wide settings, and rules that choose a configuration by cell."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, field, replace
from itertools import starmap
from pathlib import Path
from typing import Any

from autotune.core.cell import AVERAGED, Cell, Scale, parse_collective
from autotune.core.compat import dataclass
from autotune.core.config import Config
from autotune.core.errors import InputError, plural
from autotune.core.gain import Gain
from autotune.core.system import CAVEATS
from autotune.core.units import MAX_BYTES, format_size_range, parse_size
from autotune.profile.scale_range import ScaleRange
from autotune.profile.side_effects import SideEffects

RULE_KEYS = ("collective", "nodes", "ranks", "min_bytes", "max_bytes", "config")
RULE_COLUMNS = ("collective", "nodes", "ranks", "sizes", "configuration")
WARM_HEAP = "a warm heap"
HEAPS = (WARM_HEAP, "a fresh heap")
ASSUMPTIONS = (
    "assume_commutative",
    "assume_matching_counts",
    "assume_matching_types",
    "assume_builtin_ops",
)


class _Omitted(int):
    """A default that can be told from the same number given."""


_ONE_OR_AS_TUNED = _Omitted(1)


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
    only_sums: bool = False
    """It leaves averages alone, which the library can tell from sums at this scale."""
    gain: Gain | None = None
    """From confirmation launches. A rule written by hand has none."""
    measured_bytes: tuple[int, ...] = ()
    """The sizes that `gain` pools."""
    checked_bytes: tuple[int, ...] = ()
    """Further sizes, at which it was shown not to lose."""
    gains_only_in: str | None = None
    """One of `HEAPS`, if it gains in that state and only draws level in the other."""
    predicted: PredictedGain | None = None
    """Marks a rule that the cost model chose, for sizes that were never measured."""
    bridge: Bridge | None = None
    """Marks a bridged rule, which stands for this bridge at one of its scales."""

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

    def without_evidence(self) -> Rule:
        return replace(self, gain=None, measured_bytes=(), checked_bytes=(), gains_only_in=None)

    def covers(self, cell: Cell) -> bool:
        return cell.series == self.series and self.min_bytes <= cell.bytes <= self.max_bytes

    def overlaps(self, other: Rule) -> bool:
        """Whether they share a size, whatever their collectives and scales."""
        return other.min_bytes <= self.max_bytes and self.min_bytes <= other.max_bytes

    def outside(self, others: Iterable[Rule]) -> list[Rule]:
        """The pieces of this rule at sizes that none of the others takes."""
        pieces = [self]
        for other in filter(self.overlaps, others):
            sides = ((0, other.min_bytes - 1), (other.max_bytes + 1, MAX_BYTES))
            pieces = [
                replace(piece, min_bytes=low, max_bytes=high)
                for piece in pieces
                for start, end in sides
                if (low := max(start, piece.min_bytes)) <= (high := min(end, piece.max_bytes))
            ]
        return pieces

    def document(self) -> dict[str, Any]:
        """The rule as JSON data, without its evidence."""
        document = {key: getattr(self, key) for key in RULE_KEYS} | {"config": dict(self.config)}
        return document | ({"only_sums": True} if self.only_sums else {})

    def row(self) -> tuple[str, ...]:
        """The rule as a table's `RULE_COLUMNS`."""
        sizes = format_size_range(self.min_bytes, self.max_bytes)
        return self.collective, str(self.nodes), str(self.ranks), sizes, self.label()

    def label(self) -> str:
        sums = ", for sums only" if self.only_sums else ""
        return self.config.label() + sums + (" (bridged)" if self.bridge else "")

    def __str__(self) -> str:
        sizes = format_size_range(self.min_bytes, self.max_bytes)
        return f"{self.collective} of {sizes}, {self.scale}"


@dataclass(frozen=True, kw_only=True)
class Bridge:
    """Use `config` between inclusive size bounds, at scales that lie between measured ones."""

    collective: str
    config: Config
    min_bytes: int
    max_bytes: int
    scales: ScaleRange
    only_sums: bool = False
    between: tuple[Scale, Scale] | None = None
    """The measured scales on both sides. A bridge written by hand has none."""
    checked_at: tuple[Scale, ...] = ()
    """The scales of the spot checks that bore it out."""

    def rule_at(self, nodes: int, ranks: int) -> Rule:
        # `run` makes some 10,000, and a frozen dataclass's own __init__ takes three times as long.
        rule = object.__new__(Rule)
        vars(rule).update(
            collective=self.collective,
            nodes=nodes,
            ranks=ranks,
            min_bytes=self.min_bytes,
            max_bytes=self.max_bytes,
            config=self.config,
            only_sums=self.only_sums,
            bridge=self,
        )
        return rule

    def rules(self) -> Iterator[Rule]:
        return starmap(self.rule_at, self.scales.counts())

    def covers(self, cell: Cell) -> bool:
        return (
            cell.collective == self.collective
            and self.min_bytes <= cell.bytes <= self.max_bytes
            and cell.scale in self.scales
        )

    def __str__(self) -> str:
        sizes = format_size_range(self.min_bytes, self.max_bytes)
        return f"{self.collective} of {sizes}, {self.scales}"


@dataclass(frozen=True, kw_only=True)
class Cost:
    """What tuning took. In a replay `measured_s` is simulated."""

    measured_s: float
    launches: int
    measurements: int
    node_hours: float | None = None
    """The allocation's nodes times the wall time."""

    @classmethod
    def total(cls, costs: Sequence[Cost]) -> Cost:
        """The sum. It has node-hours only if every part has."""
        hours = [cost.node_hours for cost in costs if cost.node_hours is not None]
        return cls(
            measured_s=round(sum(cost.measured_s for cost in costs), 3),
            launches=sum(cost.launches for cost in costs),
            measurements=sum(cost.measurements for cost in costs),
            node_hours=round(sum(hours), 6) if len(hours) == len(costs) else None,
        )

    def document(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value is not None}


@dataclass(frozen=True, kw_only=True)
class Profile:
    backend: str
    rules: tuple[Rule, ...] = ()
    bridges: tuple[Bridge, ...] = ()
    """They give way to `rules` where both cover a cell."""
    scale_range: tuple[Scale, Scale] | None = None
    """The first and last scale of the range that it was tuned for, if it was tuned for one."""
    env: Mapping[str, str] = field(default_factory=dict)
    env_gain: Gain | None = None
    """Against the untouched default, over the cells where `env` and the rules were to gain."""
    side_effects: SideEffects | None = None
    """What `env` costs in cells that were not asked for."""
    uniform: Mapping[str, Config] = field(default_factory=dict)
    """By collective, a choice that is no worse than the default at any measured size or scale.

    Sites that allow no plugin can deploy these, and nothing finer.
    """
    fingerprint: Mapping[str, str] = field(default_factory=dict)
    conditions: Mapping[str, Any] = field(default_factory=dict)
    """How the calls were timed: `dtype`, `under_load` and `concurrent_groups`."""
    assumptions: tuple[str, ...] = ()
    """Those of `ASSUMPTIONS` that the user made about their programs when tuning."""
    labels: tuple[str, ...] = ()
    cost: Cost | None = None
    path: Path | None = field(default=None, compare=False)
    """The file that it was read from or written to."""

    @property
    def has_rules(self) -> bool:
        return bool(self.rules or self.bridges)

    @property
    def has_imported_env(self) -> bool:
        """Whether `env` rests only on other benchmarks' logs."""
        return bool("imported" in self.labels and self.env and not self.env_gain)

    def lookup(
        self, collective: str, size: int | str, *, ranks: int, nodes: int = _ONE_OR_AS_TUNED
    ) -> Rule | None:
        """The rule for a call, or None where the library's default is kept.

        `size` is the whole buffer, in bytes or as text such as `64KiB`. Without `nodes` the call
        is on one node, unless the profile has those ranks only on more, as in `explain`.
        """
        collective = parse_collective(collective)
        if nodes is _ONE_OR_AS_TUNED:
            layouts = self.node_counts(collective, ranks)
            nodes = 1 if 1 in layouts else only_layout(layouts or [1], ranks, "nodes=")
        cell = Cell(
            collective=collective,
            nodes=nodes,
            ranks=ranks,
            bytes=parse_size(size) if isinstance(size, str) else size,
        )
        return self.rule_for(cell)

    def node_counts(self, collective: str, ranks: int) -> list[int]:
        """Those on which there are rules for a collective of so many ranks."""
        names = (collective, AVERAGED.get(collective))
        counts = {(rule.nodes, rule.ranks) for rule in self.rules if rule.collective in names}
        for scales in {bridge.scales for bridge in self.bridges if bridge.collective in names}:
            counts.update(scales.counts())
        return sorted(nodes for nodes, its_ranks in counts if its_ranks == ranks)

    def rule_for(self, cell: Cell) -> Rule | None:
        """The rule that covers a cell: one of `rules`, or else a bridged one.

        An average with no rule of its own gets that of the sum, unless it is for sums only.
        """
        if (rule := self._own_rule_for(cell)) or cell.collective not in AVERAGED:
            return rule
        shared = self._own_rule_for(replace(cell, collective=AVERAGED[cell.collective]))
        return None if shared and shared.only_sums else shared

    def _own_rule_for(self, cell: Cell) -> Rule | None:
        own = [rule for rule in self.rules if rule.series == cell.series]
        if rule := next((rule for rule in own if rule.covers(cell)), None):
            return rule
        bridged = (b.rule_at(cell.nodes, cell.ranks) for b in self.bridges if b.covers(cell))
        return next((p for rule in bridged for p in rule.outside(own) if p.covers(cell)), None)


def only_layout(node_counts: Sequence[int], ranks: int, option: str) -> int:
    if node_counts[1:]:
        counts = " and ".join(map(str, node_counts))
        raise InputError(
            f"there are rules for {ranks} ranks on {counts} nodes. Choose with {option}."
        )
    return node_counts[0]


def in_order(rules: Iterable[Rule]) -> list[Rule]:
    """Rules by collective, scale and size."""
    return sorted(rules, key=lambda rule: (rule.series, rule.min_bytes))


def origin_warnings(profile: Profile) -> list[str]:
    """Warn of a profile whose gains autotune has not measured live."""
    if "replayed" in profile.labels:
        return [f"this profile was not tuned on a real system. {CAVEATS['replayed']}"]
    parts = ["rules"] if any(rule.gain is None for rule in profile.rules) else []
    if profile.has_imported_env:
        parts.append(f"unconfirmed variables ({', '.join(profile.env)})")
    if "imported" not in profile.labels or not parts:
        return []
    return [
        f"this profile's {' and '.join(parts)} were imported from other benchmarks' logs, and "
        f"never verified. {_how_to_verify(profile)}"
    ]


def evidence_warnings(profile: Profile, rules: Sequence[Rule]) -> list[str]:
    """Warn of those of a profile's `rules` that have no evidence, unless its origin says so."""
    warnings = prediction_warnings(rules)
    unconfirmed = [rule for rule in rules if not (rule.gain or rule.predicted or rule.bridge)]
    if unconfirmed and not origin_warnings(profile):
        warnings.append(
            f"unconfirmed, with no measured gain: {_summary(unconfirmed)}. "
            f"{_how_to_verify(profile)}"
        )
    return warnings


def side_effect_warnings(profile: Profile) -> list[str]:
    """Warn of launch knobs that slow other calls than those tuned, or may do so."""
    if not (profile.env and profile.side_effects and profile.side_effects.needs_warning):
        return []
    settings = " ".join(f"{name}={value}" for name, value in profile.env.items())
    return [
        f"the profile sets {settings} for the whole job. {profile.side_effects} "
        "If the job makes such calls, time it with `autotune compare`."
    ]


def prediction_warnings(rules: Iterable[Rule]) -> list[str]:
    if not (predicted := [rule for rule in rules if rule.predicted]):
        return []
    return [
        f"predicted, never measured: {_summary(predicted)}. Neither speed nor results were "
        "checked there. Tune at that size and scale to be sure."
    ]


def _summary(rules: Sequence[Rule]) -> str:
    more = f" and {plural(len(rules) - 1, 'more rule')}" if rules[1:] else ""
    return f"the rule for {rules[0]}{more}"


def _how_to_verify(profile: Profile) -> str:
    return f"Deploy the result of: autotune verify {profile.path or 'PROFILE'} --prune NEW.json"
