"""Pack rules for single scales into bridges, and expand bridges into such rules."""

from collections.abc import Iterable

from autotune.core.cell import Scale
from autotune.core.grouping import grouped
from autotune.profile.model import Bridge, Profile, Rule
from autotune.profile.scale_range import ranges_of

MOST_BRIDGED_RULES = 250_000
"""Summed over the scales of a profile's bridges. Each is a line of a deployed file."""


def bridges_of(
    rules: Iterable[Rule],
    between: tuple[Scale, Scale] | None = None,
    checked_at: Iterable[Scale] = (),
) -> tuple[Bridge, ...]:
    """Pack rules that differ only in scale. Bounds that move with it make a staircase."""
    checked = tuple(checked_at)
    alike = grouped(rules, lambda r: (r.collective, r.config, r.min_bytes, r.max_bytes))
    bridges = [
        Bridge(
            collective=collective,
            config=config,
            min_bytes=min_bytes,
            max_bytes=max_bytes,
            scales=scales,
            between=between,
            checked_at=checked,
        )
        for (collective, config, min_bytes, max_bytes), group in alike.items()
        for scales in ranges_of(rule.scale for rule in group)
    ]
    return tuple(sorted(bridges, key=lambda b: (b.collective, b.scales.first, b.min_bytes)))


def bridged_rules(profile: Profile) -> list[Rule]:
    """The bridges as rules for single scales, less the sizes that the profile's own rules take."""
    own = grouped(profile.rules, lambda rule: rule.series)
    rules = [rule for bridge in profile.bridges for rule in bridge.rules()]
    return [piece for rule in rules for piece in rule.outside(own.get(rule.series, ()))]


def all_rules(profile: Profile) -> list[Rule]:
    """The profile's own rules, and then the bridged ones. No two overlap."""
    return [*profile.rules, *bridged_rules(profile)]
