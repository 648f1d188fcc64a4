"""Where a profile's bridges are checked, and what the verdicts leave of them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from autotune.core.cell import Scale
from autotune.core.config import Config
from autotune.core.grouping import grouped
from autotune.profile.bridges import bridged_rules, repacked
from autotune.profile.model import Bridge, Profile, Rule
from autotune.verification.judge import Judgement, Standing


def _gap(bridge: Bridge | None) -> object:
    """What bridges that rest on the same evidence have in common."""
    return bridge and (bridge.between or bridge.scales)


def _choice(rule: Rule) -> tuple[str, Config]:
    return rule.collective, rule.config


def spot_checks(profile: Profile, can_reach: Callable[[Scale], bool]) -> Iterator[Rule]:
    """Bridged rules that try each choice of each gap at one scale, mostly the same for all.

    A choice with no scale in reach is listed too, so that its verdict says why.
    """
    chosen: set[Scale] = set()
    for in_gap in grouped(bridged_rules(profile), lambda rule: _gap(rule.bridge)).values():
        choices = grouped(in_gap, _choice).values()
        # The choice with the fewest scales goes first, since the others are likely to share it.
        for by_scale in sorted((grouped(each, lambda r: r.scale) for each in choices), key=len):
            ordered = _best_first(by_scale, chosen)
            scale = next(filter(can_reach, ordered), ordered[0])
            chosen.add(scale)
            yield from by_scale[scale]


def _best_first(by_scale: Mapping[Scale, list[Rule]], chosen: set[Scale]) -> list[Scale]:
    """Prefer a scale that is launched anyway, then one never checked, then the middle."""
    scales = sorted(by_scale)
    middle = scales[len(scales) // 2]

    def cost(scale: Scale) -> tuple[bool, bool, int]:
        is_known = all(rule.bridge and scale in rule.bridge.checked_at for rule in by_scale[scale])
        return scale not in chosen, is_known, abs(scale.ranks - middle.ranks)

    return sorted(scales, key=cost)


def pruned_bridges(
    profile: Profile, verdicts: Mapping[Rule, Judgement], *, keeps_checks: bool
) -> tuple[Bridge, ...]:
    """Cut the sizes at which a choice loses or fails out of its whole gap.

    That may show at a bridged scale, or in a rule that the bridge rests on. `keeps_checks` is
    false where the system has changed since the earlier spot checks.
    """
    lost = [
        piece
        for rule, verdict in verdicts.items()
        if verdict.standing.is_bad
        for piece in rule.outside(verdict.parts)
    ]
    held = [r for r, v in verdicts.items() if r.bridge and v.standing is Standing.HOLDS]
    kept = []
    for bridge in profile.bridges:
        first, supports = next(bridge.rules()), _supports(bridge, profile)
        losses = [
            rule
            for rule in lost
            if _choice(rule) == _choice(first)
            and (_gap(rule.bridge) == _gap(bridge) if rule.bridge else rule.scale in supports)
        ]
        checks = {
            rule.scale
            for rule in held
            if _choice(rule) == _choice(first)
            and _gap(rule.bridge) == _gap(bridge)
            and rule.overlaps(first)
        }
        checks.update(bridge.checked_at if keeps_checks else ())
        for rule in replace(bridge, checked_at=tuple(sorted(checks))).rules():
            kept += rule.outside(_carried(loss, rule.ranks) for loss in losses)
    # A rule that was cut back must not uncover a bridge that lay under it.
    lost_at = grouped(lost, lambda rule: rule.series)
    return repacked(piece for rule in kept for piece in rule.outside(lost_at.get(rule.series, ())))


def _supports(bridge: Bridge, profile: Profile) -> set[Scale]:
    """Both ends of the gap, and on each side the nearest scale with the bridge's choice.

    That lies further out where an end is odd, say, and the choice suits only even counts.
    """
    if not bridge.between:
        return set()
    first, (below, above) = next(bridge.rules()), bridge.between
    alike = [r.scale for r in profile.rules if _choice(r) == _choice(first) and r.overlaps(first)]
    return {
        *bridge.between,
        max((scale for scale in alike if scale <= below), default=below),
        min((scale for scale in alike if scale >= above), default=above),
    }


def _carried(loss: Rule, ranks: int) -> Rule:
    """A loss at another rank count, whether it follows the whole buffer or a rank's share."""
    return replace(
        loss,
        min_bytes=min(loss.min_bytes, loss.min_bytes * ranks // loss.ranks),
        max_bytes=max(loss.max_bytes, -(-(loss.max_bytes + 1) * ranks // loss.ranks) - 1),
    )
