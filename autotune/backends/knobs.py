"""Which knobs a run may search, and why it skips each of the others."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from autotune.core.config import Config
from autotune.core.space import LaunchKnob, Space
from autotune.core.spec import Spec
from autotune.launchers.base import Launcher
from autotune.launchers.mpiexec import Mpiexec
from autotune.profile.launch.command import settings_in
from autotune.profile.target import target_for


@dataclass(frozen=True)
class Feature:
    """Something that a search space's `when` may name."""

    is_present: bool
    absence: str
    """The reason that is given for skipping such a knob, such as `UCX is not in use`."""

    def __bool__(self) -> bool:
        return self.is_present


@dataclass(frozen=True)
class KnobSelection:
    """Launch knobs with the values that are left to try, and what was taken out."""

    knobs: list[LaunchKnob]
    skipped: Mapping[str, list[str]] = field(default_factory=dict)
    """By reason, the names of knobs. Where the reason is for some values only, `NAME=1,2`."""

    def without(self, why_not: Callable[[LaunchKnob, str], str | None]) -> "KnobSelection":
        """Take out each value of each knob for which there is a reason."""
        knobs, skipped = [], {reason: [*names] for reason, names in self.skipped.items()}
        for knob in self.knobs:
            reasons = {value: why_not(knob, value) for value in knob.values}
            for reason in dict.fromkeys(filter(None, reasons.values())):
                lost = [value for value in reasons if reasons[value] == reason]
                name = knob.name if len(lost) == len(reasons) else f"{knob.name}={','.join(lost)}"
                skipped.setdefault(reason, []).append(name)
            if left := [value for value in reasons if not reasons[value]]:
                unlocks = knob.unlocks_rules and left[-1] == knob.values[-1]
                knobs.append(knob.model_copy(update={"values": left, "unlocks_rules": unlocks}))
        return KnobSelection(knobs, skipped)


def launcher_words(launcher: Launcher) -> list[str]:
    """The start of a command that would find the same library, with the same options."""
    mpiexec = launcher.mpiexec() if isinstance(launcher, Mpiexec) else None
    return [mpiexec or "mpiexec", *launcher.cluster.launcher_args]


def settings_of(library: str, launcher: Launcher) -> dict[str, str]:
    """The site's variables, with those in a library's files and the launcher's options."""
    command = launcher_words(launcher)
    site = {**launcher.site, **settings_in(command)}
    return target_for(library).for_command(command).in_force(site)


class SearchableKnobs:
    """What the spec and the site leave open, which is known before any launch."""

    def __init__(self, space: Space, spec: Spec, launcher: Launcher) -> None:
        self._space, self._launcher = space, launcher
        self._named = {name.lower() for name in spec.knobs}
        one_choice = {"algorithm", *(n for n, knob in space.knobs.items() if knob.with_algorithm)}
        if self._named & one_choice:
            self._named |= one_choice
        self._locked = {name.lower() for name in launcher.cluster.locked}

    def allow(self, config: Config) -> bool:
        return not any(self.why_closed([knob]) for knob in config)

    def why_closed(self, names: Iterable[str]) -> str | None:
        """Why a knob may not be searched. One that sets several variables goes by any of them."""
        folded = {name.lower() for name in names}
        if folded & self._locked:
            return "Locked in the cluster file"
        return "Not in --knobs" if self._named and not folded & self._named else None

    @cached_property
    def settings(self) -> dict[str, str]:
        return settings_of(self._space.library, self._launcher)

    def why_not_together(
        self, env: Config, fingerprint: Mapping[str, str], in_ranks: Mapping[str, str]
    ) -> str | None:
        """Why an environment breaks a constraint, given the variables that the ranks have.

        It must also pass as `run` will judge it, which cannot see those.
        """
        target, ours = target_for(self._space.library), {n: str(v) for n, v in env.items()}
        defaults, seen = target.defaults(fingerprint), {**self.settings, **in_ranks}
        reasons = [
            constraint.breach(ours, site, defaults)
            for site in (seen, self.settings)
            for constraint in target.constraints
        ]
        for own in self._space.constraints:
            # The defaults are worst cases, which would rule out values that do no harm.
            limit = {name: value for name, value in defaults.items() if name == own.at_most}
            reasons.append(own.parsed().breach(ours, seen, limit))
        return next(filter(None, reasons), None)

    def selection(self) -> KnobSelection:
        return KnobSelection(self._space.launch).without(self._why_not)

    def launch_knobs(self) -> list[LaunchKnob]:
        return self.selection().knobs

    def _why_not(self, knob: LaunchKnob, value: str) -> str | None:
        target, names = target_for(self._space.library), knob.setting(value)
        # To name a knob in --knobs does not ask for the others that set it too.
        others = {other.name for other in self._space.launch} - {knob.name}
        if closed := self.why_closed(names) or self.why_closed(names.keys() - others):
            return closed
        # Any value of the site's own counts, and so does one that `run` would give way to.
        rivals = (target.displaced_by(n, env, self.settings) for env in ({}, names) for n in names)
        own = next(filter(None, rivals), None)
        return own and ("Set by the site" if own == knob.name else f"The site sets {own}")
