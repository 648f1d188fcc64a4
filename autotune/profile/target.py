"""What it takes to make one library obey a profile."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from autotune.core.errors import InputError, not_known
from autotune.profile.model import Rule

Environment = Mapping[str, str]


class Setting(NamedTuple):
    """A variable's value in one of the library's configuration files."""

    value: str
    path: Path


class Target(ABC):
    """One library's side of deployment: which rules it can run, and how it is told of them."""

    sees_nodes = False
    """Whether the library can tell two layouts of the same number of ranks apart."""

    @abstractmethod
    def check(self, rule: Rule) -> None:
        """Raise `InputError` if the library cannot run this rule."""

    @abstractmethod
    def files(self, rules: Sequence[Rule]) -> dict[str, bytes]:
        """The files that carry the rules, by name."""

    @abstractmethod
    def settings(self, folder: Path, site: Environment) -> dict[str, str]:
        """The variables that make the library read `files` from a folder."""

    def for_command(self, command: Sequence[str]) -> "Target":
        """This target, for the copy of the library that a command would load."""
        return self

    def configured(self, site: Environment) -> dict[str, Setting]:
        """The variables that the library takes from files where the environment lacks them."""
        return {}

    def in_force(self, site: Environment) -> dict[str, str]:
        """The environment, over what the library takes from files."""
        return {name: found.value for name, found in self.configured(site).items()} | dict(site)

    def pinned_by(self, collective: str, site: Environment) -> str | None:
        """The user's own variable that already decides this collective, if any."""
        return None

    def overruled_by(self, rule: Rule, site: Environment) -> str | None:
        """The user's own variable that this rule has to give way to, if any."""
        return self.pinned_by(rule.collective, site)

    def family_of(self, name: str) -> tuple[str, ...]:
        """The variables that decide the same thing as this one, and do not mix safely."""
        return ()

    def displaced_by(self, name: str, env: Environment, site: Environment) -> str | None:
        """The user's own variable that one of a profile's `env` has to give way to, if any."""
        rivals = (other for other in self.family_of(name) if site.get(other))
        return next((n for n in (name, *rivals) if n in site and site[n] != env.get(n)), None)

    def extends(self, name: str) -> bool:
        """Whether `settings` builds on the site's value of a variable, and so may replace it."""
        return False

    def hazards(self, rules: Sequence[Rule]) -> list[str]:
        """What someone deploying these rules must know."""
        return []

    def folder_hazards(self, folder: Path, nodes: int | None) -> list[str]:
        """Why some ranks may not be able to use `files` from this folder."""
        return []

    def obstacles(self, command: Sequence[str], site: Environment) -> list[str]:
        """Why the library that is installed here would follow no rules at all."""
        return []

    def installed(self, command: Sequence[str], site: Environment) -> dict[str, str]:
        """The parts of the fingerprint that can be learned here, quickly, without a launch."""
        return {}


def check_knobs(rule: Rule, names: Sequence[str], numbers: Mapping[str, int]) -> None:
    """Allow only these knobs, the `numbers` between zero and their limits."""
    for knob, value in rule.config.items():
        if knob not in (*names, *numbers):
            raise InputError(not_known("knob", knob, (*names, *numbers)))
        if knob in numbers and not (isinstance(value, int) and 0 <= value <= numbers[knob]):
            raise InputError(f'"{knob}" must be a whole number from 0 to {numbers[knob]}.')
