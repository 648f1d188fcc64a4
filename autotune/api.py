"""The Python API's two verbs. They are exported by the package itself."""

import os
import sys
import warnings
from collections.abc import MutableMapping
from pathlib import Path
from typing import Any

from autotune.core.errors import InputError
from autotune.profile.deployment import deploy, mismatches
from autotune.profile.launch.command import nodes_of
from autotune.profile.model import Profile
from autotune.profile.precedence import is_disabled
from autotune.profile.target import LOADER_PATH

PathLike = str | os.PathLike[str]


def tune(
    out: PathLike,
    *,
    spec: PathLike | None = None,
    cluster: PathLike | None = None,
    report: bool = True,
    **settings: Any,
) -> Profile:
    """Tune into the run folder `out`, or continue the run there, and give the profile.

    `settings` are the keys of a spec file, such as `ranks=[2, 4]` or `budget="10m"`. They take
    precedence over the file `spec`.
    """
    from autotune.core.spec import build_spec
    from autotune.launchers.cluster import load_cluster
    from autotune.report.saving import conclude
    from autotune.runs.folder import RunFolder
    from autotune.tuning.job import run_tuning

    for name, path in (("out", out), ("spec", spec or ""), ("cluster", cluster or "")):
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"{name}= takes a path, not a {type(path).__name__}. Give a path.")
    chosen = build_spec(Path(spec) if spec else None, settings, lambda key: f"{key}=")
    profile = run_tuning(chosen, load_cluster(Path(cluster) if cluster else None), Path(out))
    conclude(RunFolder(Path(out)), with_report=report)
    return profile


def apply(
    profile: Profile, *, environ: MutableMapping[str, str] | None = None, nodes: int | None = None
) -> dict[str, str]:
    """Set a profile's variables in `environ`, by default this process's, and give those set.

    Call it on every rank before MPI or NCCL starts, or once in the process that launches them.
    Variables that are already set win, with a warning.
    """
    site = os.environ if environ is None else environ
    if is_disabled(site):
        return {}
    deployment = deploy(profile, site, nodes=nodes or nodes_of([], site), command=[sys.executable])
    for message in (
        *mismatches(profile, [sys.executable], site),
        *deployment.conflicts,
        *deployment.warnings,
    ):
        warnings.warn(message, stacklevel=2)
    site.update(deployment.env)
    if environ is None and deployment.paths and LOADER_PATH in deployment.env:
        # The loader has read its path already, but it finds by name what it has loaded.
        import ctypes

        for plugin in Path(deployment.paths[0]).parent.glob("*.so"):
            ctypes.CDLL(str(plugin))
    return deployment.env
