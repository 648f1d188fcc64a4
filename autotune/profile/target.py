"""The interface through which a profile is deployed to a library, and its look-up."""

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from weakref import WeakValueDictionary

from autotune.core.config import Config
from autotune.core.constraint import Constraint, breaches, harmless_values
from autotune.core.errors import InputError, not_known
from autotune.core.library import LIBRARIES, part_of
from autotune.profile.hazards import Hazard, Use, why_withheld
from autotune.profile.model import Profile, Rule
from autotune.profile.parameter_files import ParameterFile
from autotune.profile.precedence import (
    ConfigFiles,
    Dormant,
    Environment,
    Family,
    FileSetting,
    Guards,
    Plugin,
    first_conflict,
)

LOADER_PATH = "LD_LIBRARY_PATH"
# Each step of `run` asks for the target, and a profile's rules never change.
_CHECKED: WeakValueDictionary[int, Profile] = WeakValueDictionary()


class Target(ABC):
    """Which rules a library can run, and how it is given them.

    A library's `rules` module holds one, as `TARGET`. Only `check`, `files` and `settings` are
    required.
    """

    sees_nodes = False
    """Whether the library can tell two layouts of the same number of ranks apart."""
    audit_variable: str | None = None
    """Names a folder for each rank's record, which the library's `audit` module reads."""
    families: Sequence[Family] = ()
    constraints: Sequence[Constraint] = ()
    """Those that protect the data. Every search space has them, and every profile obeys them."""
    known_hazards: Sequence[Hazard] = ()
    knob_hazards: Sequence[Hazard] = ()
    """Those of launch knobs. The `config` of their `Use` is an environment."""
    config_files: ConfigFiles | None = None
    parameter_files: Sequence[ParameterFile] = ()
    """For exports, which read them as the job starts. `configured` must cover them for `run`."""
    dormant: Dormant | None = None
    """For exports. `settings` and `job_warnings` must cover it for `run`."""
    plugin: Plugin | None = None
    command: Sequence[str] = ()
    """The job's command, which decides the copy of the library that is loaded."""

    @abstractmethod
    def check(self, rule: Rule) -> None:
        """Raise `InputError` if the library cannot run this rule, whatever its sizes."""

    @abstractmethod
    def files(self, rules: Sequence[Rule]) -> dict[str, bytes]:
        """The files that carry the rules, by name."""

    @abstractmethod
    def settings(self, folder: Path, site: Environment) -> dict[str, str]:
        """The variables that make the library read `files` from a folder."""

    def checks_scale(self, rule: Rule) -> bool:
        """Whether `check` could pass this rule and refuse the same one at another scale."""
        return True

    def for_command(self, command: Sequence[str]) -> Target:
        target = copy.copy(self)
        target.command = command
        return target

    def building_on(self, fingerprint: Mapping[str, str], site: Environment | None) -> Target:
        """The target whose `files` keep a site's own rules. An export has no `site`."""
        return self

    def configured(self, site: Environment) -> dict[str, FileSetting]:
        """The variables that the library takes from files, because the environment lacks them."""
        in_files = self.config_files.read(site) if self.config_files else {}
        return {name: found for name, found in in_files.items() if name not in site}

    def in_force(self, site: Environment) -> dict[str, str]:
        """The environment, plus what the library takes from files."""
        return {name: found.value for name, found in self.configured(site).items()} | dict(site)

    def knob_guards(self, name: str, env: Environment) -> Guards:
        """The guards on a launch knob of `env`: its own name, its family and its constraints."""
        family = self.family_of(name)
        names = (name, *(family.names if family else ()))
        ours = {other: (env[other],) if other in env else () for other in names}
        guards = {other: own if other == name else ("", *own) for other, own in ours.items()}
        if not self._is_constrained(name):
            return guards
        # All constrained knobs give way together, since one may be safe only beside another.
        tied = harmless_values(self.constraints, env, self.defaults({}))
        return guards | {other: values for other, values in tied.items() if other not in guards}

    def locating(self) -> dict[str, str]:
        """Variables that name the installed library, if `files` cannot be made without it."""
        return {}

    def passed_on(self, knobs: Environment) -> dict[str, str]:
        """Variables by which a shell's `knobs` reach other hosts, where no command is wrapped."""
        return {}

    def passing_warnings(self, profile: Profile, knobs: Environment) -> list[str]:
        """Say which of `knobs` stay on the first host in spite of `passed_on`."""
        return []

    def family_of(self, name: str) -> Family | None:
        return next((family for family in self.families if name in family.names), None)

    def _is_constrained(self, name: str) -> bool:
        return any(name in constraint.names for constraint in self.constraints)

    def defaults(self, fingerprint: Mapping[str, str]) -> Environment:
        """For `constraints`, the least safe value that an unset variable may have on a system."""
        return {}

    def corrupting_variables(
        self, profile: Profile, env: Environment, site: Environment | None = None
    ) -> dict[str, str]:
        """The names in a part of a profile's `env` that break a constraint, and why.

        Without `site` the job is elsewhere, and only the profile's fingerprint tells of it.
        """
        if not any(map(self._is_constrained, env)):
            return {}
        here = {} if site is None else self.installed(self.command, site)
        found: dict[str, str] = {}
        for system in ({**here, **profile.fingerprint}, {**profile.fingerprint, **here}):
            found |= breaches(self.constraints, env, site or {}, self.defaults(system))
        return found

    def collective_guards(self, collective: str) -> Guards:
        """The guards on a collective's rules: the user's ways to force an algorithm."""
        return {}

    def settings_guards(self, settings: Environment) -> Guards:
        """The guards on all rules: the variables of `settings`, unless it builds on them."""
        if self.plugin:
            return {}
        return {name: ("", value) for name, value in settings.items() if name != LOADER_PATH}

    def displaced_by(self, name: str, env: Environment, site: Environment) -> str | None:
        """The user's variable that a launch knob of `env` gives way to, if any."""
        return first_conflict(self.knob_guards(name, env), site)

    def overruled_by(self, rule: Rule, site: Environment) -> str | None:
        """The user's variable that a rule gives way to, if any."""
        return first_conflict(self.collective_guards(rule.collective), site)

    def unsafe_variables(self, profile: Profile) -> dict[str, str]:
        """The names in a hand-written `env` that may fail a call or corrupt data, and why."""
        return {}

    def hazards(self, rules: Sequence[Rule]) -> list[str]:
        """Warnings for whoever deploys these rules."""
        return []

    def why_unsafe(self, use: Use, assumptions: Collection[str]) -> str | None:
        """How a rule could break a correct program that meets the assumptions."""
        return why_withheld("rules", self.known_hazards, use, assumptions)

    def why_unsafe_knobs(self, env: Config, assumptions: Collection[str]) -> str | None:
        """The same for launch knobs."""
        return why_withheld("settings", self.knob_hazards, Use("", 0, env), assumptions)

    def safety_warnings(self, profile: Profile, rules: Sequence[Rule]) -> list[str]:
        """Warn of those of a profile's `rules` that could break a correct program."""
        library = profile.fingerprint.get("library", "")
        uses = (Use(rule.collective, rule.ranks, rule.config, library) for rule in rules)
        distinct = set(uses) if self.known_hazards else ()
        warnings = []
        for hazard in self.known_hazards:
            risky = {use.collective for use in distinct if hazard.applies(use)}
            warnings += hazard_for(risky, hazard.warning("rules", profile.assumptions))
        return warnings

    def knob_warnings(self, profile: Profile, env: Environment) -> list[str]:
        """The same for a part of its `env`."""
        return [
            f"settings such as {name}={value} {hazard.warning('settings', profile.assumptions)}"
            for name, value in env.items()
            for hazard in self.knob_hazards
            if hazard.applies(Use("", 0, Config({name: value})))
        ]

    def job_warnings(
        self, profile: Profile, rules: Sequence[Rule], site: Environment
    ) -> list[str]:
        """Why rules may not act as they were measured, under a job's settings."""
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


