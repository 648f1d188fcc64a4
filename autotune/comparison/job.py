"""Run a job in alternating pairs for each variant, then find what the profile did there."""

import contextlib
import os
import shutil
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from autotune.comparison.paired_runs import Change, RunPair, paired_change
from autotune.comparison.progress import ARMS, FailedRun, SavedPairs, VariantRuns
from autotune.comparison.runs import Metric, MetricError, RunError, run_once
from autotune.comparison.variations import Variant
from autotune.core.errors import InputError, plural
from autotune.core.secrets import for_the_record, redacted
from autotune.profile.audit import audit_job
from autotune.profile.bridges import marked
from autotune.profile.document import to_json
from autotune.profile.launch.command import settings_in
from autotune.profile.launch.guard import guarding
from autotune.profile.launch.scale import nodes_of, tasks_of
from autotune.profile.launch.submission import refuse_submission
from autotune.profile.launch.wrapping import Wrapped, wrap
from autotune.profile.model import Profile, Rule
from autotune.profile.precedence import is_disabled
from autotune.profile.store import digest, shared_places
from autotune.profile.target import target_of
from autotune.workloads.tracing.capture import NO_TRACE, Capture, Captured
from autotune.workloads.tracing.mpi_assumptions import why_partial
from autotune.workloads.tracing.mpi_records import RankCalls, count_calls


@dataclass(frozen=True, kw_only=True)
class Firing:
    fired: bool | None = None
    """None where it is not known."""
    method: str | None = None
    """`audit`, or `trace` for calls that were only looked up in the profile."""
    detail: str
    hits: Mapping[Rule, int] = field(default_factory=dict)


NO_RULES = Firing(fired=False, detail="no rule of the profile applies to this job")


def from_audit(folder: Path, profile: Profile) -> Firing:
    try:
        audit = audit_job(folder, library=profile.backend)
    except InputError as error:
        return Firing(detail=str(error))
    if not audit.processes:
        return Firing(detail=f"{audit.problems[0]} Every node must see {folder.parents[1]}")
    doubts = " ".join([*audit.problems, *audit.notes]).rstrip(".")
    if doubts and not audit.hits:
        return Firing(detail=doubts)
    counted = f"rules decided {audit.hits:,} of {plural(audit.calls, 'call')} over all ranks"
    return Firing(
        fired=audit.hits > 0,
        method="audit",
        detail=f"{counted}, by the plugin's audit of an untimed run{doubts and f'; {doubts}'}",
        hits={marked(use.rule, profile): use.hits for use in audit.rules if use.hits},
    )


def from_trace(records: Sequence[RankCalls], rules: Sequence[Rule]) -> Firing:
    """Look up a traced run's calls in the deployed rules, for a library that has no audit."""
    if not records:
        return Firing(detail="MPI keeps no count, and the traced run showed no MPI collective")
    if lacking := [record for record in records if record.lacking]:
        lost = f"{plural(len(lacking), 'rank')} did not have the profile's {lacking[0].lacking}"
        return Firing(detail=f"{lost}. Check that no script unsets or changes it")
    calls, unusual = count_calls(records), 0
    hits: Counter[Rule] = Counter()
    for (collective, ranks, size, is_plain), count in calls.items():
        for rule in rules:
            is_alike = (collective, ranks) == (rule.collective, rule.ranks)
            if is_alike and rule.min_bytes <= size <= rule.max_bytes:
                if is_plain:
                    hits[rule] += count
                else:
                    unusual += count
                break
    is_cut = any(record.is_cut for record in records)
    gap = "only its first calls were recorded" if is_cut else why_partial(records)
    parts = [
        f"they cover {hits.total():,} of {plural(calls.total(), 'call')} over the ranks of an "
        "untimed, traced run"
    ]
    if unusual:
        parts.append(f"{unusual:,} more have an MPI_Op or a send count that may keep the default")
    if gap:
        parts.append(gap)
    if hits:
        parts.append("MPI does not say which algorithm it ran")
    fired = True if hits else None if unusual or gap else False
    return Firing(fired=fired, method="trace", detail="; ".join(parts), hits=hits)


