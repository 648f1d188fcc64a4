"""The verdict of a comparison inside a job, and the arm to keep, as words and as data."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from scipy.special import bdtrc

from autotune.comparison.in_job.arms import RuleSet
from autotune.comparison.in_job.estimate import ArmFit, TimedStep, fit_arms
from autotune.comparison.in_job.records import JobRecord
from autotune.comparison.paired_runs import CONFIDENCE, Change
from autotune.core.errors import plural
from autotune.workloads.tracer.agreement import CONTROL, DEFAULT, PROFILE

SIDE_CONFIDENCE = 0.995
"""For the control and the variants, so that all rows together rarely show a gain by chance."""
COLUMNS = ("arm", "steps", "step time", "speedup", "interval")
NOT_SWITCHED, INCONCLUSIVE = "not switched", "inconclusive"


@dataclass(frozen=True, kw_only=True)
class BestArm:
    rule_set: RuleSet
    change: Change | None
    """On the rounds that had no part in the choice. The default has none."""


@dataclass(frozen=True, kw_only=True)
class InJobResult:
    sets: Sequence[RuleSet]
    record: JobRecord
    launch_knobs: Mapping[str, str]
    """Those of the profile, which no arm had."""

    @cached_property
    def _fit(self) -> ArmFit | None:
        return _against_both_defaults(self.record.steps)

    @cached_property
    def changes(self) -> dict[int, Change]:
        """By arm. The control is held against the other default, and the rest against both."""
        apart, fit = fit_arms(self.record.steps), self._fit
        if not (fit and apart and {CONTROL, DEFAULT, PROFILE} <= set(apart.arms)):
            return {}
        return {
            CONTROL: apart.change(CONTROL, DEFAULT, SIDE_CONFIDENCE),
            **{
                arm: fit.change(arm, DEFAULT, CONFIDENCE if arm == PROFILE else SIDE_CONFIDENCE)
                for arm in fit.arms
                if arm != DEFAULT
            },
        }

    @cached_property
    def _steps(self) -> Counter[int]:
        return Counter(step.arm for step in self.record.steps)

    @cached_property
    def problem(self) -> str | None:
        """Why there is no verdict."""
        if self.record.refusal:
            return self.record.refusal
        if arms := self.record.failed_arms:
            names = " or ".join(dict.fromkeys(f'"{self._name(arm)}"' for arm in arms))
            return f"the job failed or was ended during the schedule, at the arm {names}"
        if not (self._fit and self.changes):
            return (
                f"only {plural(len(self.record.steps), 'step')} could be used. The job must go on "
                "for the --steps of the comparison, with the calls that it began with"
            )
        if not self.changes[CONTROL].low <= 1 <= self.changes[CONTROL].high:
            return "the default differs from its own control, which chance does once in 200 times"
        ours, theirs = self._fit.stalls[PROFILE], self._fit.stalls[DEFAULT]
        steps = self._steps
        share = steps[PROFILE] / (steps[PROFILE] + steps[DEFAULT] + steps[CONTROL])
        is_stalling = ours and bdtrc(ours - 1, ours + theirs, share) < 1 - SIDE_CONFIDENCE
        if is_stalling and self.changes[PROFILE].verdict != "slower":
            return (
                f"{plural(ours, 'step')} stalled with the profile and {theirs} without it, which "
                "the time of a typical step hides"
            )
        return None

    @property
    def verdict(self) -> str:
        if self.problem:
            return NOT_SWITCHED if self.record.refusal else INCONCLUSIVE
        return self.changes[PROFILE].verdict

    @cached_property
    def best(self) -> BestArm | None:
        """Chosen on every other round. None if either half is too short."""
        choosing, reporting = (
            _against_both_defaults([step for step in self.record.steps if step.round % 2 == half])
            for half in (0, 1)
        )
        if self.problem or not (choosing and reporting):
            return None

        def assured_gain(arm: int) -> float:
            """A variant has few blocks, and must not win by their noise alone."""
            gain, error = choosing.difference(arm, DEFAULT)
            return gain - error if arm != DEFAULT else 0.0

        arm = max((arm for arm in choosing.arms if arm in reporting.arms), key=assured_gain)
        change = None if arm == DEFAULT else reporting.change(arm, DEFAULT, CONFIDENCE)
        return BestArm(rule_set=self.sets[arm], change=change)

    def headline(self) -> str:
        if self.problem:
            return f"{self.verdict.capitalize()}: {self.problem}."
        change = self.changes[PROFILE]
        return (
            f"{self.verdict.capitalize()}: a step takes {_time(change.tuned)} with the profile's "
            f"rules and {_time(change.default)} without, a speedup of {in_words(change)}."
        )

    def rows(self) -> list[tuple[str, ...]]:
        if not self.changes:
            return []
        rows: list[tuple[str, ...]] = [
            ("default", str(self._steps[DEFAULT]), _time(self.changes[CONTROL].default), "", "")
        ]
        for arm, change in self.changes.items():
            figures = _time(change.tuned), f"{change.speedup:.3f}x"
            interval = f"{change.low:.3f} to {change.high:.3f} ({100 * _confidence(arm):g}%)"
            rows.append((self._name(arm), str(self._steps[arm]), *figures, interval))
        return rows

    def notes(self) -> list[str]:
        record, notes = self.record, []
        if record.refusal:
            return ["The job ran under the default throughout."]
        if self.launch_knobs:
            names = ", ".join(self.launch_knobs)
            notes.append(
                f"Launch knobs cannot switch, so no arm had the profile's {names}. "
                "To include them, compare without --in-job."
            )
        notes += [f"Not switched: {why}." for why in record.unswitched]
        if record.switched_share < 1:
            notes.append(
                f"Only {int(100 * record.switched_share)}% of the calls that have a rule were "
                "switched. The others' communicators were unsteady or made later, and kept the "
                "default."
            )
        if record.replays_graphs:
            notes.append(
                "The job replays CUDA graphs. Calls inside them keep the choice of their capture, "
                "and are not compared."
            )
        if self.changes and len(record.steps) < 0.9 * record.planned_steps:
            notes.append(
                f"{len(record.steps):,} of {record.planned_steps:,} planned steps were used. The "
                "others made unusual calls, or came after the job's end."
            )
        return notes

    def document(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "problem": self.problem,
            "arms": [
                {"arm": self._name(arm), "steps": self._steps[arm], "confidence": _confidence(arm)}
                | as_data(change)
                for arm, change in self.changes.items()
            ],
            "launch_knobs_left_out": list(self.launch_knobs),
            "notes": self.notes(),
        }

    def _name(self, arm: int) -> str:
        return "default again" if arm == CONTROL else self.sets[arm].name


def _against_both_defaults(steps: Sequence[TimedStep]) -> ArmFit | None:
    fit = fit_arms([step._replace(arm=max(step.arm, DEFAULT)) for step in steps])
    return fit if fit and DEFAULT in fit.arms else None


def _confidence(arm: int) -> float:
    return CONFIDENCE if arm == PROFILE else SIDE_CONFIDENCE


def _time(seconds: float) -> str:
    return f"{seconds * 1e3:.4g} ms" if seconds < 1 else f"{seconds:.4g} s"


def in_words(change: Change) -> str:
    interval = f"{CONFIDENCE:.0%} interval {change.low:.3f} to {change.high:.3f}"
    return f"{change.speedup:.3f}x ({interval})"


def as_data(change: Change) -> dict[str, float]:
    figures = asdict(change)
    return {"default_s": figures.pop("default"), "step_s": figures.pop("tuned"), **figures}
