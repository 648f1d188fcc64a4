"""The comparison itself: alternating pairs for each setting, then what the profile did there."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from autotune.comparison.firing import NO_RULES, Firing, from_audit, from_trace, not_known
from autotune.comparison.paired_runs import Change, RunPair, paired_change
from autotune.comparison.runs import Metric, RunError, run_once
from autotune.comparison.variations import Setting
from autotune.core.environment import shown
from autotune.core.errors import InputError
from autotune.libraries.nccl.rules import AUDIT_VARIABLE
from autotune.profile.deployment import is_disabled, shared_places
from autotune.profile.launch import deepspeed
from autotune.profile.launch.command import settings_in
from autotune.profile.launch.wrapping import Wrapped, wrap
from autotune.profile.model import Profile
from autotune.workloads.tracing.capture import NO_TRACE, Capture, Captured


@dataclass(frozen=True, kw_only=True)
class Trial:
    """What to compare, and how."""

    profile: Profile
    settings: Sequence[Setting]
    metric: Metric
    pairs: int
    limit_s: float
    nodes: int | None = None
    keep_traces: bool = False
    environ: Mapping[str, str] = field(default_factory=lambda: dict(os.environ))


@dataclass(frozen=True, kw_only=True)
class Outcome:
    setting: Setting
    pairs: list[RunPair]
    change: Change
    firing: Firing
    launch_settings: dict[str, str]
    """The profile's variables that differ between the two runs of a pair."""
    trace: Captured | None

    @property
    def verdict(self) -> str:
        """Whatever the numbers say, a profile that touched nothing has made no difference."""
        is_idle = self.firing is NO_RULES and not self.launch_settings
        return "no difference shown" if is_idle else self.change.verdict


@contextlib.contextmanager
def shared_scratch(profile: Profile) -> Iterator[Path]:
    """A folder for the ranks to write to. It goes where the rules go, which all nodes see."""
    for place in shared_places(profile):
        try:
            place.mkdir(parents=True, exist_ok=True)
            folder = Path(tempfile.mkdtemp(prefix="compare-", dir=place))
        except OSError:
            continue
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
        return
    raise InputError(
        f"cannot write to {place}. Set AUTOTUNE_CACHE to a folder that every node can write."
    )


def compare(trial: Trial, scratch: Path, say: Callable[[str], None]) -> list[Outcome]:
    """Traces lie under `scratch`. `say` gets warnings, and each pair's numbers as they come."""
    if is_disabled(trial.environ):
        raise InputError("AUTOTUNE_DISABLE is set, so no run would have the profile. Unset it.")
    warnings: list[str] = []
    for setting in trial.settings:  # Whatever can be refused is refused before the first run.
        if not shutil.which(setting.command[0], path=trial.environ.get("PATH")):
            raise InputError(f'cannot run "{setting.command[0]}". Check its name and PATH.')
        wrapped = wrap(trial.profile, setting.command, trial.environ, nodes=trial.nodes)
        warnings += [*wrapped.mismatches, *wrapped.warnings, *wrapped.conflicts]
        if _has_rules(trial, wrapped) and not _changes(trial, setting, wrapped):
            raise InputError(
                "this profile is already in the environment, so both runs would have it. "
                "Start from a shell that has not loaded it."
            )
    for warning in dict.fromkeys(warnings):
        say(f"warning: {warning}")
    return [
        _compare(trial, setting, scratch / str(number), say)
        for number, setting in enumerate(trial.settings)
    ]


def _has_rules(trial: Trial, wrapped: Wrapped) -> bool:
    return bool(wrapped.env.keys() - {*trial.profile.env, deepspeed.ENV_FILE})


def _changes(trial: Trial, setting: Setting, wrapped: Wrapped) -> dict[str, str]:
    site = {**trial.environ, **settings_in(setting.command)}
    return {name: value for name, value in wrapped.env.items() if site.get(name) != value}


def _compare(trial: Trial, setting: Setting, folder: Path, say: Callable[[str], None]) -> Outcome:
    profile, audit = trial.profile, folder / "audit"
    is_nccl = profile.backend == "nccl"
    audited = {**trial.environ, AUDIT_VARIABLE: str(audit)} if is_nccl else trial.environ
    wrapped = wrap(profile, setting.command, audited, nodes=trial.nodes)
    arms = {
        "with": (wrapped.command, {**trial.environ, **wrapped.env}),
        "without": (setting.command, dict(trial.environ)),
    }
    label = f"{setting}, " if setting.values else ""
    pairs = []
    for number in range(1, trial.pairs + 1):
        shutil.rmtree(audit, ignore_errors=True)
        audit.mkdir(parents=True)
        # Turns cancel a drift. The profile takes the cold first run, so that it is not flattered.
        order = ("with", "without") if number % 2 else ("without", "with")
        name = f"the run {{}} the profile ({label}pair {number})"
        found = {
            arm: run_once(*arms[arm], trial.metric, trial.limit_s, name.replace("{}", arm, 1))
            for arm in order
        }
        pairs.append(RunPair(default=found["without"], tuned=found["with"]))
        say(
            f"{label}pair {number} of {trial.pairs}: {found['without'].value:.5g} without the "
            f"profile, {found['with'].value:.5g} with it"
        )
    has_rules = _has_rules(trial, wrapped)
    firing = NO_RULES if not has_rules else from_audit(audit) if is_nccl else None
    trace = None
    if firing is None or trial.keep_traces:
        say(f"{label}one more run, traced and not timed")
        try:
            trace = _trace(trial, wrapped, folder / "trace")
        except (RunError, InputError) as error:
            say(f"warning: {error}")
            firing = firing or not_known("the traced run failed")
        else:
            if trace is None and trial.keep_traces:
                say(f"warning: {NO_TRACE}")
    changed = _changes(trial, setting, wrapped)
    return Outcome(
        setting=setting,
        pairs=pairs,
        change=paired_change(
            pairs, higher_is_better=trial.metric.higher_is_better, among=len(trial.settings)
        ),
        firing=firing or from_trace(profile, trace, setting.command, trial.environ, trial.nodes),
        launch_settings={k: shown(k, v) for k, v in profile.env.items() if k in changed},
        trace=trace,
    )


def _trace(trial: Trial, wrapped: Wrapped, folder: Path) -> Captured | None:
    env = {**trial.environ, **wrapped.env}
    with Capture(wrapped.command, env, folder) as capture:
        run_once(capture.command, env | capture.env, Metric(), trial.limit_s, "the traced run")
        return capture.collect()
