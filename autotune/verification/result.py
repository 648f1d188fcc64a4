"""The outcome of measuring a profile again, and the profile that it leaves standing."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from autotune.core.system import System
from autotune.profile.model import Cost, Profile, Rule
from autotune.verification.judge import Standing, Verdict


@dataclass(frozen=True, kw_only=True)
class Verification:
    profile: Profile
    rules: Mapping[Rule, Verdict]
    env: Verdict | None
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
        return {key: (then[key], now[key]) for key in now if then.get(key, now[key]) != now[key]}

    def pruned(self) -> Profile:
        """Without what loses or fails, and with no evidence that today's system has not earned."""
        old, system = self.profile, self.system
        assert system is not None and self.cost is not None
        keeps_env = not (self.env and self.env.standing.is_bad)
        is_same = keeps_env and not self.changes() and set(system.labels) == set(old.labels)
        rules = tuple(
            _renewed(rule, verdict, is_same)
            for rule, verdict in self.rules.items()
            if not verdict.standing.is_bad
        )
        env_gain = old.env_gain if is_same else None
        if self.env and _is_settled(self.env):
            env_gain = self.env.gain if self.env.standing is Standing.HOLDS else None
        doubted = {r.collective for r, v in self.rules.items() if v.standing is not Standing.HOLDS}
        before = old.cost
        if before is None or ("replayed" in old.labels) != ("replayed" in system.labels):
            before = Cost(measured_s=0, launches=0, measurements=0)
        return Profile(
            backend=old.backend,
            rules=rules,
            env=old.env if keeps_env else {},
            env_gain=env_gain,
            # These rest on the default's own choices at sizes that were not measured again.
            uniform={c: u for c, u in old.uniform.items() if is_same and c not in doubted},
            fingerprint=system.fingerprint,
            conditions=old.conditions,
            labels=system.labels,
            cost=Cost(
                measured_s=round(before.measured_s + self.cost.measured_s, 3),
                launches=before.launches + self.cost.launches,
                measurements=before.measurements + self.cost.measurements,
            ),
        )

    def document(self) -> dict[str, Any]:
        keys = ("collective", "nodes", "ranks", "min_bytes", "max_bytes")
        return {
            "passed": self.passed,
            "labels": list(self.system.labels) if self.system else [],
            "fingerprint": dict(self.system.fingerprint) if self.system else {},
            "changed": {k: {"before": a, "after": b} for k, (a, b) in self.changes().items()},
            "env": self.env and {"variables": dict(self.profile.env), **_document(self.env)},
            "rules": [
                {key: getattr(rule, key) for key in keys}
                | {"config": dict(rule.config), **_document(verdict)}
                for rule, verdict in self.rules.items()
            ],
            "cost": self.cost and asdict(self.cost),
            "notes": list(self.notes),
        }


def _is_settled(verdict: Verdict) -> bool:
    if verdict.standing is Standing.HOLDS:
        return verdict.is_whole
    return verdict.standing is not Standing.NOT_CHECKED


def _renewed(rule: Rule, verdict: Verdict, is_same: bool) -> Rule:
    if verdict.standing is Standing.HOLDS and verdict.is_whole:
        return replace(
            rule, gain=verdict.gain, measured_bytes=verdict.measured_bytes, predicted=None
        )
    if is_same and not _is_settled(verdict):
        return rule
    return replace(rule, gain=None, measured_bytes=())


def _document(verdict: Verdict) -> dict[str, Any]:
    return {
        "verdict": verdict.standing.name.lower(),
        "gain": verdict.gain and asdict(verdict.gain),
        "measured_bytes": list(verdict.measured_bytes),
        "detail": verdict.detail,
    }
