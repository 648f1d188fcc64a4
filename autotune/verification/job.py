"""A whole verification, from a profile to its verdicts."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from autotune.backends.base import SimulatedBackend, Trial
from autotune.backends.replay import Replay
from autotune.core.cell import Cell, Scale
from autotune.core.config import DEFAULT, Config
from autotune.core.errors import AutotuneError, InputError
from autotune.core.files import user_cache, write_atomically
from autotune.core.library import traits_of
from autotune.core.measurement import Phase
from autotune.core.spec import Spec
from autotune.evidence.launch_knobs import is_baseline_turn
from autotune.launchers.cluster import Cluster
from autotune.profile.model import Profile, Rule
from autotune.runs.budget import LEAST_CONFIRM_ROUNDS, LEAST_PAIRS
from autotune.runs.folder import RunFolder
from autotune.runs.lifecycle import check_can_open, open_run
from autotune.runs.record import RunKind
from autotune.runs.scope import Scope
from autotune.runs.session import Control, Session
from autotune.verification.judge import Judge, Judgement, Standing
from autotune.verification.plan import Checks, plan_live, plan_simulated
from autotune.verification.reach import RuleCall, further_calls
from autotune.verification.result import Verification

# Looks after the third to the seventh are the five that the intervals allow for.
_FIRST_LOOK, _MOST_ROUNDS = 3, 7
# Only calls that may lose get the launches after the seventh, so those are short.
_MOST_LOSS_ROUNDS = 15
# Intervals across launches need a number of pairs that does not depend on their results.
_MOST_PAIRS = 6
_FIRST_PASS = 0.9


class Rounds:
    def __init__(self, plan: Checks, margin: float, is_env_imported: bool = False) -> None:
        self._plan, self._margin, self._is_env_imported = plan, margin, is_env_imported
        self._reach: dict[Rule, list[RuleCall]] = {rule: [] for rule in plan.rules}
        self._unstarted: dict[Scale, Judgement] = {}

    def run(self, session: Session) -> None:
        if reason := session.runner.why_not_env(self._plan.env):
            self._plan.refuse_env(reason)
        for rule, pairs in self._plan.rules.items():
            self._reach[rule] = further_calls(rule, pairs, session.runner, self._plan.listed)
        if self._plan.env:
            self._run_pairs(session)
        else:
            self._run_alone(session)

    def _run_alone(self, session: Session) -> None:
        for number in range(_MOST_LOSS_ROUNDS):
            judge = self._judge(session)
            due = {
                rule: self._calls(judge, rule, DEFAULT, self._is_due(verdict, number))
                for rule, verdict in self._verdicts(judge)[0].items()
                if verdict.standing is not Standing.FAILED
            }
            if not any(due.values()):
                return
            self._launch(session, Phase.CONFIRM, due, DEFAULT, owed=LEAST_CONFIRM_ROUNDS - number)

    def _calls(self, judge: Judge, rule: Rule, env: Config, with_usual: bool) -> list[RuleCall]:
        usual = [RuleCall(*pair) for pair in self._plan.rules[rule]] if with_usual else []
        return usual + judge.open_calls(rule, env, _FIRST_LOOK)

    def _is_due(self, verdict: Judgement, launches: int) -> bool:
        """Whether a rule's usual calls get another launch."""
        if not _FIRST_LOOK <= launches < _MOST_ROUNDS:
            return launches < _FIRST_LOOK
        if verdict.gain is None or not verdict.is_whole:
            return True
        can_tip = verdict.gain.high > 1 + self._margin or verdict.gain.low < 1 / (1 + self._margin)
        return verdict.standing is Standing.NOT_SHOWN and can_tip

    def _run_pairs(self, session: Session) -> None:
        """Both sides run the rules too, so that they can still be judged if the variables fail."""
        for number in range(2 * _MOST_PAIRS):
            judge = self._judge(session)
            rules, variables = self._verdicts(judge)
            env = DEFAULT if is_baseline_turn(number) else self._plan.env
            due = {
                rule: self._calls(judge, rule, env, with_usual=True)
                for rule, verdict in rules.items()
                if verdict.standing is not Standing.FAILED
            }
            if not (env and variables and variables.standing is Standing.FAILED):
                self._launch(session, Phase.PAIRED, due, env, owed=2 * LEAST_PAIRS - number)

    def _launch(
        self,
        session: Session,
        phase: Phase,
        due: Mapping[Rule, Sequence[RuleCall]],
        env: Config,
        owed: int,
    ) -> None:
        """One launch at each scale. It leaves time for the others that any verdict needs."""
        trials = [
            t for t in self._trials(session, due.values()) if t.cell.scale not in self._unstarted
        ]
        seconds = session.budget.left_s() * (_FIRST_PASS / owed if owed > 1 else 1)
        if 3 * sum(trial.expected_s for trial in trials) < seconds:
            trials = [replace(t, control=bool(t.candidates)) for t in trials]
        for scale, here, own_s in session.turns(trials, session.budget.spent_s() + seconds):
            deployed = Profile(
                backend=session.record.system.backend,
                rules=tuple(rule for rule in due if due[rule] and rule.scale == scale),
            )
            try:
                session.run_round(phase, here, until_s=own_s, env=env, deployed=deployed)
            except InputError:
                raise
            except AutotuneError as error:
                self._unstarted[scale] = _failed_start(session, here[0].cell, error)

    def _trials(self, session: Session, due: Iterable[Sequence[RuleCall]]) -> list[Trial]:
        """When time is short, what was begun comes first, then one usual call of every rule."""
        costs, measurements = session.budget.costs, session.measurements
        begun = {(m.cell, m.variant) for m in (*measurements, *measurements.varied) if m.time_us}
        placed = [
            (
                place,
                Trial(
                    cell=cell,
                    candidates=(config,),
                    variant=variant,
                    expected_s=costs.confirmation_s(cell),
                ),
            )
            for calls in due
            for place, (cell, config, variant) in enumerate(calls)
        ] + [
            (1, Trial(cell=cell, expected_s=costs.seconds(cell, thorough=True)))
            for cell in self._plan.others
        ]

        def urgency(entry: tuple[int, Trial]) -> tuple[bool, bool, int, float]:
            place, trial = entry
            return trial.key not in begun, bool(trial.variant), place, trial.expected_s

        return [trial for _, trial in sorted(placed, key=urgency)]

    def _judge(self, session: Session) -> Judge:
        plan, system = self._plan, session.record.system
        return Judge(
            session.measurements,
            plan.rules,
            plan.others,
            reach=self._reach,
            env=plan.env,
            margin=self._margin,
            refusal_is_fatal=not traits_of(system.backend).falls_back
            and "replayed" not in system.labels,
            is_env_imported=self._is_env_imported,
        )

    def verdicts(self, session: Session) -> tuple[dict[Rule, Judgement], Judgement | None]:
        return self._verdicts(self._judge(session))

    def _verdicts(self, judge: Judge) -> tuple[dict[Rule, Judgement], Judgement | None]:
        rules, variables = judge.verdicts()
        variables = _refusal(self._plan) or variables
        return {
            rule: verdict if verdict.standing.is_bad else self._unstarted.get(rule.scale, verdict)
            for rule, verdict in rules.items()
        }, variables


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
    spec.check_options_suit(profile.backend)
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
        rules={rule: unchecked(checks.skipped.get(rule, "")) for rule in checks.listed},
        env=(_refusal(checks) or unchecked(checks.env_skipped)) if profile.env else None,
    )
    if not (checks.backend and (checks.rules or checks.env)):
        return result
    scope = Scope(backend=checks.backend, weights=dict.fromkeys(checks.cells(), 1.0))
    rounds = Rounds(checks, spec.margin, profile.has_imported_env)
    with open_run(folder, RunKind.VERIFY, spec) as run:
        if session := run.measure(scope, control, rounds.run):
            result = _with_verdicts(result, checks, rounds, session)
            text = json.dumps(result.document(), indent=2) + "\n"
            write_atomically(folder.verification_path, text)
    return result


def _refusal(checks: Checks) -> Judgement | None:
    return Judgement(Standing.FAILED, checks.env_unsafe) if checks.env_unsafe else None


def _with_verdicts(
    unchecked: Verification, checks: Checks, rounds: Rounds, session: Session
) -> Verification:
    (rules, env), notes = rounds.verdicts(session), []
    if env and checks.env_skipped:
        notes.append(f"Only some variables were checked: {checks.env_skipped}.")
        env = replace(env, is_whole=False)
    if env and env.is_dropped and rules:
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


def _failed_start(session: Session, cell: Cell, error: AutotuneError) -> Judgement:
    """Fail the rules of a scale whose ranks start only without the exported files."""
    try:
        starts = bool(session.measure_defaults(Phase.SEARCH, [cell]))
    except AutotuneError:
        starts = False
    return Judgement(Standing.FAILED if starts else Standing.NOT_CHECKED, str(error))
