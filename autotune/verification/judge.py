"""Whether a profile's rules and variables still beat the default, from fresh launches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from statistics import geometric_mean

from autotune.core.cell import Cell
from autotune.core.config import DEFAULT, Config
from autotune.core.errors import plural
from autotune.core.gain import Gain
from autotune.core.measurement import CallVariant, Measurement, Pair, Status
from autotune.core.measurement_set import Measurements
from autotune.evidence.confirmation import Evidence
from autotune.evidence.launch_knobs import is_clearly_slower, paired
from autotune.evidence.survey import CLEARLY_SLOWER
from autotune.profile.model import WARM_HEAP, Rule
from autotune.runs.budget import LEAST_CONFIRM_ROUNDS, LEAST_PAIRS
from autotune.verification.reach import RuleCall, cut_back

# The chance that noise alone fails a profile, shared out among all that is tested in it.
_FALSE_ALARM = 0.01
_LARGE_LOSS = 1.25
_LOSSES_NAMED = 3
# A rule holds at the level of the 95% interval that is shown beside it.
_INTERVAL_TAIL = 0.025
_FAULTS = {Status.CRASHED: "crashed", Status.HUNG: "hung", Status.WRONG: "gave wrong data"}


class Standing(StrEnum):
    HOLDS = "holds"
    NOT_SHOWN = "no longer shown to gain"
    LOSES = "loses"
    FAILED = "failed"
    NOT_CHECKED = "not checked"

    @property
    def is_bad(self) -> bool:
        return self in (Standing.LOSES, Standing.FAILED)


@dataclass(frozen=True)
class Judgement:
    standing: Standing
    detail: str = ""
    gain: Gain | None = None
    measured_bytes: tuple[int, ...] = ()
    is_whole: bool = True
    """Whether every size that was planned got its launches."""
    checked_bytes: tuple[int, ...] = ()
    gains_only_in: str | None = None
    losses: Mapping[RuleCall, Gain] = field(default_factory=dict)
    """Where it is shown to lose, the worst first."""
    parts: tuple[Rule, ...] = ()
    """What still holds of a rule that loses."""
    is_unearned: bool = False
    """Imported variables were measured and did not gain, so nothing speaks for them."""

    @property
    def is_dropped(self) -> bool:
        return self.standing.is_bad or self.is_unearned

    def renew(self, rule: Rule) -> Rule:
        """Give a rule this evidence."""
        return replace(
            rule,
            gain=self.gain,
            measured_bytes=self.measured_bytes,
            checked_bytes=self.checked_bytes,
            gains_only_in=self.gains_only_in,
            predicted=None,
        )


_OUT_OF_BUDGET = Judgement(Standing.NOT_CHECKED, "out of budget: give a larger --budget")


class Judge:
    """Judges a profile by its measurements so far.

    `plan` gives the pairs at which each rule must gain, `reach` the further calls in which it must
    not lose, and `others` cells with no rule.
    """

    def __init__(
        self,
        measurements: Measurements,
        plan: Mapping[Rule, Sequence[Pair]],
        others: Sequence[Cell],
        *,
        reach: Mapping[Rule, Sequence[RuleCall]],
        env: Config,
        margin: float,
        refusal_is_fatal: bool,
        is_env_imported: bool = False,
    ) -> None:
        self._plan, self._others, self._env, self._margin = plan, others, env, margin
        self._reach, self._refusal_is_fatal = reach, refusal_is_fatal
        self._is_env_imported = is_env_imported
        self._inside = {
            (e, variant): Evidence(measurements.comparisons(e, variant=variant))
            for e in {env, DEFAULT}
            for variant in CallVariant
        }
        self._across = Evidence(paired(measurements, env))
        self._failures = {
            (m.env, RuleCall(m.cell, m.config, m.variant)): m
            for m in (*measurements, *measurements.varied)
            if m.status.is_fault or m.status is Status.UNAVAILABLE
        }
        tests = len(plan) + sum(map(len, (*plan.values(), *reach.values()))) + len(others)
        self._strict = _FALSE_ALARM / max(tests, 1)

    def verdicts(self) -> tuple[dict[Rule, Judgement], Judgement | None]:
        """Judge each rule and the variables. If those are dropped, rules are judged alone."""
        within = {rule: self._within_launches(rule, self._env) for rule in self._plan}
        if not self._env:
            return within, None
        env = self._variables(within)
        if env.is_dropped:
            return {rule: self._within_launches(rule, DEFAULT) for rule in self._plan}, env
        return {
            rule: verdict
            if verdict.standing is Standing.FAILED or not verdict.gain
            else self._with_variables(rule, verdict)
            for rule, verdict in within.items()
        }, env

    def open_calls(self, rule: Rule, env: Config, least: int) -> list[RuleCall]:
        """The further calls that have too few launches, or that may lose but not beyond doubt."""
        calls = self._runnable(rule, env)
        gains = self._gains(calls, env, least)
        return [
            call
            for call in calls
            if call not in gains or (_may_lose(gains[call]) and not self._loses(call, env))
        ]

    def _within_launches(self, rule: Rule, env: Config) -> Judgement:
        usual = [RuleCall(*pair) for pair in self._plan[rule]]
        own = {c: m for c in (*usual, *self._reach[rule]) if (m := self._failures.get((env, c)))}
        for call, m in own.items():
            if m.status.is_fault or self._refusal_is_fatal:
                return Judgement(Standing.FAILED, _fault(m, str(call)))
        evidence = self._inside[env, CallVariant.USUAL]
        verdict = self._judge(rule, env, evidence, LEAST_CONFIRM_ROUNDS)
        if verdict.gain:
            return verdict
        if refused := next(filter(None, map(own.get, usual)), None):
            return Judgement(Standing.NOT_CHECKED, refused.detail or "it is not available here")
        for call in usual:
            if m := self._failures.get((env, call._replace(config=DEFAULT))):
                return Judgement(Standing.NOT_CHECKED, f"the default {_fault(m, str(call))}")
        return verdict

    def _with_variables(self, rule: Rule, within: Judgement) -> Judgement:
        """Judge a rule and the variables together against the untouched default."""
        together = self._judge(rule, self._env, self._across, LEAST_PAIRS)
        if within.standing is not Standing.LOSES:
            return together
        # A gain that the variables bring must not bring back what the rule loses by itself.
        ranges = {(part.min_bytes, part.max_bytes) for part in within.parts}
        parts = tuple(p for p in together.parts if (p.min_bytes, p.max_bytes) in ranges)
        return replace(within, parts=parts)

    def _judge(self, rule: Rule, env: Config, evidence: Evidence, least: int) -> Judgement:
        """Weigh a rule's gain by `evidence`, and its further calls by the launches of `env`."""
        verdict = self._weigh(evidence, self._plan[rule], least)
        if not verdict.gain:
            return verdict
        calls = self._runnable(rule, env)
        gains = self._gains(calls, env, LEAST_CONFIRM_ROUNDS)
        if losses := {**verdict.losses, **{c: gains[c] for c in gains if self._loses(c, env)}}:
            losses = _worst_first(losses)
            parts = self._parts(rule, env, evidence, least)
            verdict = replace(
                verdict,
                standing=Standing.LOSES,
                detail=_where(losses),
                losses=losses,
                parts=tuple(v.renew(p) for p, v in parts.items() if v.standing is Standing.HOLDS),
                # A part that is in doubt keeps the rule's usual calls going.
                is_whole=all(v.standing is not Standing.NOT_SHOWN for v in parts.values()),
            )
            return self._described(verdict, gains)
        suspects = _worst_first({c: gain for c, gain in gains.items() if _looks_slower(gain)})
        if suspects and verdict.standing is not Standing.LOSES:
            detail = f"it may be slower, but not beyond doubt: {_where(suspects)}"
            verdict = replace(verdict, standing=Standing.NOT_SHOWN, detail=detail)
        elif len(gains) < len(calls):
            detail = f"only {len(gains)} of {len(calls)} other sizes and variants were measured"
            verdict = replace(verdict, detail=verdict.detail or detail, is_whole=False)
        return self._described(verdict, gains)

    def _parts(
        self, rule: Rule, env: Config, evidence: Evidence, least: int
    ) -> dict[Rule, Judgement]:
        """Cut a losing rule back, and judge each part by itself."""
        pairs, calls = self._plan[rule], self._runnable(rule, env)
        usual = {RuleCall(*p): evidence.gain([p]) for p in pairs if evidence.launches(p) >= least}
        further = self._gains(calls, env, LEAST_CONFIRM_ROUNDS)
        gains, tried = usual | further, [*(RuleCall(*pair) for pair in pairs), *calls]
        # Once a rule is known to lose, what may lose too is not kept either.
        bad = {c.cell.bytes for c in tried if c not in gains or _looks_slower(gains[c])}
        parts = {}
        for part in cut_back(rule, {call.cell.bytes for call in tried}, bad):
            verdict = self._weigh(evidence, [p for p in pairs if part.covers(p[0])], least)
            own = {call: gain for call, gain in further.items() if part.covers(call.cell)}
            parts[part] = self._described(verdict, own)
        return parts

    def _described(self, verdict: Judgement, gains: Mapping[RuleCall, Gain]) -> Judgement:
        """Add the further sizes that do not lose, and whether a fresh heap takes the gain away."""
        slower = {call.cell.bytes for call in gains if _looks_slower(gains[call])}
        checked = {call.cell.bytes for call in gains} - slower - {*verdict.measured_bytes}
        fresh = [
            gain.speedup
            for call, gain in gains.items()
            if call.variant is CallVariant.FRESH_HEAP and call.cell.bytes in verdict.measured_bytes
        ]
        needs_warm = fresh and geometric_mean(fresh) < 1 + self._margin
        return replace(
            verdict,
            checked_bytes=tuple(sorted(checked)),
            gains_only_in=WARM_HEAP if needs_warm and verdict.standing is Standing.HOLDS else None,
        )

    def _runnable(self, rule: Rule, env: Config) -> list[RuleCall]:
        """The further calls, less those in which the rule or the default cannot run."""
        return [
            call
            for call in self._reach[rule]
            if (env, call) not in self._failures
            and (env, call._replace(config=DEFAULT)) not in self._failures
        ]

    def _gains(self, calls: Sequence[RuleCall], env: Config, least: int) -> dict[RuleCall, Gain]:
        return {
            call: evidence.gain([call.pair])
            for call in calls
            if (evidence := self._inside[env, call.variant]).launches(call.pair) >= least
        }

    def _loses(self, call: RuleCall, env: Config) -> bool:
        evidence = self._inside[env, call.variant]
        return is_clearly_slower(self._corrected_gain(evidence, [call.pair]))

    def _weigh(self, evidence: Evidence, planned: Sequence[Pair], least: int) -> Judgement:
        pairs = [pair for pair in planned if evidence.launches(pair) >= least]
        if not pairs:
            return _OUT_OF_BUDGET
        gain, is_whole = evidence.gain(pairs), len(pairs) == len(planned)
        losses = {
            RuleCall(*pair): evidence.gain([pair])
            for pair in pairs
            if is_clearly_slower(self._corrected_gain(evidence, [pair]))
        }
        detail = "" if is_whole else f"only {len(pairs)} of {len(planned)} sizes were measured"
        if losses or (is_clearly_slower(self._corrected_gain(evidence, pairs)) and gain.high < 1):
            standing = Standing.LOSES
        elif evidence.is_confirmed(pairs, self._margin, _INTERVAL_TAIL):
            standing = Standing.HOLDS
        else:
            standing = Standing.NOT_SHOWN
            if gain.high < 1:
                detail = "it may be slower, but not beyond doubt"
        sizes = tuple(sorted(cell.bytes for cell, _ in pairs))
        return Judgement(standing, detail, gain, sizes, is_whole, losses=losses)

    def _corrected_gain(self, evidence: Evidence, pairs: Sequence[Pair]) -> Gain:
        """The gain, with its interval widened for the number of tests (Bonferroni)."""
        return evidence.pooled(pairs).gain(self._strict)

    def _variables(self, within: Mapping[Rule, Judgement]) -> Judgement:
        """The job as it would be deployed, less the bad rules, against the untouched default."""
        for (env, call), m in self._failures.items():
            if env and not (m.config or m.variant) and (DEFAULT, call) not in self._failures:
                return Judgement(Standing.FAILED, _fault(m, str(m.cell)))
        planned = [(cell, DEFAULT) for cell in self._others] + [
            (cell, config if verdict.gain and not verdict.standing.is_bad else DEFAULT)
            for rule, verdict in within.items()
            for cell, config in self._plan[rule]
        ]
        evidence = self._across
        pairs = [pair for pair in planned if evidence.launches(pair) >= LEAST_PAIRS]
        if not pairs:
            return _OUT_OF_BUDGET
        gain, cells = (
            evidence.gain(pairs),
            [self._corrected_gain(evidence, [pair]) for pair in pairs],
        )
        slower = sum(map(is_clearly_slower, cells))
        faster = sum(cell.is_worth_shipping(self._margin) for cell in cells)
        # A knob often acts on a few sizes only, which the mean over all cells hides.
        gains = evidence.is_confirmed(pairs, self._margin, _INTERVAL_TAIL) or (
            faster and gain.speedup > 1
        )
        # A tuned profile's slower cells were accepted by its author, and imported ones never were.
        if gains and not (slower and self._is_env_imported):
            standing = Standing.HOLDS
        elif slower or is_clearly_slower(self._corrected_gain(evidence, pairs)):
            standing = Standing.LOSES
        else:
            standing = Standing.NOT_SHOWN
        detail = f"of {plural(len(pairs), 'cell')}, {faster} clearly faster and {slower} slower"
        if slower:
            worst, (cell, _) = min(
                zip(cells, pairs, strict=True),
                key=lambda entry: (not is_clearly_slower(entry[0]), entry[0].speedup),
            )
            detail += f", the worst {worst.speedup:.2f}x for {cell}"
        if is_unearned := self._is_env_imported and standing is Standing.NOT_SHOWN:
            detail += ", so --prune leaves them out"
        is_whole = len(pairs) == len(planned)
        return Judgement(standing, detail, gain, is_whole=is_whole, is_unearned=is_unearned)


def _looks_slower(gain: Gain) -> bool:
    return gain.speedup < 1 / CLEARLY_SLOWER


def _may_lose(gain: Gain) -> bool:
    """Whether it looks slower, or its interval is wide enough to hide a large loss."""
    return _looks_slower(gain) or gain.low < 1 / _LARGE_LOSS


def _worst_first(gains: Mapping[RuleCall, Gain]) -> dict[RuleCall, Gain]:
    return dict(sorted(gains.items(), key=lambda item: item[1].speedup))


def _where(losses: Mapping[RuleCall, Gain]) -> str:
    places = [f"{gain} at {call}" for call, gain in losses.items()]
    more = [f"and {len(places) - _LOSSES_NAMED} more"] if places[_LOSSES_NAMED:] else []
    return "; ".join(places[:_LOSSES_NAMED] + more)


def _fault(m: Measurement, where: str) -> str:
    what = _FAULTS.get(m.status, "was refused")
    return f"{what} at {where}{f': {m.detail}' if m.detail else ''}"
