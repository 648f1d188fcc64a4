"""Choices that can stand for a whole collective, where no plugin may choose by size."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from autotune.core.cell import Cell
from autotune.core.config import Config
from autotune.core.measurement import Measurement
from autotune.profile.model import Rule


def uniform_choices(
    measurements: Iterable[Measurement], rules: Sequence[Rule]
) -> dict[str, Config]:
    """A rule's choice qualifies if each measured cell has that rule or runs it by default."""
    own_choices: dict[str, dict[Cell, Config | None]] = defaultdict(dict)
    for m in measurements:
        if m.time_us and not m.config:
            own_choices[m.cell.collective][m.cell] = m.ran
    uniform = {}
    for collective, config in dict.fromkeys((rule.collective, rule.config) for rule in rules):
        # A channel count cannot be set for one collective without the plugin.
        if set(config) != {"algorithm", "protocol"}:
            continue
        alike = [rule for rule in rules if rule.config == config]
        cells = own_choices[collective].items()
        if all(own == config or any(rule.covers(cell) for rule in alike) for cell, own in cells):
            uniform[collective] = config
    return uniform
