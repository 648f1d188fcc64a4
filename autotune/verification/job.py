"""Measuring a profile again, against today's default."""

import json
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from autotune.backends.base import Runner
from autotune.core.errors import InputError
from autotune.core.files import user_cache, write_atomically
from autotune.core.spec import NCCL_ONLY, Spec
from autotune.launchers.cluster import Cluster
from autotune.profile.model import Cost, Profile
from autotune.runs import resume
from autotune.runs.folder import Record, RunFolder
from autotune.runs.session import Progress, Session, Stop
from autotune.verification.judge import Standing, Verdict
from autotune.verification.plan import Plan, plan_live, plan_replay
from autotune.verification.result import Verification
from autotune.verification.rounds import Rounds

RESULT_FILE = "verification.json"
# Beyond any seed of a tuning run, so that a replay cannot repeat that run's luck.
_FIRST_SEED = 2**32


def verify(
    profile: Profile,
    spec: Spec,
    cluster: Cluster,
    out: Path | None = None,
    *,
    stop: Stop | None = None,
    on_progress: Callable[[Progress], None] = lambda progress: None,
) -> Verification:
    """`spec` gives the budget and the conditions. Without `out`, only failures leave files."""
    if profile.backend != "nccl" and (given := spec.model_fields_set & {*NCCL_ONLY}):
        option = min(given).replace("_", "-")
        raise InputError(f"--{option} is for NCCL. Leave it out for {profile.backend}.")
    folder = RunFolder(out or _scratch_path())
    folder.check_is_free()
    if folder.has_run():
        raise InputError(f"{out} holds a run, and is never overwritten. Choose another --out.")
    try:
        if spec.replay:
            plan = plan_replay(profile, spec, folder.work_path)
        else:
            plan = plan_live(profile, spec, cluster, folder.work_path)
        result = _unmeasured(profile, plan)
        if plan.backend and (plan.rules or plan.env):
            origin_s = plan.backend.clock_s()
            with folder.locked(), plan.backend.start(lambda: bool(stop and stop.reason)) as runner:
                session = _open_session(plan, runner, origin_s, spec, folder)
                session.stop, session.on_progress = stop or Stop(), on_progress
                result = _measure(result, plan, spec, session)
    except (InputError, KeyboardInterrupt):
        if not out:
            shutil.rmtree(folder.path, ignore_errors=True)
        raise
    if not result.system or not (out or Standing.FAILED in result.counts()):
        if not out:
            shutil.rmtree(folder.path, ignore_errors=True)
        return result
    write_atomically(folder.path / RESULT_FILE, json.dumps(result.document(), indent=2) + "\n")
    return replace(result, folder=folder.path)


def _scratch_path() -> Path:
    """Every node must read the worker and the rules there, which rules out /tmp if possible."""
    cache = Path(os.environ.get("AUTOTUNE_CACHE") or user_cache())
    with suppress(OSError):
        cache.mkdir(parents=True, exist_ok=True)
        return Path(tempfile.mkdtemp(prefix="verify-", dir=cache))
    return Path(tempfile.mkdtemp(prefix="autotune-verify-"))


def _unmeasured(profile: Profile, plan: Plan) -> Verification:
    return Verification(
        profile=profile,
        rules={r: Verdict(Standing.NOT_CHECKED, plan.skipped.get(r, "")) for r in profile.rules},
        env=Verdict(Standing.NOT_CHECKED, plan.env_skipped) if profile.env else None,
    )


def _open_session(
    plan: Plan, runner: Runner, origin_s: float, spec: Spec, folder: RunFolder
) -> Session:
    assert plan.backend is not None
    record = Record(
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        spec={**resume.describe(spec), "command": "verify"},
        system=runner.system,
        cells=sorted({*plan.others, *(c for pairs in plan.rules.values() for c, _ in pairs)}),
    )
    folder.write_record(record)
    folder.journal_path.touch()
    return Session(
        backend=plan.backend,
        runner=runner,
        folder=folder,
        record=record,
        measurements=[],
        budget_s=min(spec.budget, plan.backend.seconds_allowed()),
        origin_s=origin_s,
        seed=_FIRST_SEED + spec.seed,
    )


def _measure(before: Verification, plan: Plan, spec: Spec, session: Session) -> Verification:
    rules, env = Rounds(session, plan, spec.margin).run()
    session.record.finished = not session.stop.reason
    session.save()
    notes = []
    if env and plan.env_skipped:
        notes.append(f"Only some variables were checked: {plan.env_skipped}.")
        env = replace(env, is_whole=False)
    if env and env.standing.is_bad and rules:
        notes.append("The rules were judged without the profile's variables.")
    return replace(
        before,
        rules={**before.rules, **rules},
        env=env or before.env,
        system=session.record.system,
        cost=Cost(
            measured_s=round(session.spent_s(), 3),
            launches=session.record.launches,
            measurements=len(session.measurements),
        ),
        notes=tuple(notes),
    )
