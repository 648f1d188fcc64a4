"""What `--json` says of a rule and a profile, whichever command prints them."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from autotune.profile.model import Profile, Rule, in_order


def rule_document(rule: Rule) -> dict[str, Any]:
    """With the keys that `verify --json` has for the same things."""
    return rule.document() | {
        "only_sums": rule.only_sums,
        "bridged": bool(rule.bridge),
        "gain": rule.gain and asdict(rule.gain),
        "predicted": rule.predicted and asdict(rule.predicted),
        "measured_bytes": rule.measured_bytes,
        "checked_bytes": rule.checked_bytes,
        "gains_only_in": rule.gains_only_in,
    }


def context_document(profile: Profile) -> dict[str, Any]:
    """What holds for every call under a profile."""
    losses = profile.side_effects.worst_first() if profile.side_effects else []
    return {
        "profile": profile.path and str(profile.path),
        "backend": profile.backend,
        "labels": profile.labels,
        "env": dict(profile.env),
        "env_gain": profile.env_gain and asdict(profile.env_gain),
        "side_effects": profile.side_effects
        and asdict(profile.side_effects)
        | {"slower": [asdict(cell) | {"gain": asdict(gain)} for cell, gain in losses]},
    }


def profile_document(profile: Profile, rules: Iterable[Rule]) -> dict[str, Any]:
    return context_document(profile) | {
        "fingerprint": dict(profile.fingerprint),
        "conditions": dict(profile.conditions),
        "cost": profile.cost and profile.cost.document(),
        "rules": list(map(rule_document, in_order(rules))),
    }
