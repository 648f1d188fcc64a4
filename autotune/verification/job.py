"""A whole verification, from a profile to its verdicts."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from autotune.backends.base import SimulatedBackend
from autotune.backends.replay import Replay
from autotune.core.errors import InputError
from autotune.core.files import user_cache, write_atomically
from autotune.core.library import traits_of
from autotune.core.spec import GPU_OPTIONS, Spec
from autotune.launchers.cluster import Cluster
from autotune.profile.model import Profile
from autotune.runs.folder import RunFolder
from autotune.runs.lifecycle import check_can_open, open_run
from autotune.runs.record import RunKind
from autotune.runs.scope import Scope
from autotune.runs.session import Control, Session
from autotune.verification.judge import Judgement, Standing
from autotune.verification.plan import Checks, plan_live, plan_simulated
from autotune.verification.result import Verification
from autotune.verification.rounds import Rounds


def verify(
    profile: Profile,
    spec: Spec,
    cluster: Cluster,
    out: Path | None = None,
    control: Control | None = None,
    *,
    backend: SimulatedBackend | None = None,
) -> Verification:
    """Measure a profile under the spec's budget and conditions.

    Without `out`, files are kept only if something failed.
    """
    if not traits_of(profile.backend).on_gpus and (
        given := spec.model_fields_set & {*GPU_OPTIONS}
    ):
        option = min(given).replace("_", "-")
        raise InputError(f"--{option} is for NCCL. Leave it out for {profile.backend}.")
    if "dtype" in spec.model_fields_set:  # A pruned profile's evidence is then for this type.
        profile = replace(profile, conditions={**profile.conditions, "dtype": spec.dtype})
    backend = Replay(spec, spec.replay) if spec.replay else backend
    with nullcontext(out) if out else _scratch_path() as path:
        folder = RunFolder(path)
        check_can_open(folder, RunKind.VERIFY, spec)
        if backend:
            checks = plan_simulated(profile, backend)
        else:
            checks = plan_live(profile, spec, cluster, folder.work_path)
        result = _measure(profile, checks, spec, folder, control)
    if out or Standing.FAILED in result.counts():
        return result
    shutil.rmtree(path, ignore_errors=True)
    return replace(result, folder=None)


@contextmanager
def _scratch_path() -> Iterator[Path]:
    """Make a folder from which every node can read the worker, so not in /tmp if possible."""
    cache, parent = Path(os.environ.get("AUTOTUNE_CACHE") or user_cache()), None
    with suppress(OSError):
        cache.mkdir(parents=True, exist_ok=True)
        parent = cache if os.access(cache, os.W_OK) else None
    path = Path(tempfile.mkdtemp(prefix="autotune-verify-", dir=parent))
    try:
        yield path
    except (InputError, KeyboardInterrupt):
        shutil.rmtree(path, ignore_errors=True)
        raise


def _measure(
    profile: Profile, checks: Checks, spec: Spec, folder: RunFolder, control: Control | None
) -> Verification:
    unchecked = partial(Judgement, Standing.NOT_CHECKED)
    result = Verification(
        profile=profile,
        rules={rule: unchecked(checks.skipped.get(rule, "")) for rule in profile.rules},
        env=unchecked(checks.env_skipped) if profile.env else None,
    )
    if not (checks.backend and (checks.rules or checks.env)):
        return result
    scope = Scope(backend=checks.backend, weights=dict.fromkeys(checks.cells(), 1.0))
    rounds = Rounds(checks, spec.margin)
    with open_run(folder, RunKind.VERIFY, spec) as run:
        if session := run.measure(scope, control, rounds.run):
            result = _with_verdicts(result, checks, rounds, session)
            text = json.dumps(result.document(), indent=2) + "\n"
            write_atomically(folder.verification_path, text)
    return result


def _with_verdicts(
    unchecked: Verification, checks: Checks, rounds: Rounds, session: Session
) -> Verification:
    (rules, env), notes = rounds.verdicts(session), []
    if env and checks.env_skipped:
        notes.append(f"Only some variables were checked: {checks.env_skipped}.")
        env = replace(env, is_whole=False)
    if env and env.standing.is_bad and rules:
        notes.append("The rules were judged without the profile's variables.")
    return replace(
        unchecked,
        rules={**unchecked.rules, **rules},
        env=env or unchecked.env,
        system=session.record.system,
        cost=session.record.cost,
        notes=tuple(notes),
        folder=session.folder.path,
    )
