"""The Python API, which the package itself exports. Each function imports what it needs."""

import json
import os
import sys
import warnings
from collections.abc import Iterable, MutableMapping, Sequence
from contextlib import suppress
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

from autotune.core.errors import AutotuneError, InputError
from autotune.core.files import check_is_new, read_text, write_new
from autotune.core.json_output import json_data
from autotune.profile.code_variables import code_warnings
from autotune.profile.deployment import deploy, mismatches
from autotune.profile.document import load_profile, to_json
from autotune.profile.launch.scale import nodes_of
from autotune.profile.model import Profile
from autotune.profile.precedence import is_disabled
from autotune.profile.target import LOADER_PATH

if TYPE_CHECKING:
    from optuna.samplers import BaseSampler

    from autotune.report.records import Run

PathLike = str | os.PathLike[str]


def tune(
    out: PathLike,
    *,
    spec: PathLike | None = None,
    cluster: PathLike | None = None,
    report: bool = True,
    sampler: "str | BaseSampler | None" = None,
    **settings: Any,
) -> Profile:
    """Tune into the run folder `out`, or continue the run there, and give the profile.

    `settings` are the keys of a spec file, such as `ranks=[2, 4]` or `budget="10m"`. They take
    precedence over the file `spec`. `sampler` is a sampler's name, or any Optuna sampler.
    """
    from optuna.samplers import BaseSampler

    from autotune.core.spec import build_spec
    from autotune.launchers.cluster import load_cluster
    from autotune.report.saving import conclude
    from autotune.runs.folder import RunFolder
    from autotune.runs.pods import shared_by_pods
    from autotune.tuning.job import run_tuning

    folder = _path("out", out)
    if isinstance(sampler, str):
        settings["sampler"], sampler = sampler, None
    elif sampler is not None and not isinstance(sampler, BaseSampler):
        raise InputError(
            f"sampler= takes a name or an Optuna sampler, not {sampler!r:.60}.",
            'Give one such as "tpe" or optuna.samplers.TPESampler().',
        )
    elif sampler is not None and "strategy" in settings:
        raise InputError("sampler= and strategy= both choose the sampler. Give only one.")
    chosen = build_spec(_optional_path("spec", spec), settings, _keyword)
    site = load_cluster(_optional_path("cluster", cluster))
    with shared_by_pods(chosen, site, folder) as is_first:
        if not is_first:
            return load_profile(folder)
        profile = run_tuning(chosen, site, folder, sampler=sampler)
        conclude(RunFolder(folder), with_report=report)
    return profile


def apply(
    profile: Profile | PathLike,
    *,
    environ: MutableMapping[str, str] | None = None,
    nodes: int | None = None,
) -> dict[str, str]:
    """Set a profile's variables in `environ`, by default this process's, and give those set.

    Call it on every rank before MPI or NCCL starts, or once in the process that launches them.
    Variables that are already set win, with a warning.
    """
    site = os.environ if environ is None else environ
    if is_disabled(site):
        return {}
    profile, nodes = _profile(profile), _optional_count("nodes", nodes or None)
    deployment = deploy(profile, site, nodes=nodes or nodes_of([], site), command=[sys.executable])
    for message in (
        *mismatches(profile, [sys.executable], site),
        *deployment.conflicts,
        *deployment.fit.warnings,
        *deployment.warnings,
    ):
        warnings.warn(message, stacklevel=2)
    for note in deployment.notes:
        with suppress(OSError, ValueError, AttributeError):  # The stream is full, closed or None.
            sys.stderr.write(f"autotune: {note}\n")
    site.update(deployment.env)
    if environ is None and deployment.paths and LOADER_PATH in deployment.env:
        # The loader has read its path already, but it finds by name what it has loaded.
        import ctypes

        for plugin in Path(deployment.paths[0]).parent.glob("*.so"):
            ctypes.CDLL(str(plugin))
    return deployment.env


def load_run(path: PathLike) -> "Run":
    """Read a run folder of any kind, for its `cells`, `measurements` and `profile`."""
    from autotune.report.records import Run

    return Run(_path("path", path))


