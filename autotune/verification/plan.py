"""What of a profile can be measured here, and where."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import psutil

from autotune.backends.base import Backend, SimulatedBackend
from autotune.backends.grid import MAX_LIVE_BYTES
from autotune.backends.knobs import settings_of
from autotune.backends.registry import backend_for
from autotune.core.cell import Cell, Scale, nearest_cell
from autotune.core.config import DEFAULT, Config
from autotune.core.domains import DOMAIN_KEY, Domains
from autotune.core.errors import InputError, not_known, plural
from autotune.core.grouping import grouped
from autotune.core.library import OTHER, traits_of
from autotune.core.measurement import Pair
from autotune.core.spec import Spec, build_spec
from autotune.core.system import DTYPE_BYTES, SPEC_CONDITIONS, group_counts
from autotune.core.units import format_size
from autotune.evidence.imported_variables import compare_labels
from autotune.launchers.base import Launcher
from autotune.launchers.cluster import Cluster
from autotune.launchers.registry import launcher_for
from autotune.profile.bridges import all_rules
from autotune.profile.model import Profile, Rule
from autotune.profile.target import target_of
from autotune.runs.folder import RunFolder
from autotune.runs.record import Record
from autotune.verification.bridges import spot_checks

_OPTIONS = ("budget", "replay", "seed", "dtype", "share_gpu", "device")
_INHERITED = ("share_gpu", "device", "margin")
_MOST_RANKS_PER_CORE = 4
# A rank holds what it sends, receives and expects, and the library has buffers of its own.
_BUFFERS = 8
_UNTRIED_BYTES = 2**30
_OTHER_SIZES, _OTHERS_PER_SERIES = "1KiB,256KiB,16MiB", 3
MOST_SIZES = 5
# A rule with no measured sizes is tried between these, as far as its range allows.
_SMALL_BYTES, _LARGE_BYTES = 64, 16 * 2**20
T = TypeVar("T")


@dataclass(kw_only=True)
class Checks:
    backend: Backend | None = None
    """None where nothing can be reached."""
    listed: list[Rule] = field(default_factory=list)
    """The rules that get a verdict: the profile's own, and some that are bridged."""
    rules: dict[Rule, list[Pair]] = field(default_factory=dict)
    skipped: dict[Rule, str] = field(default_factory=dict)
    env: Config = field(default_factory=Config)
    """The profile's variables, less those that the site sets itself."""
    env_skipped: str = ""
    env_unsafe: str = ""
    """Why the variables break a constraint. They then fail, and are never launched."""
    others: list[Cell] = field(default_factory=list)
    """Cells with no rule, which the variables touch too."""

    def refuse_env(self, reason: str) -> None:
        self.env, self.env_unsafe, self.others = Config(), reason, []

    def cells(self) -> list[Cell]:
        return sorted(
            {*self.others, *(cell for pairs in self.rules.values() for cell, _ in pairs)}
        )


def tuning_record(profile: Profile) -> Record | None:
    folder = RunFolder.of(profile)
    return folder.read_record() if folder else None


def _telling_cells(profile: Profile) -> list[Cell]:
    """Where imported logs showed the most and the least gain, which a sample of sizes may miss."""
    if not (profile.has_imported_env and (folder := RunFolder.of(profile))):
        return []
    compared = compare_labels(folder.read_record(), folder.read_measurements())
    return [cell for each in compared[:1] for cell in each.telling_cells()]


def spec_for(
    profile: Profile, cluster: Cluster, given: Mapping[str, Any], name_of: Callable[[str], str]
) -> Spec:
    """The conditions of the tuning, but for those `given`. None counts as not given."""
    for key in given.keys() - set(_OPTIONS):
        raise InputError(f"{name_of(key)}: {not_known('option', key, _OPTIONS)}")
    chosen = {key: value for key, value in given.items() if value is not None}
    return build_spec(None, tuned_settings(profile, cluster) | chosen, name_of)


def tuned_settings(profile: Profile, cluster: Cluster) -> dict[str, Any]:
    """The keys of a spec that repeat the conditions under which a profile was tuned."""
    record, settings = tuning_record(profile), dict[str, Any]()
    if traits_of(profile.backend).on_gpus and "loopback" in profile.labels:
        on_cpu = profile.fingerprint.get("library", "").startswith("gloo")
        posed = all(rule.nodes == rule.ranks for rule in all_rules(profile))
        settings["device"] = "cpu" if on_cpu else "gpu"
        settings["share_gpu"] = posed and not cluster.loopback and cluster.launcher == "local"
    if record and not {"replayed", "imported"} & {*profile.labels}:
        settings = {key: record.spec[key] for key in _INHERITED if key in record.spec}
    return settings | {k: v for k, v in profile.conditions.items() if k in SPEC_CONDITIONS}


