"""What the formats that deploy a whole profile have to carry."""

from dataclasses import dataclass

from autotune.core.errors import plural
from autotune.libraries.mpich import rules as mpich
from autotune.libraries.nccl import rules as nccl
from autotune.libraries.nccl.variables import launch_knobs, tuned_version
from autotune.libraries.openmpi import rules as openmpi
from autotune.profile.deployment import rules_for
from autotune.profile.exporters.base import Request
from autotune.profile.model import Rule
from autotune.profile.targets import target_of


@dataclass(frozen=True, kw_only=True)
class Payload:
    env: dict[str, str]
    """The launch knobs."""
    rules: list[Rule]
    files: dict[str, bytes]
    """The rules, and the plugin if they need one."""
    plugin_by_name: bool
    """NCCL 2.27.0 to 2.27.4 take no path for a plugin, so the loader has to find it."""
    warnings: list[str]

    def forcing_variables(self) -> list[str]:
        """The user's ways to force an algorithm that Open MPI 4.1 lets these rules override."""
        names = sorted({openmpi.TUNED[rule.collective].name for rule in self.rules})
        return [f"OMPI_MCA_coll_tuned_{name}_algorithm" for name in names]

    def mpich_pins(self) -> list[str]:
        """The user's settings that MPICH's rules give way to."""
        return sorted({name for r in self.rules for name in mpich.pinning_variables(r.collective)})


def payload_of(request: Request, *, even_if_empty: bool = False) -> Payload:
    profile, target = request.profile, target_of(request.profile)
    rules, (env, warnings) = rules_for(profile, request.nodes), launch_knobs(profile)
    warnings += target.hazards(rules)
    if profile.rules and not rules and request.nodes:
        warnings.append(f"no rule is for {plural(request.nodes, 'node')}, so none was exported.")
    version = tuned_version(profile) if profile.backend == "nccl" else ()
    if rules and () < version < nccl.MIN_VERSION:
        warnings.append(
            f"{profile.fingerprint['library']} is too old to load the plugin, which needs 2.22. "
            "For that version: --format env"
        )
    if rules and isinstance(target, mpich.Mpich):
        warnings.append(
            f"the exported trees build on those in {target.library()}. Export again for any "
            "other MPICH, which may abort on them."
        )
    return Payload(
        env=env,
        rules=rules,
        files=target.files(rules) if rules or even_if_empty else {},
        plugin_by_name=nccl.rejects_paths(version),
        warnings=warnings,
    )
