"""Start a job once, with every arm's rules and the step hook, and read its result as it runs."""

import contextlib
import os
import random
import shutil
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

from autotune.comparison.in_job.arms import RuleSet, rule_sets
from autotune.comparison.in_job.records import is_finished, read_records
from autotune.comparison.in_job.result import InJobResult
from autotune.comparison.job import shared_scratch
from autotune.core.errors import InputError, os_error_as
from autotune.core.library import traits_of
from autotune.profile.launch.delivery import site_of
from autotune.profile.launch.submission import refuse_submission
from autotune.profile.launch.wrapping import wrap
from autotune.profile.model import Profile
from autotune.profile.precedence import is_disabled
from autotune.profile.store import REMEDY
from autotune.profile.target import optional_part, target_of
from autotune.workloads.tracing.ending import wait_until
from autotune.workloads.tracing.injection import Injected, Variables, inject, write_tracer

LEAST_STEPS = 150
_SILENCE_S = 600
_ACROSS_STARTS = "Compare without --in-job."
_STANDARD_ERROR = 2
_HOOK = {"torch.distributed.distributed_c10d": ".switching"}


@dataclass(frozen=True, kw_only=True)
class Design:
    """What the ranks are told."""

    steps: int = 400
    """From the job's start to the schedule's end."""
    block_steps: int = 5
    seed: int = field(default_factory=lambda: random.getrandbits(32))
    """A new one each time, since one order for all would suit some job's own rhythm."""
    patience_s: float = 30.0
    """How long a rank waits for the others at a meeting. The plugin holds calls for longer."""


@dataclass(frozen=True, kw_only=True)
class RunningJob:
    process: "subprocess.Popen[bytes]"
    folder: Path
    design: Design
    sets: Sequence[RuleSet]
    launch_knobs: Mapping[str, str]
    say: Callable[[str], None]

    def result(self) -> InJobResult:
        """Wait for the end of the schedule, or of the job."""
        # A job whose steps are never seen would otherwise use up its allocation without a word.
        deadline = time.monotonic() + _SILENCE_S
        wait_until(self.process, lambda: is_finished(self.folder) or time.monotonic() > deadline)
        if self.process.poll() is None and not is_finished(self.folder):
            if why := read_records(self.folder, self.design.block_steps).refusal:
                self.say(f"warning: nothing is switched after {_SILENCE_S // 60} minutes: {why}.")
            wait_until(self.process, lambda: is_finished(self.folder))
        has_failed = bool(self.process.returncode)
        record = read_records(self.folder, self.design.block_steps, has_failed=has_failed)
        return InJobResult(sets=self.sets, record=record, launch_knobs=self.launch_knobs)


@contextlib.contextmanager
def started(
    profile: Profile,
    command: Sequence[str],
    design: Design,
    *,
    nodes: int | None = None,
    environ: Mapping[str, str] = os.environ,
    say: Callable[[str], None],
) -> Iterator[RunningJob]:
    """The job, whose output all goes to standard error. The block ends only once it has."""
    target_of(profile)
    if not (library := optional_part(profile.backend, "in_job")):
        title = traits_of(profile.backend).title
        raise InputError(f"{title} cannot switch its rules inside a job.", _ACROSS_STARTS)
    _check(profile, command, environ)
    sets = rule_sets(profile, library.with_fewer_channels)
    wrapped = wrap(
        replace(profile, env={}),
        command,
        environ,
        nodes=nodes,
        files_of=lambda rules: library.files([each.of(rules) for each in sets]),
    )
    if not wrapped.rules:
        why = " ".join(wrapped.conflicts or wrapped.warnings)
        raise InputError(f"no rule would apply, so there is nothing to switch: {why}")
    site = site_of(command, environ)
    with shared_scratch(profile) as scratch:
        folder, env = Path(scratch), {**environ, **wrapped.env}
        variables = Variables({}, {"PYTHONPATH": scratch}, {})
        hooked = _hooked(wrapped.command, env, variables, folder)
        warnings = (*wrapped.mismatches, *wrapped.warnings, *wrapped.conflicts, *hooked.warnings)
        for warning in (*wrapped.fit.warnings, *warnings):
            say(f"warning: {warning}")
        settings = {"tracers": _HOOK, "name": folder.name, **asdict(design)}
        with os_error_as(f"cannot start {command[0]}", "Check its name and AUTOTUNE_CACHE."):
            write_tracer(folder, ("agreement", "switching"), settings, variables)
            process = subprocess.Popen(
                hooked.command, env=env | hooked.env, stdout=_STANDARD_ERROR, close_fds=False
            )
        knobs = {name: value for name, value in profile.env.items() if site.get(name) != value}
        try:
            yield RunningJob(
                process=process,
                folder=folder,
                design=design,
                sets=sets,
                launch_knobs=knobs,
                say=say,
            )
        finally:
            process.wait()


def _hooked(
    command: Sequence[str], env: Mapping[str, str], variables: Variables, folder: Path
) -> Injected:
    """The hook travels as the tracer does, whose remedies do not apply here."""
    if ":" in str(folder):
        raise InputError(f'{folder.parent} has a ":", which PYTHONPATH would misread.', REMEDY)
    try:
        hooked = inject(command, site_of(command, env), variables, folder)
    except InputError as error:
        raise InputError(error.cause, REMEDY) from None
    causes = (text.partition(". ")[0].replace("tracer", "step hook") for text in hooked.warnings)
    return hooked._replace(warnings=[f"{cause}." for cause in causes])


def _check(profile: Profile, command: Sequence[str], environ: Mapping[str, str]) -> None:
    if is_disabled(environ):
        raise InputError("AUTOTUNE_DISABLE is set, so no step would get the profile. Unset it.")
    if not profile.has_rules:
        raise InputError(
            "the profile has no rules, and launch knobs cannot switch inside a job.",
            _ACROSS_STARTS,
        )
    refuse_submission(command, environ, "autotune compare PROFILE --in-job", may_wait=True)
    if not shutil.which(command[0], path=environ.get("PATH")):
        raise InputError(f'cannot run "{command[0]}". Check its name and PATH.')
