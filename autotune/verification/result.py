"""The outcome of measuring a profile again, and the profile that it leaves standing."""

import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ConfigDict, TypeAdapter

from autotune.core.config import Config
from autotune.core.errors import InputError
from autotune.core.system import System, differing_keys
from autotune.profile.bridges import bridges_of
from autotune.profile.model import Cost, Profile, Rule
from autotune.runs.folder import RunFolder
from autotune.verification.bridges import pruned_bridges
from autotune.verification.judge import Judgement, Standing

_RULES = TypeAdapter(tuple[Rule, ...], config=ConfigDict(arbitrary_types_allowed=True))


@dataclass(frozen=True, kw_only=True)
class Verification:
    profile: Profile
    rules: Mapping[Rule, Judgement]
    env: Judgement | None
    """None where the profile sets no variables."""
    system: System | None = None
    """None where nothing was launched."""
    cost: Cost | None = None
    notes: tuple[str, ...] = ()
    folder: Path | None = None
    """Where the measurements were kept, if they were."""

    def counts(self) -> Counter[Standing]:
        verdicts = [*self.rules.values(), *filter(None, [self.env])]
        return Counter(verdict.standing for verdict in verdicts)

    @property
    def checked_nothing(self) -> bool:
        return set(self.counts()) == {Standing.NOT_CHECKED}

    @property
    def passed(self) -> bool:
        """A profile that changes nothing passes, since it cannot lose."""
        return not self.checked_nothing and not any(s.is_bad for s in self.counts())

    def changes(self) -> dict[str, tuple[str, str]]:
        """What differs from the profile's fingerprint, as it was and as it is."""
        then, now = self.profile.fingerprint, self.system.fingerprint if self.system else {}
        return {
            key: (then[key], now[key])
            for key in differing_keys(then, now)
            if key in then and key in now
        }

    def pruned(self) -> Profile:
        """The profile less what loses or fails, and less evidence that may not hold today."""
        old, system = self.profile, self.system
        keeps_env = not (self.env and self.env.is_dropped)
        if system is None or self.cost is None:
            return old if keeps_env else replace(old, env={}, env_gain=None, side_effects=None)
        is_same = keeps_env and not self.changes() and set(system.labels) == set(old.labels)
        rules = tuple(
            kept
            for rule, verdict in self.rules.items()
            if not rule.bridge
            for kept in (
                verdict.parts if verdict.standing.is_bad else [_renewed(rule, verdict, is_same)]
            )
        )
        env_gain = old.env_gain if is_same else None
        if self.env and _is_settled(self.env):
            env_gain = self.env.gain if self.env.standing is Standing.HOLDS else None
        doubted = {r.collective for r, v in self.rules.items() if v.standing is not Standing.HOLDS}
        is_same_clock = ("replayed" in old.labels) == ("replayed" in system.labels)
        # Imported variables that could not be judged are still to be announced.
        is_open = old.has_imported_env and keeps_env and not env_gain
        return Profile(
            backend=old.backend,
            rules=rules,
            bridges=pruned_bridges(old, self.rules, keeps_checks=is_same),
            scale_range=old.scale_range,
            env=old.env if keeps_env else {},
            env_gain=env_gain,
            side_effects=old.side_effects if keeps_env else None,
            # These rest on the default's own choices at sizes that were not measured again.
            uniform={c: u for c, u in old.uniform.items() if is_same and c not in doubted},
            fingerprint=system.fingerprint,
            conditions=old.conditions,
            assumptions=old.assumptions,
            labels=(*system.labels, "imported") if is_open else system.labels,
            cost=Cost.total([old.cost, self.cost]) if old.cost and is_same_clock else self.cost,
        )

    def document(self) -> dict[str, Any]:
        return {
            "passed": self.passed,
            "labels": list(self.system.labels) if self.system else [],
            "fingerprint": dict(self.system.fingerprint) if self.system else {},
            "changed": {k: {"before": a, "after": b} for k, (a, b) in self.changes().items()},
            "env": self.env and {"variables": dict(self.profile.env), **_document(self.env)},
            "rules": [
                rule.document()
                | {"bridged": bool(rule.bridge), **_document(verdict), **_reach(verdict)}
                for rule, verdict in self.rules.items()
            ],
            "cost": self.cost and self.cost.document(),
            "notes": list(self.notes),
        }


def _is_settled(verdict: Judgement) -> bool:
    if verdict.standing is Standing.HOLDS:
        return verdict.is_whole
    return verdict.standing is not Standing.NOT_CHECKED


def _renewed(rule: Rule, verdict: Judgement, is_same: bool) -> Rule:
    if verdict.standing is Standing.HOLDS and verdict.is_whole:
        return verdict.renew(rule)
    if is_same and not _is_settled(verdict):
        return rule
    return rule.without_evidence()


def _document(verdict: Judgement) -> dict[str, Any]:
    return {
        "verdict": verdict.standing.name.lower(),
        "gain": verdict.gain and asdict(verdict.gain),
        "measured_bytes": list(verdict.measured_bytes),
        "detail": verdict.detail,
    }


def _reach(verdict: Judgement) -> dict[str, Any]:
    return {
        "checked_bytes": list(verdict.checked_bytes),
        "gains_only_in": verdict.gains_only_in,
        "losses": [
            {"bytes": call.cell.bytes, "variant": call.variant or "usual", "gain": asdict(gain)}
            for call, gain in verdict.losses.items()
        ],
        "cut_back_to": [[part.min_bytes, part.max_bytes] for part in verdict.parts],
    }


class StoredVerification(NamedTuple):
    profile: Profile
    """The rules that were checked, each with the gain that it showed there."""
    passed: bool
    counts: Counter[Standing]
    losses: tuple[str, ...] = ()
    """Each rule that loses, and where."""
    standings: tuple[Standing, ...] = ()
    """One for each of the profile's rules."""


def read_verification(folder: RunFolder, empty: Profile) -> StoredVerification | None:
    """Read back what `Verification.document` wrote, if the run got that far."""
    path = folder.verification_path
    if not path.exists():
        return None
    try:
        document = json.loads(path.read_bytes())
        env, entries = document["env"], document["rules"]
        read = _RULES.validate_python([e | {"config": Config(e["config"])} for e in entries])
        rules = tuple(
            replace(rule, bridge=bridges_of([rule])[0]) if entry.get("bridged") else rule
            for rule, entry in zip(read, entries, strict=True)
        )
        verdicts = (entry["verdict"] for entry in (*entries, env) if entry)
        return StoredVerification(
            replace(empty, rules=rules, bridges=(), env=dict(env["variables"]) if env else {}),
            bool(document["passed"]),
            Counter(Standing[verdict.upper()] for verdict in verdicts),
            tuple(
                f"{rule}: {entry['detail'] or rule.gain}"
                for rule, entry in zip(rules, entries, strict=True)
                if entry["verdict"] == "loses"
            ),
            tuple(Standing[entry["verdict"].upper()] for entry in entries),
        )
    except (ValueError, LookupError, TypeError, AttributeError):
        raise InputError(f"{path} is damaged. Restore it from a copy.") from None


def counts_in_words(counts: Counter[Standing]) -> str:
    return "; ".join(f"{standing}: {n}" for standing, n in counts.most_common()).capitalize()
