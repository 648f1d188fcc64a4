"""Rules as a dynamic rules file for Open MPI's `tuned` component."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from autotune.core.errors import InputError
from autotune.core.grouping import grouped
from autotune.core.programs import ask
from autotune.core.startup_cache import remembered
from autotune.core.system import version_tuple
from autotune.libraries.openmpi import parameters
from autotune.libraries.openmpi.algorithms import (
    TUNED,
    choice_for,
    needs_commutative,
    needs_matching_counts,
    needs_matching_types,
)
from autotune.libraries.openmpi.components import as_shipped
from autotune.libraries.openmpi.parameters import MCA, NOT_FORCED, RULES_PATH, TRUE, USE_RULES
from autotune.libraries.openmpi.table import RulesTable, SiteRules
from autotune.profile.hazards import Hazard, Use, mixed_types
from autotune.profile.launch.command import find_open_mpi_launcher
from autotune.profile.model import Profile, Rule, in_order
from autotune.profile.precedence import Dormant, Environment, FileSetting, Guards
from autotune.profile.target import LOADER_PATH, Target, check_knobs, checked_algorithm, hazard_for

RULES_FILE = "ompi-rules.conf"
PASSED_ON = "PMIX_MCA_pmdl_ompi_include_envars"
# Keys of the fingerprint.
COMPONENTS, SITE_RULES, GPU_BUFFERS = "coll", "site_rules", "gpu_buffers"
_RDMA_DEVICES, _HCOLL_MODULE = "/sys/class/infiniband", "lib*/openmpi/mca_coll_hcoll.so"
_FORCEABLE = (
    *(tuned.name for tuned in TUNED.values()),
    *("allgatherv", "alltoallv", "barrier", "exscan", "scan"),
)
_INT_MAX = 2**31 - 1
_TUNED_PRIORITY = 30
_PML = f"{MCA}pml"
# By part of a variable's name, what stands there in a variable that decides the same.
_RIVAL_NAMES = {
    "_btl_sm_": "_btl_vader_",
    "_btl_vader_": "_btl_sm_",
    "_RAILS": "_LANES",
    "_ucc_enable": "_ucc_priority",
    "_ucc_priority": "_ucc_enable",
    "_hcoll_enable": "_hcoll_priority",
    "_hcoll_priority": "_hcoll_enable",
}


def _turns_on(use: Use, *components: str) -> bool:
    """Whether launch knobs put one of some components in front of `tuned`."""
    priorities = (str(use.config.get(f"{MCA}coll_{name}_priority", "")) for name in components)
    return any(text.isdecimal() and float(text) >= _TUNED_PRIORITY for text in priorities)


def rules_file(rules: Sequence[Rule], site_rules: SiteRules | None = None) -> str:
    """The sizes that Open MPI looks up are whole buffers for every collective, as ours are."""
    table = site_rules.table() if site_rules else RulesTable()
    for (collective, _, ranks), own in grouped(in_order(rules), lambda r: r.series).items():
        entries = {(r.min_bytes, r.max_bytes): choice_for(collective, r.config) for r in own}
        table.set_ranges(TUNED[collective].file_id, ranks, entries)
    return table.text({tuned.file_id: collective for collective, tuned in TUNED.items()})


class OpenMpiTarget(Target):
    known_hazards = (
        Hazard(
            needs_commutative,
            "give wrong results with a non-commutative MPI_Op",
            "assume_commutative",
        ),
        Hazard(
            needs_matching_counts,
            "can hang or give wrong data unless every rank passes the true send count, which "
            "mpi4py's Scatter and calls in place do not",
            "assume_matching_counts",
        ),
        mixed_types(needs_matching_types),
    )
    knob_hazards = (
        # It ignores where a datatype's data begins, in 4.1 and 5.0.
        Hazard(
            lambda use: _turns_on(use, "sm"),
            "give wrong data if a program's own MPI_Op reduces a type that starts with a gap",
            "assume_builtin_ops",
        ),
        # han cuts a message by each rank's own count. The others leave a rank with a derived
        # datatype to `tuned`, while the rest go on.
        mixed_types(lambda use: _turns_on(use, "han", "hcoll", "ucc", "xhc")),
    )
    parameter_files = parameters.FILES
    dormant = Dormant(
        USE_RULES, tuple(f"{MCA}coll_tuned_{name}_algorithm" for name in _FORCEABLE), NOT_FORCED
    )
    _site_rules: SiteRules | None = None
    _kept_dormant: Sequence[str] = ()

    def check(self, rule: Rule) -> None:
        if rule.collective not in TUNED:
            cause = f"Open MPI has no algorithms for {rule.collective}."
            raise InputError(cause, "Remove the rule.")
        check_knobs(rule, ["algorithm"], {"segment_bytes": _INT_MAX, "fanout": 32})
        algorithm = checked_algorithm(rule, TUNED[rule.collective].algorithms)
        if algorithm == "two_proc" and rule.ranks != 2:
            raise InputError("two_proc aborts a job of more than 2 ranks.", "Choose another.")

    def checks_scale(self, rule: Rule) -> bool:
        return rule.config["algorithm"] == "two_proc"

    def configured(self, site: Environment) -> dict[str, FileSetting]:
        found = self._in_files(site)
        dormant = parameters.dormant({**{n: found[n].value for n in found}, **site})
        return {
            name: setting
            for name, setting in found.items()
            if name not in dormant or parameters.beats_environment(setting, self.command, site)
        }

    def _in_files(self, site: Environment) -> dict[str, FileSetting]:
        found = parameters.in_files(self.command, site)
        return {name: setting for name, setting in found.items() if name not in site}

    def building_on(self, fingerprint: Mapping[str, str], site: Environment | None) -> Target:
        """Build on the site's rules file only if the profile was tuned against that content."""
        target, (digest, _, path) = copy.copy(self), fingerprint.get(SITE_RULES, "").partition(" ")
        if site is None:
            target._site_rules = SiteRules.read(path) if digest else None
            if target._site_rules and target._site_rules.digest != digest:
                cause = f"the site's rules file {path} has changed since the profile was tuned."
                raise InputError(cause, "Tune again.")
            return target
        found = self._in_files(site)
        target._kept_dormant = sorted(found.keys() - self.configured(site).keys() - {RULES_PATH})
        named = found.get(RULES_PATH)
        if digest and not (named and parameters.beats_environment(named, self.command, site)):
            own = _site_rules(self.in_force(site))
            target._site_rules = own if own and own.digest == digest else None
        return target

    def files(self, rules: Sequence[Rule]) -> dict[str, bytes]:
        return {RULES_FILE: rules_file(rules, self._site_rules).encode()}

    def settings(self, folder: Path, site: Environment) -> dict[str, str]:
        # Turning dynamic rules on would wake an algorithm that a file forces to no effect.
        unforced = dict.fromkeys(self._kept_dormant, "0")
        return {USE_RULES: "1", RULES_PATH: str(folder / RULES_FILE), **unforced}

    def settings_guards(self, settings: Environment) -> Guards:
        if not settings:
            return {}
        merged = (self._site_rules.path,) if self._site_rules else ()
        return {USE_RULES: ("", *TRUE), RULES_PATH: ("", settings[RULES_PATH], *merged)}

    def collective_guards(self, collective: str) -> Guards:
        # On 4.1 a rules file would beat the user's forced algorithm.
        return {f"{MCA}coll_tuned_{TUNED[collective].name}_algorithm": NOT_FORCED}

    def knob_guards(self, name: str, env: Environment) -> Guards:
        rivals = (
            name.replace(ours, other) for ours, other in _RIVAL_NAMES.items() if ours in name
        )
        guards = {rival: ("", env[rival]) if rival in env else ("",) for rival in rivals}
        if name.startswith(f"{_PML}_") and _PML in env:  # They go with the profile's own PML.
            guards[_PML] = ("", env[_PML])
        return {**super().knob_guards(name, env), **guards}

    def safety_warnings(self, profile: Profile, rules: Sequence[Rule]) -> list[str]:
        on_gpus = _gpu_warnings(profile, "rules") if rules else []
        return super().safety_warnings(profile, rules) + on_gpus

    def knob_warnings(self, profile: Profile, env: Environment) -> list[str]:
        on_gpus = _gpu_warnings(profile, "launch knobs") if env else []
        return super().knob_warnings(profile, env) + on_gpus

    def job_warnings(
        self, profile: Profile, rules: Sequence[Rule], site: Environment
    ) -> list[str]:
        library = profile.fingerprint.get("library", "")
        components = as_shipped(library, self._has_hcoll(profile, site)).under(site)
        served = components.served(dict.fromkeys((rule.collective, rule.scale) for rule in rules))
        warnings = []
        for name in sorted(served.keys() - {"tuned"}):
            why = f"cannot act: Open MPI's {name} component takes those calls before tuned does."
            warnings += hazard_for(served[name], f"{why} Turn {name} off, or tune with it on.")
        return warnings + [
            f"{name}={site[name]} takes effect only because the profile sets {USE_RULES}. "
            "Unset it unless you want that."
            for name in parameters.dormant(site)
            if name != RULES_PATH and name not in profile.env
        ]

    def _has_hcoll(self, profile: Profile, site: Environment) -> bool:
        """Whether hcoll is on unasked: it must be built in, and find a device of NVIDIA's."""
        if not any(Path(_RDMA_DEVICES).glob("mlx*")):
            return False
        launcher = find_open_mpi_launcher(self.command, site)
        modules = Path(launcher).resolve().parents[1].glob(_HCOLL_MODULE) if launcher else ()
        return "hcoll" in profile.fingerprint.get(COMPONENTS, "") or any(modules)

    def passed_on(self, knobs: Environment) -> dict[str, str]:
        # Open MPI 5 reads this list. Each of 4.1's aborts some jobs that use -x or another.
        names = [name for name in knobs if not name.startswith("OMPI_")]
        return {PASSED_ON: ",".join(["OMPI_*", "OPAL_*", *names])} if names else {}

    def passing_warnings(self, profile: Profile, knobs: Environment) -> list[str]:
        options = " ".join(f"-x {name}" for name in knobs if not name.startswith("OMPI_"))
        if not options or version_tuple(profile.fingerprint.get("library", "")) >= (5,):
            return []
        return [
            "before Open MPI 5, mpiexec passes only OMPI_ variables through ssh. Outside Slurm, "
            f"use `autotune run`, or give mpiexec: {options}"
        ]

    def installed(self, command: Sequence[str], site: Environment) -> dict[str, str]:
        launcher = find_open_mpi_launcher(command, site)
        said = _version_text(launcher) if launcher else ""
        words = said.partition("\n")[0].split()
        own = _site_rules(self.for_command(command).in_force(site))
        library = {"library": f"openmpi-{words[-1]}"} if words else {}
        return library | {SITE_RULES: str(own or "none")}


def _version_text(launcher: str) -> str:
    """The version is compiled into the launcher or its libraries, so those decide the answer."""
    file = os.stat(launcher)
    identity = os.path.realpath(launcher), file.st_ctime_ns, os.environ.get(LOADER_PATH)
    return remembered(
        "mpiexec", repr(identity), lambda: ask([launcher, "--version"], limit_s=2).stdout
    )


def _gpu_warnings(profile: Profile, part: str) -> list[str]:
    warning = (
        f"the {part} were timed on host buffers, and Open MPI applies them to GPU buffers too. "
        "If the job passes those, time it with `autotune compare`."
    )
    return [warning] if GPU_BUFFERS in profile.fingerprint else []


def _site_rules(settings: Environment) -> SiteRules | None:
    """The rules file that Open MPI follows under these settings. It ignores one that it lacks."""
    with suppress(InputError):
        if settings.get(RULES_PATH) and not parameters.dormant(settings):
            return SiteRules.read(settings[RULES_PATH])
    return None


TARGET = OpenMpiTarget()