@dataclass(frozen=True, kw_only=True)
class VariantResult:
    variant: Variant
    runs: VariantRuns
    change: Change
    firing: Firing
    launch_settings: dict[str, str]
    """The profile's variables that differ between the two runs of a pair."""
    trace: Captured | None

    @property
    def doubt(self) -> str | None:
        """Why a difference that the interval shows is not to be believed."""
        is_idle = self.firing.fired is False and not self.launch_settings
        if is_idle and self.firing is NO_RULES and not self.change.low <= 1 <= self.change.high:
            return "both arms ran the same settings, so this is the machine's noise"
        if is_idle and self.change.low > 1:
            return "nothing in the profile explains a gain"
        # One failure is what a bad node does to either arm.
        if self.runs.failed("tuned") > self.runs.failed("default") + 1 and self.change.high >= 1:
            return "the job fails more often with the profile"
        return None

    @property
    def verdict(self) -> str:
        return "inconclusive" if self.doubt else self.change.verdict


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """What to compare, and how."""

    profile: Profile
    variants: Sequence[Variant]
    metric: Metric
    pairs: int
    limit_s: float
    nodes: int | None = None
    keep_traces: bool = False
    environ: Mapping[str, str] = field(default_factory=lambda: dict(os.environ))

    @contextlib.contextmanager
    def run(self, say: Callable[[str], None]) -> Iterator[list[VariantResult]]:
        """Measure each variant. `say` gets warnings and progress. Traces end with the block."""
        self._check(say)
        with shared_scratch(self.profile) as scratch:
            path = Path(scratch).with_name(f"compare-{self._identity()}.json")
            saved = SavedPairs(path, len(self.variants))
            if saved.pairs:
                say(f"Resuming after {plural(saved.pairs, 'pair')}. To start over, delete {path}")
            try:
                yield [
                    self._measure(variant, runs, Path(scratch, str(number)), saved.save, say)
                    for number, (variant, runs) in enumerate(
                        zip(self.variants, saved.variants, strict=True)
                    )
                ]
            except BaseException:
                if saved.pairs:
                    with contextlib.suppress(OSError):  # The terminal may be gone.
                        say(f"Saved {plural(saved.pairs, 'pair')}. The same command resumes.")
                raise
            saved.discard()

    def _identity(self) -> str:
        """A name for all that must be unchanged if earlier pairs are to count."""
        commands = [variant.command for variant in self.variants]
        programs = [
            (word, os.stat(word).st_mtime_ns)
            for command in commands
            for word in command
            if os.path.isfile(word) and (word.endswith((".py", ".sh")) or os.access(word, os.X_OK))
        ]
        metric = self.metric.pattern and self.metric.pattern.pattern, self.metric.higher_is_better
        env = for_the_record(self.environ)
        for name in ("SLURM_JOB_ID", "SLURM_JOB_NODELIST", "CUDA_VISIBLE_DEVICES"):
            env.pop(name, None)  # Another allocation of the same size will do.
        sizes = [(nodes_of(each, self.environ), tasks_of(each, self.environ)) for each in commands]
        site = os.getcwd(), self.nodes, sizes, env
        parts = to_json(self.profile), commands, programs, metric, self.metric.warmup, site
        return digest(ascii(parts).encode())

    def _check(self, say: Callable[[str], None]) -> None:
        """Refuse bad input and give all warnings before the first run."""
        if is_disabled(self.environ):
            raise InputError("AUTOTUNE_DISABLE is set, so no run would get the profile. Unset it.")
        messages: list[str] = []
        for variant in self.variants:
            words = variant.command
            refuse_submission(words, self.environ, "autotune compare PROFILE", may_wait=False)
            if not shutil.which(variant.command[0], path=self.environ.get("PATH")):
                raise InputError(f'cannot run "{variant.command[0]}". Check its name and PATH.')
            wrapped = wrap(self.profile, variant.command, self.environ, nodes=self.nodes)
            warnings = (*wrapped.mismatches, *wrapped.warnings, *wrapped.conflicts)
            messages += [f"warning: {text}" for text in (*wrapped.fit.warnings, *warnings)]
            messages += [f"note: {note}" for note in wrapped.notes]
            if wrapped.rules and not self._changes(variant, wrapped):
                raise InputError(
                    "this profile is already in the environment, so both runs would have it. "
                    "Start from a shell that has not loaded it."
                )
        for message in dict.fromkeys(messages):
            say(message)

    def _changes(self, variant: Variant, wrapped: Wrapped) -> dict[str, str]:
        site = {**self.environ, **settings_in(variant.command)}
        return {name: value for name, value in wrapped.env.items() if site.get(name) != value}

    def _measure(
        self,
        variant: Variant,
        runs: VariantRuns,
        folder: Path,
        save: Callable[[], None],
        say: Callable[[str], None],
    ) -> VariantResult:
        label = f"{variant}, " if variant.values else ""
        firing, trace = self._observe(variant, runs, folder, label, say)
        wrapped = wrap(self.profile, variant.command, self.environ, nodes=self.nodes)
        arms = {
            "tuned": (wrapped.command, {**self.environ, **wrapped.env}),
            "default": (self._guarded_alike(variant, wrapped), dict(self.environ)),
        }
        spoiled = 0
        while (number := len(runs.pairs) + 1) <= self.pairs:
            found, errors = {}, {}
            # Alternating cancels drift. Both run even if one fails, which shows whose fault it is.
            for arm in ARMS if number % 2 else reversed(ARMS):
                name = f"the run {ARMS[arm]} ({label}pair {number})"
                try:
                    found[arm] = run_once(*arms[arm], self.metric, self.limit_s, name)
                except RunError as error:
                    errors[arm] = error
            runs.failures += [FailedRun(arm, error.summary) for arm, error in errors.items()]
            if not errors:
                runs.pairs.append(RunPair(**found))
            save()
            spoiled = spoiled + 1 if errors else 0
            if spoiled > 1 or not (found or runs.pairs):
                ran = f" The job ran {ARMS[next(iter(found))]}." if found else ""
                reason = errors.get("default") or errors["tuned"]
                raise RunError(f"{reason}\nGave up on {label}pair {number}.{ran} {runs.tally()}")
            for failure in errors.values():
                say(f"warning: {failure}")
            values = ", ".join(f"{found[a].value:.5g} {ARMS[a]}" for a in sorted(found))
            outcome = "spoiled, so it is run again" if errors else values
            say(f"{label}pair {number} of {self.pairs}: {outcome}")
        changed = self._changes(variant, wrapped)
        return VariantResult(
            variant=variant,
            runs=runs,
            change=paired_change(
                runs.pairs, higher_is_better=self.metric.higher_is_better, among=len(self.variants)
            ),
            firing=firing,
            launch_settings={
                name: redacted(name, value)
                for name, value in self.profile.env.items()
                if name in changed
            },
            trace=trace,
        )

    def _guarded_alike(self, variant: Variant, wrapped: Wrapped) -> list[str]:
        """The default's command, with a shell in front of each rank where the profile has one."""
        if wrapped.command.count("/bin/sh") == variant.command.count("/bin/sh"):
            return variant.command
        architecture = None if wrapped.elsewhere else wrapped.architecture
        return guarding(variant.command, [os.devnull], self.environ, architecture)

    def _observe(
        self,
        variant: Variant,
        runs: VariantRuns,
        folder: Path,
        label: str,
        say: Callable[[str], None],
    ) -> tuple[Firing, Captured | None]:
        """Run once with the profile, untimed, and see what its rules do.

        So neither arm pays for the cold start, the audit or the tracer.
        """
        audit, variable = folder / "audit", target_of(self.profile).audit_variable
        audit.mkdir(parents=True)
        audited = {**self.environ, variable: str(audit)} if variable else self.environ
        wrapped = wrap(self.profile, variant.command, audited, nodes=self.nodes)
        env, trace = {**self.environ, **wrapped.env}, None
        is_traced = self.keep_traces or bool(wrapped.rules and not variable)
        name = f"the {'traced' if is_traced else 'first'} run, with the profile,"
        say(f"{label}one run first, {'traced and ' if is_traced else ''}not timed")
        try:
            if is_traced:
                rules = {each: env[each] for each in wrapped.rule_variables}
                with Capture(wrapped.command, env, folder / "trace", expected=rules) as capture:
                    run_once(capture.command, env | capture.env, self.metric, self.limit_s, name)
                    trace, records = capture.collect(), capture.mpi_records()
            else:
                run_once(wrapped.command, env, self.metric, self.limit_s, name)
        except MetricError:
            raise
        except (RunError, InputError) as error:
            say(f"warning: {error}")
            if isinstance(error, RunError):
                runs.failures.append(FailedRun("tuned", f"{error.summary} in the untimed run"))
            return Firing(detail="the untimed run failed") if wrapped.rules else NO_RULES, None
        if trace is None and self.keep_traces:
            say(f"warning: {NO_TRACE}")
        if not wrapped.rules:
            return NO_RULES, trace
        if variable:
            return from_audit(audit, self.profile), trace
        return from_trace(records, wrapped.rules), trace


def shared_scratch(profile: Profile) -> tempfile.TemporaryDirectory[str]:
    """A folder for the ranks to write to. It goes where the rules go, which all nodes see."""
    for place in shared_places(profile):
        with contextlib.suppress(OSError):
            place.mkdir(parents=True, exist_ok=True)
            return tempfile.TemporaryDirectory(None, "compare-", place, ignore_cleanup_errors=True)
    raise InputError(
        f"cannot write to {place}. Set AUTOTUNE_CACHE to a folder that every node can write."
    )