def plan_simulated(profile: Profile, backend: SimulatedBackend) -> Checks:
    """Check each rule at the cells that the backend can answer for."""
    family, library = backend.system.backend, backend.system.fingerprint["library"]
    if family != profile.backend and library != profile.fingerprint.get("library"):
        raise InputError(
            f"{profile.path} is for {profile.backend}, but {backend.system.name} was recorded on "
            f"{family}. Give a landscape of the same library."
        )
    recorded = grouped(backend.cells(), lambda cell: cell.series)
    scales = {cell.scale for cell in backend.cells()}
    plan = Checks(
        backend=backend, listed=[*profile.rules, *spot_checks(profile, scales.__contains__)]
    )
    configs = {DEFAULT, *(rule.config for rule in plan.listed)}
    if not all(backend.has_times(config, Config(profile.env)) for config in configs):
        plan.env_skipped = "the landscape has no times under them, alone and with each rule"
    elif profile.env:
        plan.env = Config(profile.env)
        plan.others = [cell for cell in backend.cells() if not profile.rule_for(cell)]
    for rule in plan.listed:
        spellings = {
            cell: config
            for cell in filter(rule.covers, recorded.get(rule.series, []))
            for config in backend.candidates(cell)
            if _meaning(config) == _meaning(rule.config)
        }
        if cells := recorded_cells(rule, list(spellings)):
            plan.rules[rule] = [(cell, spellings[cell]) for cell in cells]
        else:
            plan.skipped[rule] = "the landscape has no time for it"
    return plan


def _meaning(config: Config) -> dict[str, str]:
    return {knob.lower(): str(value).lower() for knob, value in config.items() if value != 0}


def plan_live(profile: Profile, spec: Spec, cluster: Cluster, work: Path) -> Checks:
    if cluster.launcher == "sbatch":  # The site's one cluster file serves in an allocation too.
        cluster = cluster.model_copy(update={"launcher": "slurm"})
    target, launcher = target_of(profile), launcher_for(cluster)
    if launcher.is_submitted_later:
        raise InputError("verify submits no job. Run it inside salloc or a batch script.")
    launcher.max_nodes()  # A launcher that cannot work at all is bad input, not a small one.
    if (domains := Domains.of(profile.fingerprint)) and not cluster.hosts_per_domain:
        raise InputError(
            f"the profile's nodes are NVLink domains of {domains.hosts} hosts.",
            f'Give a --cluster file with "{DOMAIN_KEY}", which is 1 where there are no domains.',
        )
    spec = spec.model_copy(update={"backend": profile.backend, "sizes": _OTHER_SIZES})
    site = settings_of(profile.backend, launcher)
    record = tuning_record(profile) if profile.env else None
    tuned = record.cells if record else []
    obstacle_at = cache(lambda scale: _obstacle(scale, spec, launcher, work))
    jobs = {
        scale: Scale(nodes=scale.nodes, ranks=scale.ranks * count)
        for scale, count in group_counts(profile.conditions).items()
    }
    listed = [*profile.rules, *spot_checks(profile, lambda s: not obstacle_at(jobs.get(s, s)))]
    scales = {rule.scale for rule in listed} | {cell.scale for cell in tuned}
    obstacles = {scale: obstacle_at(jobs.get(scale, scale)) for scale in scales}
    for scale, job in jobs.items():
        if obstacles.get(scale) and not obstacle_at(scale):
            obstacles[scale] = f"it was timed beside other groups, and {job} do not fit here"
    own = {n: n if n in site else target.displaced_by(n, profile.env, site) for n in profile.env}
    plan = Checks(listed=listed, env=Config({k: v for k, v in profile.env.items() if not own[k]}))
    if pinned := dict.fromkeys(filter(None, own.values())):
        plan.env_skipped = f"the site sets {', '.join(pinned)} itself, and that wins"
    ours = {name: profile.env[name] for name in plan.env}
    if corrupting := target.corrupting_variables(profile, ours, site):
        plan.refuse_env(next(iter(corrupting.values())))
    for rule in listed:
        most_bytes = _most_bytes(rule.ranks, rule.measured_bytes, spec, launcher)
        if obstacle := obstacles[rule.scale]:
            plan.skipped[rule] = obstacle
        elif name := target.overruled_by(rule, site):
            plan.skipped[rule] = f"the site sets {name} itself, and that wins"
        elif cells := live_cells(rule, DTYPE_BYTES[spec.dtype], most_bytes):
            plan.rules[rule] = [(cell, rule.config) for cell in cells]
        elif rule.min_bytes > most_bytes:
            plan.skipped[rule] = f"sizes over {format_size(most_bytes)} need too much memory"
        else:
            plan.skipped[rule] = f"no size in its range is a whole number of {spec.dtype} elements"
    reached = (
        {s for s in scales if not obstacles[s]} if plan.env else {r.scale for r in plan.rules}
    )
    if not reached and (scales or not plan.env):
        plan.env_skipped = plan.env_skipped or next(filter(None, obstacles.values()), "")
        return plan
    jobs = {scale: job for scale, job in jobs.items() if scale in reached}
    # A group of fewer ranks than hosts can only be launched inside its job.
    launched = [jobs[scale] if obstacle_at(scale) else scale for scale in reached]
    plan.backend = backend_for(_at(spec, cluster, launched), cluster, work, jobs=jobs)
    if plan.env:
        offered = [c for c in tuned or plan.backend.cells() if c.scale in reached or not scales]
        free = [cell for cell in offered if not profile.rule_for(cell)]
        if profile.has_imported_env:
            free = _runnable(free, spec, launcher)
        telling = _runnable(_telling_cells(profile), spec, launcher)
        plan.others = sorted({*_sample(free), *{*telling} & {*free}})
    return plan


