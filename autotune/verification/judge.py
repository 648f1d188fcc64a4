"""Whether a profile's rules and variables still beat the default, from fresh launches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from autotune.core.cell import Cell
from autotune.core.config import DEFAULT, Config
from autotune.core.errors import plural
from autotune.core.measurement import Gain, Measurement, Pair, Status
from autotune.core.measurement_set import Measurements
from autotune.core.units import format_size
from autotune.evidence.confirmation import Evidence
from autotune.evidence.launch_knobs import is_clearly_slower, paired
from autotune.evidence.noise import QUANTILE
from autotune.profile.model import Rule
from autotune.runs.budget import LEAST_CONFIRM_ROUNDS, LEAST_PAIRS

# The chance that noise alone fails a profile, shared out among all that is tested in it.
_FALSE_ALARM = 0.01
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


_OUT_OF_BUDGET = Judgement(Standing.NOT_CHECKED, "out of budget: give a larger --budget")


class Judge:
    """`plan` gives the pairs at which each rule is measured, and `others` cells with no rule."""

    def __init__(
        self,
        measurements: Measurements,
        plan: Mapping[Rule, Sequence[Pair]],
        others: Sequence[Cell],
        *,
        env: Config,
        margin: float,
        refusal_is_fatal: bool,
    ) -> None:
        self._plan, self._others, self._env, self._margin = plan, others, env, margin
        self._refusal_is_fatal = refusal_is_fatal
        self._inside = {e: Evidence(measurements.comparisons(e)) for e in {env, DEFAULT}}
        self._across = Evidence(paired(measurements, env))
        self._failures = {
            (m.env, m.cell, m.config): m
            for m in measurements
            if m.status.is_fault or m.status is Status.UNAVAILABLE
        }
        tests = len(plan) + sum(map(len, plan.values())) + len(others)
        self._strict = max(QUANTILE, 1 - _FALSE_ALARM / max(tests, 1))

    def verdicts(self) -> tuple[dict[Rule, Judgement], Judgement | None]:
        """For each rule, and for the variables. If those are bad, rules stand without them."""
        within = {rule: self._within_launches(rule, self._env) for rule in self._plan}
        if not self._env:
            return within, None
        env = self._variables(within)
        if env.standing.is_bad:
            return {rule: self._within_launches(rule, DEFAULT) for rule in self._plan}, env
        return {
            rule: verdict
            if verdict.standing.is_bad or not verdict.gain
            else self._weigh(self._across, self._plan[rule], LEAST_PAIRS)
            for rule, verdict in within.items()
        }, env

    def _within_launches(self, rule: Rule, env: Config) -> Judgement:
        pairs = self._plan[rule]
        own = [m for pair in pairs if (m := self._failures.get((env, *pair)))]
        for m in own:
            if m.status.is_fault or self._refusal_is_fatal:
                return Judgement(Standing.FAILED, _fault(m, format_size(m.cell.bytes)))
        verdict = self._weigh(self._inside[env], pairs, LEAST_CONFIRM_ROUNDS)
        if verdict.gain:
            return verdict
        if own:
            return Judgement(Standing.NOT_CHECKED, own[0].detail or "it is not available here")
        for cell, _ in pairs:
            if m := self._failures.get((env, cell, DEFAULT)):
                where = format_size(cell.bytes)
                return Judgement(Standing.NOT_CHECKED, f"the default {_fault(m, where)}")
        return verdict

    def _weigh(self, evidence: Evidence, planned: Sequence[Pair], least: int) -> Judgement:
        pairs = [pair for pair in planned if evidence.launches(pair) >= least]
        if not pairs:
            return _OUT_OF_BUDGET
        gain, is_whole = evidence.gain(pairs), len(pairs) == len(planned)
        slower = [
            pair for pair in pairs if is_clearly_slower(self._corrected_gain(evidence, [pair]))
        ]
        detail = "" if is_whole else f"only {len(pairs)} of {len(planned)} sizes were measured"
        if is_clearly_slower(self._corrected_gain(evidence, pairs)) and gain.high < 1:
            standing = Standing.LOSES
        elif slower:
            worst = min(slower, key=evidence.log_gain)
            standing = Standing.LOSES
            detail = f"{evidence.gain([worst])} at {format_size(worst[0].bytes)}"
        elif evidence.is_confirmed(pairs, self._margin):
            standing = Standing.HOLDS
        else:
            standing = Standing.NOT_SHOWN
            if gain.high < 1:
                detail = "it may be slower, but not beyond doubt"
        return Judgement(
            standing, detail, gain, tuple(sorted(c.bytes for c, _ in pairs)), is_whole
        )

    def _corrected_gain(self, evidence: Evidence, pairs: Sequence[Pair]) -> Gain:
        """The gain, with its interval widened for the number of tests (Bonferroni)."""
        noise = evidence.noise(pairs[0][0].scale)
        return noise.gain([evidence.ratios[pair] for pair in pairs], self._strict)

    def _variables(self, within: Mapping[Rule, Judgement]) -> Judgement:
        """The job as it would be deployed, less the bad rules, against the untouched default."""
        for (env, cell, config), m in self._failures.items():
            if env and not config and (DEFAULT, cell, DEFAULT) not in self._failures:
                return Judgement(Standing.FAILED, _fault(m, str(cell)))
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
        gains = evidence.is_confirmed(pairs, self._margin) or (faster and gain.speedup > 1)
        if gains:
            standing = Standing.HOLDS
        elif slower or is_clearly_slower(self._corrected_gain(evidence, pairs)):
            standing = Standing.LOSES
        else:
            standing = Standing.NOT_SHOWN
        detail = f"of {plural(len(pairs), 'cell')}, {faster} clearly faster and {slower} slower"
        return Judgement(standing, detail, gain, is_whole=len(pairs) == len(planned))


def _fault(m: Measurement, where: str) -> str:
    what = _FAULTS.get(m.status, "was refused")
    return f"{what} at {where}{f': {m.detail}' if m.detail else ''}"
