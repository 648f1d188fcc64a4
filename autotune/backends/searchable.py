"""Which knobs may be searched: those that the spec asks for and the site has left open."""

from autotune.core.config import Config
from autotune.core.space import LaunchKnob, Space
from autotune.core.spec import Spec
from autotune.launchers.base import Launcher
from autotune.profile.launch.command import settings_in
from autotune.profile.target import target_for


class SearchableKnobs:
    def __init__(self, space: Space, spec: Spec, launcher: Launcher) -> None:
        self._space, self._launcher = space, launcher
        self._named = {name.lower() for name in spec.knobs}
        one_choice = {"algorithm", *(n for n, knob in space.knobs.items() if knob.with_algorithm)}
        if self._named & one_choice:
            self._named |= one_choice
        self._locked = {name.lower() for name in launcher.cluster.locked}

    def allow(self, config: Config) -> bool:
        return all(map(self._is_open, config))

    def launch_knobs(self) -> list[LaunchKnob]:
        pinned = self.pinned()
        return [k for k in self._space.launch if self._is_open(k.name) and k.name not in pinned]

    def pinned(self) -> dict[str, str]:
        """The launch knobs that the site sets itself, each with the variable that does it."""
        target = target_for(self._space.library)
        in_options = settings_in(["mpiexec", *self._launcher.cluster.launcher_args])
        settings = target.in_force(self._launcher.site) | in_options
        return {
            knob.name: own
            for knob in self._space.launch
            if (own := target.displaced_by(knob.name, {}, settings))
        }

    def _is_open(self, knob: str) -> bool:
        name = knob.lower()
        return name not in self._locked and (not self._named or name in self._named)
