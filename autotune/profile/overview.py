"""A profile for a range of scales, in few words."""

from collections.abc import Collection, Sequence

from autotune.core.cell import Scale
from autotune.core.errors import plural
from autotune.core.grouping import grouped
from autotune.core.units import format_size_range
from autotune.profile.bridges import bridged_scales
from autotune.profile.model import Bridge, Profile, Rule, in_order
from autotune.profile.scale_range import count_spans, varying_count

_MOST_CHARS = 14


def contents_in_words(profile: Profile, *, with_scales: bool = False) -> str:
    words = plural(len(profile.rules), "rule")
    if with_scales or profile.bridges:
        words += f" at {plural(len({rule.scale for rule in profile.rules}), 'scale')}"
    if profile.bridges:
        words += f", and bridges for {plural(len(bridged_scales(profile)), 'scale')}"
    return words


def bridge_evidence(bridge: Bridge) -> str:
    sides = " between {} and {}".format(*bridge.between) if bridge.between else " by hand"
    checks = "; ".join(map(str, bridge.checked_at))
    return f"Bridged{sides}, so it has no measured gain of its own. " + (
        f"Spot checks bore it out at {checks}." if checks else "It was not spot-checked."
    )


def overview(rules: Sequence[Rule]) -> tuple[list[str], list[list[str]]]:
    """A table's header, and a row for each choice with the scales at which it has rules."""
    unit = varying_count(rule.scale for rule in rules)
    rows = []
    by_size = sorted(in_order(rules), key=lambda rule: (rule.collective, rule.min_bytes))
    for (collective, config), each in grouped(by_size, lambda r: (r.collective, r.config)).items():
        sizes = format_size_range(each[0].min_bytes, max(rule.max_bytes for rule in each))
        measured = _counts({rule.scale for rule in each if rule.gain}, unit)
        others = {rule.scale for rule in each if not (rule.gain or rule.bridge)}
        if others:
            measured = "; ".join(filter(None, [measured, f"unconfirmed {_counts(others, unit)}"]))
        bridged = _counts({rule.scale for rule in each if rule.bridge}, unit)
        rows.append([collective, config.label(), sizes, _speedups(each), measured, bridged])
    header = ["collective", "configuration", "sizes within", "speedup"]
    return [*header, f"measured {unit}", f"bridged {unit}"], rows


def _speedups(rules: Sequence[Rule]) -> str:
    speedups = sorted(rule.gain.speedup for rule in rules if rule.gain)
    ends = dict.fromkeys(f"{speedup:.2f}" for speedup in speedups[:1] + speedups[-1:])
    return f"{'-'.join(ends)}x" if ends else ""


def _counts(scales: Collection[Scale], unit: str) -> str:
    counts = {getattr(scale, unit) for scale in scales}
    if len(listed := ", ".join(count_spans(counts))) <= _MOST_CHARS:
        return listed
    return f"{len(counts)} of {min(counts)}-{max(counts)}"
