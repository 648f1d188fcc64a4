"""Turn a profile into the environment of one job."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from pathlib import Path

from autotune.core.compat import dataclass
from autotune.core.errors import InputError
from autotune.core.system import PARTITION
from autotune.profile.architecture import built_for
from autotune.profile.bridges import all_rules, bridging_notes
from autotune.profile.bundles import other_architectures
from autotune.profile.code_variables import code_warnings
from autotune.profile.fit import JobFit, far_knob_warnings, fit_of, unrepaired_warnings
from autotune.profile.job_facts import fits, is_for_this_node, partition_of
from autotune.profile.launch.mpi_launcher import launcher_warnings, unknown_launcher_warnings
from autotune.profile.model import (
    Profile,
    Rule,
    evidence_warnings,
    origin_warnings,
    side_effect_warnings,
)
from autotune.profile.precedence import Environment, first_conflict
from autotune.profile.store import places_for_export, store, store_for_job
from autotune.profile.target import Target, target_for, target_of


@dataclass(kw_only=True)
class Deployment:
    env: dict[str, str] = field(default_factory=dict)
    """The variables to set."""
    rules: list[Rule] = field(default_factory=list)
    """The rules that they put into effect."""
    rule_variables: list[str] = field(default_factory=list)
    """The names of those variables that do so."""
    paths: list[str] = field(default_factory=list)
    """The deployed files that they name, which every node must be able to read."""
    architecture: str | None = None
    """What every node must be, if one of those files is compiled."""
    elsewhere: dict[str, dict[str, str]] = field(default_factory=dict)
    """By architecture, what to set instead on other nodes that a bundle has a plugin for."""
    conflicts: list[str] = field(default_factory=list)
    """Parts of the profile that give way to the user's own settings."""
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Worth knowing, but no reason to change anything."""
    fit: JobFit = field(default_factory=JobFit)


def deploy(
    profile: Profile,
    site: Environment,
    *,
    nodes: int | None,
    ranks: int | None = None,
    folder: Path | None = None,
    command: Sequence[str] = (),
    files_of: Callable[[Sequence[Rule]], dict[str, bytes]] | None = None,
) -> Deployment:
    """Write the profile's rules where the library can read them, and say what to set.

    `site` is the environment that the job would have had. Its settings win. `files_of` stands in
    for the target's `files`.
    """
    target = target_of(profile).for_command(command).building_on(profile.fingerprint, site)
    in_files, site = target.configured(site), target.in_force(site)

    def already_set(name: str) -> str:
        where = f" in {in_files[name].path}" if name in in_files else ""
        return f"{name}={site[name]} is already set{where}"

    deployment = Deployment(fit=fit_of(profile, [], nodes, ranks))
    rules = rules_for(profile, nodes)
    rules, deployment.env, deployment.conflicts = give_way(
        target, rules, profile.env, site, already_set
    )
    if rules or deployment.env:
        deployment.warnings += unknown_launcher_warnings(profile, command, site)
    for name, why in target.corrupting_variables(profile, deployment.env, site).items():
        value = deployment.env.pop(name)
        deployment.warnings.append(f"the profile's {name}={value} is left out: {why}.")
    deployment.warnings += [
        f"the profile's {name}={profile.env[name]} is applied, but is not safe: {why}."
        for name, why in target.unsafe_variables(profile).items()
        if name in deployment.env
    ]
    if deployment.env:
        deployment.warnings += target.knob_warnings(profile, deployment.env)
        deployment.warnings += side_effect_warnings(profile)
        deployment.warnings += far_knob_warnings(profile, deployment.env, nodes)
        deployment.warnings += unrepaired_warnings(profile, rules, deployment.fit, nodes)
    if not rules:
        return deployment
    files = (files_of or target.files)(rules)
    if folder:
        folder = store(files, [folder.absolute()], is_checked=False)
    else:
        is_here = is_for_this_node(command, site, nodes)
        folder, warnings = store_for_job(profile, files, is_for_this_node=is_here, nodes=nodes)
        deployment.warnings += warnings
        if folder is None:
            deployment.fit = JobFit("no rule is in effect, since there is no place for them.")
            return deployment
    settings = target.settings(folder, site | deployment.env)
    if own := first_conflict(target.settings_guards(settings), site):
        deployment.conflicts.append(
            f"{already_set(own)} and stays, so none of the profile's rules apply. "
            "Unset it to use them."
        )
        return deployment
    deployment.warnings += target.job_warnings(profile, rules, site | deployment.env)
    deployment.env |= settings
    deployment.rule_variables = list(settings)
    deployment.rules, deployment.architecture = rules, built_for(files.values())
    for built, other in other_architectures(folder, files).items():
        theirs = target.settings(other, site)
        if theirs.keys() == settings.keys():
            deployment.elsewhere[built] = {n: v for n, v in theirs.items() if v != settings[n]}
    deployment.fit = fit_of(profile, rules, nodes, ranks)
    deployment.paths = [value for value in settings.values() if Path(value).parent == folder]
    deployment.warnings += target.safety_warnings(profile, rules) + target.hazards(rules)
    deployment.warnings += target.folder_hazards(folder, nodes)
    deployment.warnings += evidence_warnings(profile, rules)
    # A launcher's tasks are the ranks only under MPI: each may be a torchrun.
    deployment.notes = bridging_notes(profile, rules, nodes, None if target.sees_nodes else ranks)
    return deployment


def give_way(
    target: Target,
    rules: Sequence[Rule],
    knobs: Environment,
    site: Environment,
    already_set: Callable[[str], str],
) -> tuple[list[Rule], dict[str, str], list[str]]:
    """The rules and launch knobs that the user's settings leave, and why the others went."""
    kept, conflicts = {}, []
    pins = [(rule, target.overruled_by(rule, site)) for rule in rules]
    totals = Counter(rule.collective for rule in rules)
    left_out = Counter((rule.collective, name) for rule, name in pins if name)
    for (collective, name), count in sorted(left_out.items()):
        which = "the" if count == totals[collective] else f"{count} of the {totals[collective]}"
        conflicts.append(
            f"{already_set(name)}, so {which} rules for {collective} are left out. "
            "Unset it to use them."
        )
    for name, value in knobs.items():
        if own := target.displaced_by(name, knobs, site):
            ours = value if own == name else f"{name}={value}"
            conflicts.append(
                f"{already_set(own)} and stays. Unset it to get the profile's {ours}."
            )
        else:
            kept[name] = value
    return [rule for rule, name in pins if not name], kept, conflicts


