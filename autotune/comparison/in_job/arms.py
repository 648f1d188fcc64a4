"""The sets of rules among which a job switches, in the order of the rules file."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import TypeVar

from autotune.core.cell import plain
from autotune.core.config import Config
from autotune.profile.model import Bridge, Profile, Rule

_Choice = TypeVar("_Choice", Rule, Bridge)


@dataclass(frozen=True, kw_only=True)
class RuleSet:
    name: str
    collectives: frozenset[str]
    """Those whose rules it keeps. A sum's and an average's go together."""
    change: Callable[[Config], Config] = lambda config: config

    def of(self, choices: Iterable[_Choice]) -> list[_Choice]:
        return [
            replace(choice, config=self.change(choice.config))
            for choice in choices
            if plain(choice.collective) in self.collectives
        ]

    def as_profile(self, whole: Profile) -> Profile:
        """Just what ran, so without launch knobs, and without the evidence for anything else."""
        is_as_tuned = not whole.env
        confirmed = set(whole.rules) if is_as_tuned else set()
        checked = set(whole.bridges) if is_as_tuned else set()
        rules = [r if r in confirmed else r.without_evidence() for r in self.of(whole.rules)]
        bridges = [
            b if b in checked else replace(b, checked_at=()) for b in self.of(whole.bridges)
        ]
        uniform = {
            collective: config
            for collective, config in whole.uniform.items()
            if is_as_tuned
            and plain(collective) in self.collectives
            and self.change(config) == config
        }
        return replace(
            whole,
            rules=tuple(rules),
            bridges=tuple(bridges),
            uniform=uniform,
            env={},
            env_gain=None,
            side_effects=None,
            path=None,
        )


def rule_sets(profile: Profile, with_fewer_channels: Callable[[Config], Config]) -> list[RuleSet]:
    """The default, the profile and its variants. The ranks leave out those that change little."""
    ruled = frozenset(
        [plain(rule.collective) for rule in profile.rules]
        + [plain(bridge.collective) for bridge in profile.bridges]
    )
    return [
        RuleSet(name="default", collectives=frozenset()),
        RuleSet(name="profile", collectives=ruled),
        *(RuleSet(name=f"without {one}", collectives=ruled - {one}) for one in sorted(ruled)),
        RuleSet(name="fewer channels", collectives=ruled, change=with_fewer_channels),
    ]
