"""A profile as the files that other tools read."""

from dataclasses import replace

from autotune.core.errors import InputError
from autotune.core.system import CAVEATS
from autotune.libraries.nccl import example_tuner as nccl_csv
from autotune.profile.exporters import bundle, kubernetes, modulefile, plain
from autotune.profile.exporters.base import Export, Exporter, Request
from autotune.profile.model import prediction_warnings
from autotune.profile.targets import target_of

_BOTH = ("nccl", "openmpi")
_ALL = (*_BOTH, "mpich")
EXPORTERS = {
    "bundle": Exporter(backends=_ALL, render=bundle.bundle, is_text=False),
    "env": Exporter(backends=_ALL, render=plain.env),
    "modulefile": Exporter(backends=_ALL, render=modulefile.modulefile),
    "kubernetes": Exporter(backends=_BOTH, render=kubernetes.kubernetes),
    "nccl-conf": Exporter(backends=("nccl",), render=plain.nccl_conf),
    "nccl-csv": Exporter(backends=("nccl",), render=nccl_csv.nccl_csv),
    "ompi-rules": Exporter(backends=("openmpi",), render=plain.rules_files),
    "mpich-json": Exporter(backends=("mpich",), render=plain.rules_files, is_text=False),
}


def export(format_name: str, request: Request) -> Export:
    """The files, with what `run` would have said, since whoever uses them never calls it."""
    exporter, profile = EXPORTERS[format_name], request.profile
    if profile.backend not in exporter.backends:
        fitting = [name for name, other in EXPORTERS.items() if profile.backend in other.backends]
        remedy = f"Use one of: {', '.join(fitting)}." if fitting else "Read it with: autotune show"
        raise InputError(
            f'format "{format_name}" does not fit backend "{profile.backend}". {remedy}'
        )
    target_of(profile)  # A replayed profile's rules have not been checked yet.
    exported = exporter.render(request)
    warnings = [*exported.warnings, *prediction_warnings(profile.rules)]
    if "replayed" in profile.labels:
        warnings.append(f"this profile was not tuned on a real system. {CAVEATS['replayed']}")
    return replace(exported, warnings=list(dict.fromkeys(warnings)))
