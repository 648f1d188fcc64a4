"""The fastest thing that was seen in each cell, and why it was not shipped.

It is the least of many noisy times, so it is optimistic, and never a gain to report. Each reason
is read from the same record and measurements that decided the profile.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, cached_property

from autotune.core.cell import Cell, plain
from autotune.core.choices import choice_label
from autotune.core.config import DEFAULT, Config
from autotune.core.errors import plural
from autotune.core.gain import Gain
from autotune.core.library import LIBRARIES
from autotune.core.measurement import CallVariant, Measurement, Pair, Phase
from autotune.core.measurement_set import Comparisons, Measurements
from autotune.evidence.cell_results import CellResult, Reason
from autotune.evidence.confirmation import FAMILY_ERROR, Evidence
from autotune.evidence.decision import RuleEvidence
from autotune.evidence.launch_knobs import UNCONFIRMED, EnvEvidence, paired
from autotune.evidence.noise import Ratios
from autotune.evidence.reach import CheckResult
from autotune.evidence.survey import Survey
from autotune.profile.hazards import Use
from autotune.profile.model import Profile
from autotune.profile.target import target_for
from autotune.runs.budget import LEAST_CONFIRM_ROUNDS, LEAST_PAIRS
from autotune.runs.record import Record, RunKind
from autotune.runs.state import Choice, ReachCheck, StageStatus

_Why = tuple[Reason, str]
_TAIL = 0.025
# Any less does not show in two decimals.
_LEAST_LEAD = 0.005
# A run ends when its next round would not fit, which is a little before its budget does.
_SPENT_SHARE = 0.85
_VARIANTS = {
    CallVariant.FRESH_HEAP: "in a fresh heap",
    CallVariant.IN_PLACE: "in place",
    CallVariant.OTHER_TYPE: "with another element type",
    CallVariant.OTHER_REDUCTION: "with another reduction",
    CallVariant.IN_GRAPH: "in a CUDA graph",
}


def with_best_seen(
    results: Iterable[CellResult], record: Record, measurements: Measurements, profile: Profile
) -> Iterator[CellResult]:
    if record.kind is RunKind.TUNE:
        return map(_Sightings(record, measurements, Config(profile.env)).added_to, results)
    return map(_as_logged, results)


def _as_logged(result: CellResult) -> CellResult:
    if not (result.rival and result.ratio and result.ratio < 1):
        return result
    reason = Reason.UNVERIFIED if result.config else Reason.MARGIN
    return replace(result, best_config=result.rival[0], best_ratio=result.ratio, reason=reason)


class _Sightings:
    def __init__(self, record: Record, measurements: Measurements, kept: Config) -> None:
        self._record, self._measurements, self._kept = record, measurements, kept
        self._settings, self._survey = record.settings, Survey(measurements)
        self._least = math.log1p(self._settings.margin)
        self._why_not_env = cache(self._judge_env)
        self._searched: dict[Config, Comparisons] = {}
        self._ratios: dict[Cell, dict[tuple[Config, Config], dict[int, float]]] = defaultdict(dict)
        """By launch knobs and configuration, each launch's log ratio to the untouched default."""
        for env in filter(self._stood_out, self._survey.envs):
            for cell, log_ratio in self._survey.trade_off(env, record).gains.items():
                self._ratios[cell][env, DEFAULT] = {0: log_ratio}
        for env in dict.fromkeys((DEFAULT, kept, record.tune.launch_knobs.env)):
            self._searched[env] = measurements.comparisons(env, Phase.SEARCH)
            offsets = self._effects_of(env)
            for cell, config, launch, log_ratio in self._searched[env].candidates:
                if not env or cell in offsets:
                    by_launch = self._ratios[cell].setdefault((env, config), {})
                    by_launch[launch] = log_ratio + offsets.get(cell, 0)

    def _stood_out(self, env: Config) -> bool:
        """Launches differ by themselves, so just any launch knob wins some cells by chance."""
        knobs = self._record.tune.launch_knobs
        was_picked = env in (*(knobs.contenders or ()), *knobs.trade_offs)
        return was_picked or self._survey.rounds(env) > 1 or bool(self._hazard(None, env))

    def _effects_of(self, env: Config) -> dict[Cell, float]:
        """The log ratios of launch knobs alone, from paired launches where there are any."""
        logs = defaultdict(list)
        for cell, config, _, log_ratio in (
            paired(self._measurements, env).candidates if env else ()
        ):
            if not config:
                logs[cell].append(log_ratio)
        return self._survey.log_ratios(env) | {c: statistics.median(r) for c, r in logs.items()}

    def added_to(self, result: CellResult) -> CellResult:
        seen = self._ratios.get(result.cell, {})
        if not result.has_time or not (seen or result.is_changed):
            return result
        shipped = (result.is_changed and result.ratio) or 1.0
        means = {key: sum(each.values()) / len(each) for key, each in seen.items()}
        deployed = self._kept, result.config
        env, config = best = min(means, key=means.__getitem__, default=deployed)
        # What was shipped has a confirmed figure, which the search's must not replace.
        if best == deployed or (lead := math.log(shipped) - means[best]) < _LEAST_LEAD:
            return replace(result, best_config=result.config, best_ratio=shipped)
        if env == self._kept:
            reason, detail = self._why_no_rule(result, config, lead, len(means))
        else:
            reason, detail = self._why_not_env(env)
        return replace(
            result,
            best_config=config if env == self._kept else Config({**env, **config}),
            best_ratio=math.exp(means[best]),
            reason=reason,
            reason_detail=detail,
        )

    @cached_property
    def _rules(self) -> RuleEvidence:
        return RuleEvidence(self._record, self._measurements)

    @cached_property
    def _search(self) -> Evidence:
        return Evidence(self._searched[self._kept])

    @cached_property
    def _paired(self) -> Evidence:
        return Evidence(paired(self._measurements, self._kept))

    def _why_no_rule(self, result: CellResult, config: Config, lead: float, tried: int) -> _Why:
        """`lead` is its log gain over what was shipped, as the best of `tried` candidates."""
        cell, tune, measurements = result.cell, self._record.tune, self._measurements
        if measurements.is_banned(cell.collective, config):
            alike = (m for m in measurements.faults if m.config == config)
            return _ban(
                next(m for m in alike if plain(m.cell.collective) == plain(cell.collective))
            )
        if not measurements.allows(cell, config, self._kept):
            return Reason.CHECK, "The library would not run it in every launch."
        is_last_env = self._kept == tune.launch_knobs.env
        if is_last_env and self._rules.usual.launches((cell, config)):
            return self._why_unconfirmed(cell, config, lead)
        if lead < self._least:
            rival = "what was shipped" if result.is_changed else "the default"
            return Reason.MARGIN, f"It led {rival} by {math.expm1(lead):.1%}."
        if hazard := self._hazard(cell, config):
            return Reason.HELD_BACK, hazard
        if not self._record.finished and tune.search.status is StageStatus.PENDING:
            return Reason.STOPPED, ""
        if not is_last_env:
            return (
                Reason.PASSED_OVER,
                "The search went on under other launch knobs.",
            )
        choice = self._rules.choices.get(cell)
        if choice and choice.config == config and (cut_short := self._cut_short()):
            return cut_short, "The search chose it, and no fresh launch timed it."
        ratios = self._ratios[cell][self._kept, config]
        seen = f"The best of {tried:,}, seen in {plural(len(ratios), 'launch')}."
        if lead < self._chance_lead(cell, ratios, tried) or (choice and choice.config == config):
            return Reason.NOISE, seen
        preferred = choice_label(choice.config if choice else DEFAULT)
        return Reason.PASSED_OVER, f"{seen} The search preferred {preferred}."

    def _chance_lead(self, cell: Cell, ratios: Ratios, tried: int) -> float:
        """How far the best of so many equal candidates may be ahead by noise alone."""
        noise = self._rules.usual.noise.get(cell.scale)
        if not (noise and noise.is_fitted):
            noise = self._search.noise[cell.scale]
        deviations = -statistics.NormalDist().inv_cdf(_TAIL / tried)
        return deviations * noise.estimate([ratios]).error if noise.is_fitted else 0

    def _why_unconfirmed(self, cell: Cell, config: Config, lead: float) -> _Why:
        usual, reach, pair = self._rules.usual, self._rules.reach, (cell, config)
        # A choice that was replaced has lost its list of checks, but their results are there.
        checked = Choice(cell, config, 0, tuple(ReachCheck(cell, each) for each in _VARIANTS))
        if failed := reach.checks(checked, CheckResult.FAILS):
            return Reason.CHECK, f"It lost {' and '.join(_VARIANTS[c.variant] for c in failed)}."
        gain, cut_short = usual.gain([pair]), self._cut_short()
        seen, is_clear = _timed(gain), gain.low > 1
        if gain.speedup < 1 + self._settings.margin:
            is_small = gain.speedup > 1 and (is_clear or lead < self._least)
            return Reason.MARGIN if is_small else Reason.LOST, seen
        if self._kept and self._paired.launches(pair):
            return self._why_unpaired(pair)
        choice = self._rules.choices.get(cell)
        if not choice or choice.config != config:
            return Reason.PASSED_OVER if is_clear else Reason.NOISE, seen
        # The run's own note counts a gain of twice the margin as left by the budget.
        is_promising = is_clear or gain.speedup > 1 + 2 * self._settings.margin
        if cut_short and (is_promising or gain.launches < LEAST_CONFIRM_ROUNDS):
            return cut_short, seen
        if not is_clear:
            return Reason.NOISE, seen
        if usual.p_value([pair]) > FAMILY_ERROR / len(self._record.all_cells()) / 2:
            return Reason.NOISE, f"{seen} That is too weak for the whole profile's error rate."
        if any(check.cell == cell for check in reach.checks(choice, CheckResult.OPEN)):
            return Reason.CHECK, f"{seen} Its checks in other kinds of call stayed open."
        return Reason.PASSED_OVER, f"{seen} The profile has no rule for it all the same."

    def _why_unpaired(self, pair: Pair) -> _Why:
        """For a rule that beat the library's choice under the launch knobs that were kept."""
        if self._paired.launches(pair) < LEAST_PAIRS:
            reason = Reason.BUDGET if self._record.finished else Reason.STOPPED
            return reason, "Too few launches set it against the untouched default."
        gain = self._paired.gain([pair])
        is_ahead = gain.speedup >= 1 + self._settings.margin
        return Reason.NOISE if is_ahead else Reason.LOST, _timed(gain)

    def _judge_env(self, env: Config) -> _Why:
        record, knobs = self._record, self._record.tune.launch_knobs
        if not env:
            return Reason.WHOLE_JOB, "It was seen without the launch knobs that were kept."
        if fault := self._measurements.fault_under(env):
            return _ban(fault)
        if hazard := self._hazard(None, env):
            return Reason.HELD_BACK, hazard
        if not record.finished:
            return Reason.STOPPED, ""
        was_paired = self._measurements.under(env, Phase.PAIRED) or str(env) in knobs.unchecked
        if was_paired and (found := EnvEvidence(record, self._measurements, env).objection(())):
            reason = Reason.LOST if found.reason == UNCONFIRMED else Reason.WHOLE_JOB
            return Reason.BUDGET if found.is_lack_of_time else reason, f"Not kept: {found.reason}."
        if losses := self._survey.losses(env):
            return Reason.WHOLE_JOB, f"It was clearly slower in {plural(len(losses), 'cell')}."
        if not was_paired and env in (knobs.contenders or ()) and knobs.lacked_time:
            return Reason.BUDGET, "No pair of fresh launches timed it."
        kept = "other settings were" if self._kept else "the default was"
        return Reason.WHOLE_JOB, f"Over all cells together, {kept} preferred."

    def _hazard(self, cell: Cell | None, config: Config) -> str | None:
        """Why a cell's rule is unsafe, or else launch knobs. A replay holds nothing back."""
        system, assumptions = self._record.system, self._settings.assumptions()
        if system.backend not in LIBRARIES or "replayed" in system.labels:
            return None
        target = target_for(system.backend)
        if cell is None:
            return target.why_unsafe_knobs(config, assumptions)
        library = system.fingerprint.get("library", "")
        return target.why_unsafe(Use(cell.collective, cell.ranks, config, library), assumptions)

    def _cut_short(self) -> Reason | None:
        """Why confirmation ended early, if it did."""
        record = self._record
        if not record.finished:
            return Reason.STOPPED
        is_spent = record.spent_s >= _SPENT_SHARE * (record.budget_s or 0)
        is_unsettled = record.tune.confirmation.status is StageStatus.OUT_OF_TIME
        return Reason.BUDGET if is_spent or is_unsettled else None


def _timed(gain: Gain) -> str:
    """As a ratio of times, like the figure that it stands beside."""
    interval = f" ({1 / gain.high:.2f} to {1 / gain.low:.2f})" if gain.launches > 1 else ""
    launches = plural(gain.launches, "fresh launch")
    return f"It took {1 / gain.speedup:.2f}{interval} of the default's time in {launches}."


def _ban(fault: Measurement) -> _Why:
    return Reason.BANNED, f"It failed ({fault.status}) in {fault.cell}."
