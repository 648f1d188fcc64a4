"""A whole tuning run, from a spec to a profile in a run folder."""

from pathlib import Path

from autotune.backends.base import Backend
from autotune.core.spec import Spec
from autotune.evidence.decision import derive_profile, restore_profile
from autotune.launchers.cluster import Cluster
from autotune.profile.document import load_profile, save_profile
from autotune.profile.model import Profile
from autotune.runs.folder import RunFolder
from autotune.runs.lifecycle import open_run
from autotune.runs.record import RunKind
from autotune.runs.scope import scope_of
from autotune.runs.session import Control
from autotune.tuning.stages import Stages


def run_tuning(
    spec: Spec,
    cluster: Cluster,
    out: Path,
    control: Control | None = None,
    *,
    backend: Backend | None = None,
) -> Profile:
    """Tune into a new run folder, or continue the run that is in it."""
    folder = RunFolder(out)
    scope = scope_of(spec, cluster, folder.work_path, backend)
    with open_run(folder, RunKind.TUNE, spec) as run:
        session = run.measure(scope, control, lambda session: Stages(session, scope.earlier).run())
        if session:
            save_profile(derive_profile(session.record, session.measurements), folder.profile_path)
        else:
            restore_profile(folder)
        return load_profile(folder.profile_path)
