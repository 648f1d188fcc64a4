"""Turning a profile into the environment of one job."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from autotune.core.errors import InputError, plural
from autotune.core.files import user_cache, write_atomically
from autotune.core.system import CAVEATS
from autotune.libraries.nccl.variables import unsafe_variables
from autotune.profile.digest import digest
from autotune.profile.model import Profile, Rule, prediction_warnings
from autotune.profile.target import Environment, Target
from autotune.profile.targets import target_of


@dataclass(kw_only=True)
class Deployment:
    env: dict[str, str] = field(default_factory=dict)
    """The variables to set."""
    conflicts: list[str] = field(default_factory=list)
    """Parts of the profile that give way to the user's own settings."""
    warnings: list[str] = field(default_factory=list)


def is_disabled(site: Environment) -> bool:
    return site.get("AUTOTUNE_DISABLE", "").lower() not in ("", "0", "false", "no")


def deploy(
    profile: Profile,
    site: Environment,
    *,
    nodes: int | None,
    folder: Path | None = None,
    command: Sequence[str] = (),
) -> Deployment:
    """Write the profile's rules where the library can read them, and say what to set.

    `site` is the environment that the job would have had. Its settings win.
    """
    target = target_of(profile).for_command(command)
    in_files = {name: found for name, found in target.configured(site).items() if name not in site}
    site = {name: found.value for name, found in in_files.items()} | dict(site)

    def already_set(name: str) -> str:
        where = f" in {in_files[name].path}" if name in in_files else ""
        return f"{name}={site[name]} is already set{where}"

    deployment = Deployment()
    rules = rules_for(profile, nodes)
    if profile.rules and not rules and nodes:
        tuned = ", ".join(map(str, sorted({rule.nodes for rule in profile.rules})))
        deployment.warnings.append(
            f"no rule applies: this job is on {plural(nodes, 'node')}, and the rules are for "
            f"{tuned}. If that count is wrong, pass --nodes."
        )
    pins = [(rule, target.overruled_by(rule, site)) for rule in rules]
    totals = Counter(rule.collective for rule in rules)
    left_out = Counter((rule.collective, name) for rule, name in pins if name)
    for (collective, name), count in sorted(left_out.items()):
        which = "the" if count == totals[collective] else f"{count} of the {totals[collective]}"
        deployment.conflicts.append(
            f"{already_set(name)}, so {which} rules for {collective} are left out. "
            "Unset it to use them."
        )
    rules = [rule for rule, name in pins if not name]
    for name, value in profile.env.items():
        if own := target.displaced_by(name, profile.env, site):
            ours = value if own == name else f"{name}={value}"
            deployment.conflicts.append(
                f"{already_set(own)} and stays. Unset it to get the profile's {ours}."
            )
        else:
            deployment.env[name] = value
    deployment.warnings += [
        f"the profile's {name}={profile.env[name]} is applied, but is not safe: {why}."
        for name, why in unsafe_variables(profile).items()
        if name in deployment.env
    ]
    if rules:
        _add_rules(deployment, target, rules, site, nodes, shared_places(profile, folder))
    return deployment


def _add_rules(
    deployment: Deployment,
    target: Target,
    rules: Sequence[Rule],
    site: Environment,
    nodes: int | None,
    places: Sequence[Path],
) -> None:
    folder = _store(target.files(rules), places)
    settings = target.settings(folder, {**site, **deployment.env})
    taken = [
        name
        for name, value in settings.items()
        if site.get(name, value) not in (value, "") and not target.extends(name)
    ]
    if taken:
        deployment.conflicts.append(
            f"{taken[0]}={site[taken[0]]} is already set and stays, so none of the profile's "
            "rules apply. Unset it to use them."
        )
    else:
        deployment.env |= settings
        deployment.warnings += (
            target.hazards(rules)
            + prediction_warnings(rules)
            + target.folder_hazards(folder, nodes)
        )


def rules_for(profile: Profile, nodes: int | None) -> list[Rule]:
    """The rules to hand to the library for a job on this many nodes."""
    if target_of(profile).sees_nodes:
        return list(profile.rules)
    if nodes is not None:
        return [rule for rule in profile.rules if rule.nodes == nodes]
    layouts: dict[int, int] = {}
    for rule in profile.rules:
        if layouts.setdefault(rule.ranks, rule.nodes) != rule.nodes:
            raise InputError(
                f"the profile has rules for {rule.ranks} ranks on both {layouts[rule.ranks]} and "
                f"{rule.nodes} nodes, which the library cannot tell apart. Choose with --nodes."
            )
    return list(profile.rules)


def mismatches(profile: Profile, command: Sequence[str], site: Environment) -> list[str]:
    """Why the profile's gains may not hold for this job."""
    if "replayed" in profile.labels:
        return [f"this profile was not tuned on a real system. {CAVEATS['replayed']}"]
    target = target_of(profile)
    obstacles = target.obstacles(command, site) if profile.rules else []
    if not profile.fingerprint:
        return obstacles
    return obstacles + [
        f"tuned with {key} {profile.fingerprint[key]}, but {found} is here. "
        f"Check it with: autotune verify {profile.path}"
        for key, found in target.installed(command, site).items()
        if profile.fingerprint.get(key, found) != found
    ]


def shared_places(profile: Profile, folder: Path | None = None) -> list[Path]:
    """Every node must see the files, so they go beside the profile or else under the home."""
    if chosen := folder or os.environ.get("AUTOTUNE_CACHE"):
        return [Path(chosen).absolute()]
    cache = user_cache()
    return [profile.path.resolve().parent / ".autotune", cache] if profile.path else [cache]


def _store(files: Mapping[str, bytes], places: Sequence[Path]) -> Path:
    """Name the folder by its content, so that a running job's files never change."""
    for place in places:
        folder = place / digest(*files.values())
        try:
            folder.mkdir(parents=True, exist_ok=True)
            for name, content in files.items():
                path = folder / name
                if not path.exists() or path.read_bytes() != content:
                    write_atomically(path, content)
        except OSError as error:
            reason = error.strerror
        else:
            return folder
    raise InputError(
        f"cannot write the rules to {places[-1]}: {reason}. "
        "Set AUTOTUNE_CACHE to a folder that you can write and every node can read."
    )