def _at(spec: Spec, cluster: Cluster, scales: Sequence[Scale]) -> Spec:
    """The spec whose jobs have communicators of these shapes."""
    domains = cluster.domains(spec.backend)
    hosts = {domains.on_hosts(scale, cluster.ranks_per_node).nodes for scale in scales}
    update: Mapping[str, list[int]] = {
        "ranks": sorted({scale.ranks for scale in scales}),
        "nodes": [] if spec.share_gpu else sorted(hosts),
    }
    return spec.model_copy(update=update)


def _obstacle(scale: Scale, spec: Spec, launcher: Launcher, work: Path) -> str | None:
    cores, nodes = launcher.cores_per_node(), launcher.max_nodes()
    domains = launcher.cluster.domains(spec.backend)
    needed = domains.on_hosts(scale, launcher.cluster.ranks_per_node).nodes
    if needed > nodes and not spec.share_gpu:
        unit = "host" if domains else "node"
        return f"it needs {plural(needed, unit)}, and the launcher reaches {nodes}"
    if cores and scale.ranks > _MOST_RANKS_PER_CORE * max(cores, 2):
        return f"{scale.ranks} ranks are too many for {plural(cores, 'core')}"
    try:
        cells = backend_for(_at(spec, launcher.cluster, [scale]), launcher.cluster, work).cells()
    except InputError as error:
        return error.cause.rstrip(".")
    return None if scale in {cell.scale for cell in cells} else f"{scale} cannot be laid out here"


def _runnable(cells: Iterable[Cell], spec: Spec, launcher: Launcher) -> list[Cell]:
    """Another benchmark's sizes in whole elements, less those that may not fit in memory."""
    whole = (nearest_cell(c.collective, c.scale, c.bytes, DTYPE_BYTES[spec.dtype]) for c in cells)
    return [c for c in dict.fromkeys(whole) if c.bytes <= _most_bytes(c.ranks, (), spec, launcher)]


def _most_bytes(ranks: int, measured: Sequence[int], spec: Spec, launcher: Launcher) -> int:
    """The largest size to try. Measured sizes fit, unless this machine shows otherwise."""
    most = min(max([_UNTRIED_BYTES, *measured]), MAX_LIVE_BYTES)
    if launcher.hosts() or (traits_of(spec.backend or OTHER).on_gpus and spec.device == "gpu"):
        return most
    return min(most, psutil.virtual_memory().available // (_BUFFERS * ranks))


def _sample(cells: Iterable[Cell]) -> list[Cell]:
    by_series = grouped(sorted(cells), lambda cell: cell.series)
    return [cell for sizes in by_series.values() for cell in spread(sizes, _OTHERS_PER_SERIES)]


def live_cells(rule: Rule, element_bytes: int, most_bytes: int) -> list[Cell]:
    """The rule's own sizes, or else some across its range, in whole elements for every rank."""
    grain = nearest_cell(rule.collective, rule.scale, 0, element_bytes).bytes
    first = max(-(-rule.min_bytes // grain), 1) * grain
    last = min(rule.max_bytes, most_bytes) // grain * grain
    if first > last:
        return []
    sizes = [size for size in rule.measured_bytes if first <= size <= last]
    if not sizes:
        low, high = min(max(first, _SMALL_BYTES), last), max(min(last, _LARGE_BYTES), first)
        round_sizes = [2**power for power in range(64) if low <= 2**power <= high]
        sizes = round_sizes or [(low + high) // 2]
    cells = {nearest_cell(rule.collective, rule.scale, size, element_bytes) for size in sizes}
    return spread(sorted(cells), MOST_SIZES)


def recorded_cells(rule: Rule, recorded: Sequence[Cell]) -> list[Cell]:
    """Choose a rule's cells among those that a landscape has recorded."""
    covered = [cell for cell in recorded if rule.covers(cell)]
    own = [cell for cell in covered if cell.bytes in rule.measured_bytes]
    return spread(own or covered, MOST_SIZES)


def spread(items: Sequence[T], most: int) -> list[T]:
    """At most so many, evenly spaced, with both ends."""
    if len(items) <= most:
        return list(items)
    return [items[round(step * (len(items) - 1) / (most - 1))] for step in range(most)]