def load_workload(
    paths: PathLike | Iterable[PathLike],
    *,
    ranks: int | None = None,
    nodes: int | None = None,
    ranks_per_node: int | None = None,
    card: PathLike | None = None,
) -> dict[str, Any]:
    """Read a job's traces, logs or lists, and give what `autotune workload --json` prints."""
    from autotune.whatif.explanation import explain
    from autotune.workloads.card import load_card
    from autotune.workloads.reading import read_workload

    listed = paths if isinstance(paths, Iterable) and not isinstance(paths, str) else [paths]
    files = [_path("paths", path) for path in listed]
    described = load_card(_path("card", card)) if card else None
    workload = read_workload(
        files,
        ranks=_optional_count("ranks", ranks),
        nodes=_optional_count("nodes", nodes),
        ranks_per_node=_optional_count("ranks_per_node", ranks_per_node),
    )
    return json_data(explain(workload, described).as_json())


def verify(
    profile: Profile | PathLike,
    *,
    cluster: PathLike | None = None,
    out: PathLike | None = None,
    prune: PathLike | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Measure a profile's rules again, and give what `autotune verify --json` prints.

    `settings` are `budget`, `replay`, `seed`, `dtype`, `share_gpu` and `device`. A rule that loses
    makes `passed` false. It is an `AutotuneError` if nothing could be checked.
    """
    from autotune.launchers.cluster import load_cluster
    from autotune.runs.folder import RunFolder
    from autotune.runs.pods import shared_by_pods
    from autotune.verification import job
    from autotune.verification.plan import spec_for

    profile, site = _profile(profile), load_cluster(_optional_path("cluster", cluster))
    folder, pruned = _optional_path("out", out), _optional_path("prune", prune)
    for message in code_warnings(profile.env):
        warnings.warn(message, stacklevel=2)
    spec = spec_for(profile, site, settings, _keyword)
    if pruned:
        check_is_new(pruned, "prune=")
    with shared_by_pods(spec, site, folder) as is_first:
        if folder and not is_first:
            stored = read_text(RunFolder(folder).verification_path, "verification", 2**28)
            return dict(json.loads(stored))
        result = job.verify(profile, spec, site, folder)
        if result.checked_nothing:
            reasons = {each.detail for each in (*result.rules.values(), result.env) if each}
            raise AutotuneError(f"nothing could be checked: {'; '.join(sorted(reasons))}.")
        if pruned:
            write_new(pruned, to_json(result.pruned()), "prune=")
    return json_data(result.document())


def compare(
    profile: Profile | PathLike,
    command: Sequence[PathLike | int],
    *,
    pairs: int = 6,
    metric: str | None = None,
    higher_is_better: bool = False,
    warmup: int | None = None,
    vary: str | Sequence[str] = (),
    timeout: str = "1h",
    nodes: int | None = None,
    bundle: PathLike | None = None,
    card: PathLike | None = None,
) -> dict[str, Any]:
    """Start a job with and without a profile, and give what `autotune compare --json` prints.

    Progress and warnings go to standard error, as the command's do.
    """
    from autotune.comparison.across_starts import compare_starts

    if isinstance(command, str | bytes) or not isinstance(command, Iterable):
        raise InputError('command= takes a list of words, such as ["torchrun", "train.py"].')
    comparison = compare_starts(
        _profile(profile),
        list(map(str, command)),
        pairs=_count("pairs", pairs, least=2),
        metric=metric,
        higher_is_better=higher_is_better,
        warmup=_optional_count("warmup", warmup, least=0),
        vary=[vary] if isinstance(vary, str) else vary,
        timeout=str(timeout),
        nodes=_optional_count("nodes", nodes),
        bundle=_optional_path("bundle", bundle),
        card=_optional_path("card", card),
        say=lambda line: print(line, file=sys.stderr),
    )
    return json_data(comparison.document())


def _keyword(key: str) -> str:
    return f"{key}="


def _path(name: str, path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"{name}= takes a path, not a {type(path).__name__}. Give a path.")
    return Path(path)


def _optional_path(name: str, path: object) -> Path | None:
    return _path(name, path) if path else None


def _count(name: str, count: object, least: int = 1) -> int:
    if not isinstance(count, Integral) or int(count) < least:  # numpy's integers are no `int`.
        raise InputError(f"{name}= takes a whole number of {least} or more, not {count!r:.60}.")
    return int(count)


def _optional_count(name: str, count: object, least: int = 1) -> int | None:
    return None if count is None else _count(name, count, least)


def _profile(profile: Profile | PathLike) -> Profile:
    return profile if isinstance(profile, Profile) else load_profile(_path("profile", profile))
