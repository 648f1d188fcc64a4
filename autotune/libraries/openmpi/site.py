"""Open MPI as the site's ranks run it, whatever file, variable or option set it up."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from autotune.backends.knobs import launcher_words
from autotune.backends.probe import Facts
from autotune.core.cell import Cell
from autotune.core.config import Config
from autotune.core.errors import InputError
from autotune.launchers.base import Launcher
from autotune.libraries.openmpi import parameters
from autotune.libraries.openmpi.algorithms import TUNED
from autotune.libraries.openmpi.components import Components
from autotune.libraries.openmpi.parameters import MCA, NOT_FORCED, RULES_PATH, USE_RULES
from autotune.libraries.openmpi.rules import COMPONENTS, GPU_BUFFERS, SITE_RULES
from autotune.libraries.openmpi.table import SiteRules
from autotune.profile.launch.command import settings_in

if TYPE_CHECKING:  # Importing it starts MPI.
    from autotune.libraries.openmpi.worker import OpenMpiFacts


class Site:
    def __init__(self, facts: Facts, launcher: Launcher) -> None:
        self.facts, self.launcher = facts, launcher
        self.own: OpenMpiFacts = facts.own
        in_use = self.own["in_use"]
        off = {f"{name}_priority": "-1" for name in self.own["built"] if name.startswith("coll_")}
        self.components = Components(off | in_use, facts.library)
        self.pml = next((n for n in ("ucx", "cm", "ob1") if self.uses("pml", n)), "unknown")
        self._settings = {MCA + name: value for name, value in in_use.items()}
        self.uses_rules = parameters.is_true(self._settings.get(USE_RULES, ""))
        self.rules_path = self._settings.get(RULES_PATH, "")
        self.dormant = parameters.dormant(self._settings)
        self.rules: SiteRules | None = None
        """The site's own file, if ours can build on it."""
        self._obstacle = self._take_rules_file()

    def uses(self, framework: str, component: str) -> bool:
        own = "free_list_num" if component == "cm" else "priority"  # cm has no priority.
        return f"{framework}_{component}_{own}" in self.own["in_use"]

    def sets(self, variable: str) -> bool:
        return variable.startswith(MCA) and variable.removeprefix(MCA) in self.own["set_by_site"]

    def forces(self, collective: str) -> bool:
        variable = f"{MCA}coll_tuned_{TUNED[collective].name}_algorithm"
        return self.uses_rules and self._settings.get(variable, "") not in NOT_FORCED

    def why_no_rules(self, cell: Cell, env: Config) -> str:
        """Why a rule could not act in a cell under some launch knobs. Empty if it could."""
        components = self.components.under(env)
        server = components.server(cell.collective, cell.scale)
        if server == "tuned":
            return self._obstacle
        return f"Open MPI's {server} component serves the collective, and only tuned follows rules"

    def fingerprint(self) -> dict[str, str]:
        found = {
            "pml": self.pml,
            "ucx": self.own["ucx"] if self.pml == "ucx" else None,
            "cpu": self.facts.machine["cpu"],
            COMPONENTS: str(self.components),
            SITE_RULES: self.rules and str(self.rules),
            GPU_BUFFERS: self.own["gpu_buffers"],
        }
        return {key: value for key, value in found.items() if value}

    def notes(self) -> Iterator[str]:
        if self.rules:
            yield (
                f"The default is the site's own rules file, {self.rules.path}. "
                "It stays wherever the profile has no rule."
            )
        for name in self.dormant:
            if name in self.launcher.site:
                yield (
                    f"{name} has no effect without {USE_RULES}, so tuning ignored it. Unset it, "
                    "or `autotune run` gives way to it."
                )
        if kind := self.own["gpu_buffers"]:
            yield f"Only host buffers were timed. A profile acts on {kind.upper()} buffers too."

    def _take_rules_file(self) -> str:
        """Read the site's rules file. Give the reason why ours could not be used, if any."""
        if self.sets(USE_RULES) and not self.uses_rules:
            return f"the site turns {USE_RULES} off"
        command, site = launcher_words(self.launcher), self.launcher.site
        in_file = parameters.in_files(command, site).get(RULES_PATH)
        is_fixed = in_file and parameters.beats_environment(in_file, command, site)
        if is_fixed or RULES_PATH in settings_in(command):
            place = in_file.path if in_file and is_fixed else "launcher_args"
            return f"{place} names a rules file, which beats a profile's. Name it in a variable"
        if self.uses_rules and self.rules_path:
            try:
                rules = SiteRules.read(self.rules_path)
                rules.table()
            except InputError as error:
                return str(error)
            self.rules = rules
        return ""