def hazard_for(collectives: Collection[str], text: str) -> list[str]:
    return [f"the rules for {', '.join(sorted(collectives))} {text}"] if collectives else []


def check_name(kind: str, name: object, known: Collection[str]) -> None:
    if name not in known:
        error = InputError(not_known(kind, name, known))
        error.cause = f'{kind} "{name}" is not known.'
        raise error


def checked_algorithm(rule: Rule, known: Collection[str]) -> str:
    """The rule's algorithm, for a library whose rules must name one."""
    if "algorithm" not in rule.config:
        raise InputError('"config" lacks "algorithm".', f"Use one of: {', '.join(known)}.")
    check_name(f"{rule.collective} algorithm", rule.config["algorithm"], known)
    return str(rule.config["algorithm"])


def check_knobs(rule: Rule, names: Sequence[str], numbers: Mapping[str, int]) -> None:
    """Allow only these knobs, the `numbers` between zero and their limits."""
    for knob, value in rule.config.items():
        check_name("knob", knob, (*names, *numbers))
        if knob in numbers and not (isinstance(value, int) and 0 <= value <= numbers[knob]):
            raise InputError(f'"{knob}" must be a whole number from 0 to {numbers[knob]}.')


def target_for(library: str) -> Target:
    target: Target = part_of(library, "rules").TARGET
    return target


def optional_part(library: str, part: str) -> ModuleType | None:
    return part_of(library, part) if find_spec(f"{LIBRARIES[library]}.{part}") else None


def target_of(profile: Profile) -> Target:
    """The profile's target. Raises `InputError` unless the library can run every rule."""
    where = profile.path or "the profile"
    if profile.backend not in LIBRARIES:
        library = profile.fingerprint.get("library", "another library")
        raise InputError(
            f"{where} is for {library}, which autotune cannot configure. "
            "Read its rules with: autotune show"
        )
    target = target_for(profile.backend)
    if _CHECKED.get(id(profile)) is profile:
        return target
    seen = set()
    for number, rule in enumerate(profile.rules, start=1):
        if (choice := (rule.series, rule.config, rule.only_sums)) in seen:
            continue
        seen.add(choice)
        try:
            target.check(rule)
        except InputError as error:
            raise InputError(f"{where}, rule {number}: {error}") from None
    for number, bridge in enumerate(profile.bridges, start=1):
        for rule in bridge.rules():
            try:
                target.check(rule)
            except InputError as error:
                raise InputError(f"{where}, bridge {number}, at {rule.scale}: {error}") from None
            if not target.checks_scale(rule):
                break
    _CHECKED[id(profile)] = profile
    return target