def rules_for(profile: Profile, nodes: int | None) -> list[Rule]:
    """The rules to hand to the library for a job on this many nodes."""
    if target_for(profile.backend).sees_nodes:
        return all_rules(profile)
    rules = all_rules(profile, nodes)
    if confused := confusable_layouts(rules):
        raise InputError(
            f"the profile has rules for {confused}, which the library cannot tell apart. "
            "Choose with --nodes."
        )
    return rules


def confusable_layouts(rules: Sequence[Rule]) -> str | None:
    """Name the first count of ranks that has rules on two node counts."""
    layouts: dict[int, int] = {}
    for rule in rules:
        if layouts.setdefault(rule.ranks, rule.nodes) != rule.nodes:
            return f"{rule.ranks} ranks on both {layouts[rule.ranks]} and {rule.nodes} nodes"
    return None


def mismatches(profile: Profile, command: Sequence[str], site: Environment) -> list[str]:
    """Why the profile may not suit this job. `run --strict` refuses each."""
    found = code_warnings(profile.env) + origin_warnings(profile)
    found += launcher_warnings(profile, command, site)
    if "replayed" in profile.labels:
        return found
    target = target_of(profile)
    if profile.has_rules:
        found += target.obstacles(command, site)
    installed = target.installed(command, site) if profile.fingerprint else {}
    tuned, partition = profile.fingerprint.get(PARTITION), partition_of(command, site)
    if tuned and partition and not fits(PARTITION, tuned, partition):
        installed[PARTITION] = partition
    return found + [
        f"tuned with {key} {profile.fingerprint[key]}, but {value} is here. "
        f"Check it with: autotune verify {profile.path}"
        for key, value in installed.items()
        if profile.fingerprint.get(key, value) != value
    ]


def store_for_export(profile: Profile, files: Mapping[str, bytes]) -> dict[str, str]:
    """Store the rules' files as `run` would, and give the settings that name them."""
    if not files:
        return {}
    site = {"PATH": os.environ.get("PATH", ""), **profile.env}
    return target_for(profile.backend).settings(store(files, places_for_export(profile)), site)
