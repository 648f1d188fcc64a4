"""Find what a job started here would load, which settings it would get, and what is missing."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from autotune.backends.checks import Check, LibraryReport, SiteSetting, srun_checks
from autotune.backends.knobs import launcher_words
from autotune.core.library import LIBRARIES, traits_of
from autotune.core.secrets import is_relevant, redacted
from autotune.launchers.base import Launcher
from autotune.launchers.cluster import Cluster
from autotune.launchers.registry import launcher_for
from autotune.profile.target import optional_part, target_for


@dataclass(frozen=True, kw_only=True)
class Examination:
    python: str
    checks: dict[str, list[Check]]
    """By backend, those for GPUs first."""
    settings: list[SiteSetting]
    """Each variable once, from the place that wins, with secrets hidden."""

    def usable(self) -> list[str]:
        return [name for name, found in self.checks.items() if not any(c.blocks for c in found)]

    def document(self) -> dict[str, Any]:
        return {
            "python": self.python,
            "usable": self.usable(),
            "checks": [
                {"backend": name} | check._asdict()
                for name, checks in self.checks.items()
                for check in checks
            ],
            "settings": [setting._asdict() for setting in self.settings],
        }


def examine(cluster: Cluster) -> Examination:
    """Look at this machine, in the cluster file's environment. No rank is started."""
    launcher = launcher_for(cluster)
    names = sorted(LIBRARIES, key=lambda name: not traits_of(name).on_gpus)
    with ThreadPoolExecutor() as pool:
        reports = dict(zip(names, pool.map(_report, names, [launcher] * len(names)), strict=True))
    found = [SiteSetting(name, value, "environment") for name, value in launcher.site.items()]
    for library, report in reports.items():
        in_files = (
            target_for(library).for_command(launcher_words(launcher)).configured(launcher.site)
        )
        found += [SiteSetting(name, value, str(path)) for name, (value, path) in in_files.items()]
        found += report.settings
    winning = {s.name: s for s in reversed(found) if is_relevant(s.name)}
    return Examination(
        python=launcher.python,
        checks={name: report.checks for name, report in reports.items() if report.checks},
        settings=sorted(s._replace(value=redacted(s.name, s.value)) for s in winning.values()),
    )


def _report(library: str, launcher: Launcher) -> LibraryReport:
    doctor = optional_part(library, "doctor")
    unchecked = LibraryReport([Check("library", "not checked"), *srun_checks(launcher)])
    return doctor.examine(launcher) if doctor else unchecked
