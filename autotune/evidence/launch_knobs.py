"""Launch knobs against the untouched default. They cannot share a launch, so launches pair up.

All cells of a launch share its noise, so these are plain t tests over the pairs. An environment is
kept if the cells that the survey expected to gain are confirmed to, the weighted mean of all cells
gains, and none is clearly slower. A workload's total time, or `allow_slower`, lifts the last.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from autotune.core.cell import Cell, Scale
from autotune.core.config import DEFAULT, Config
from autotune.core.errors import plural
from autotune.core.gain import Gain
from autotune.core.measurement import Measurement, Pair, Phase, Status
from autotune.core.measurement_set import Comparisons, Measurements, PairedRatio
from autotune.evidence.confirmation import Evidence
from autotune.evidence.survey import CLEARLY_SLOWER, Survey
from autotune.evidence.trade_offs import TradeOff
from autotune.profile.model import Rule
from autotune.runs.budget import LEAST_PAIRS
from autotune.runs.record import Record

UNREPAIRED = "no rule was found that repairs its losses"
UNCONFIRMED = "its gain did not hold in fresh launches"
# The chance that noise alone makes any cell of a run look clearly slower.
_FALSE_ALARM = 0.1


def is_baseline_turn(number: int) -> bool:
    """Order paired launches A B B A, so that a drift favours neither side."""
    return number % 4 in (0, 3)


def paired(measurements: Iterable[Measurement], env: Config) -> Comparisons:
    """Compare each launch under `env` with the nearest unused launch without it."""
    untouched: dict[Cell, dict[int, float]] = defaultdict(dict)
    tuned: dict[Cell, dict[int, dict[Config, float]]] = defaultdict(lambda: defaultdict(dict))
    launches: dict[Scale, set[int]] = defaultdict(set)
    for m in measurements:
        if m.phase is Phase.PAIRED and m.time_us and m.is_untouched:
            untouched[m.cell][m.launch] = m.time_us
        elif m.phase is Phase.PAIRED and m.time_us and m.env == env:
            tuned[m.cell][m.launch][m.config] = m.time_us
            launches[m.cell.scale].add(m.launch)
    comparisons = Comparisons(across_launches=True)
    for cell, by_launch in tuned.items():
        for launch, times_us in by_launch.items():
            if untouched[cell]:
                _, nearest = min((abs(other - launch), other) for other in untouched[cell])
                default_us = untouched[cell].pop(nearest)
                turn = sorted(launches[cell.scale]).index(launch)
                comparisons.defaults_us[cell].append(default_us)
                comparisons.candidates += [
                    PairedRatio(cell, config, turn, math.log(time_us / default_us))
                    for config, time_us in times_us.items()
                ]
    return comparisons


def clearly_slower(evidence: Evidence, pairs: Sequence[Pair]) -> list[Pair]:
    """Find the cells that lose. Pooled noise finds more of them, which favours the default."""
    tail = min(0.01, _FALSE_ALARM / max(len(pairs), 1))
    gains = {
        pair: evidence.pooled([pair]).gain(tail) for pair in pairs if evidence.launches(pair) > 1
    }
    return [pair for pair, gain in gains.items() if is_clearly_slower(gain)]


def is_clearly_slower(gain: Gain) -> bool:
    return gain.high < 1 and gain.speedup < 1 / CLEARLY_SLOWER


class Objection(NamedTuple):
    reason: str
    is_lack_of_time: bool = False
    trade_off: TradeOff | None = None
    """Its gains and losses, if those losses are the only objection."""


class EnvEvidence:
    """The paired launches of one environment."""

    def __init__(self, record: Record, measurements: Measurements, env: Config) -> None:
        self._record, self._measurements, self._env = record, measurements, env
        self._settings = record.settings
        self._evidence = Evidence(paired(measurements, env))

    def proven(self, rules: Sequence[Rule]) -> list[Rule]:
        """The rules that hold under the environment, with their gains in the paired launches."""
        needs_rules = self._record.tune.launch_knobs.needs_rules
        evidence, margin, proven = self._evidence, self._settings.margin, []
        for rule in rules:
            pairs = [(cell, rule.config) for cell in rule.measured_cells()]
            if any(evidence.launches(pair) < LEAST_PAIRS for pair in pairs):
                continue
            if not needs_rules and evidence.is_confirmed(pairs, margin):
                proven.append(replace(rule, gain=evidence.gain_if_confirmed(pairs, margin)))
            elif needs_rules or self._loses_alone(rule.measured_cells()):
                # It beat the library's choice under the environment, if only to draw level.
                proven.append(replace(rule, gain=evidence.gain(pairs)))
        return proven

    def gains_by_itself(self, beyond: Config = DEFAULT) -> bool:
        """Whether it is confirmed without rules, where the survey has it ahead of another."""
        survey = Survey(self._measurements)
        expected, has = self._expected_to_gain(self._measured(())), survey.log_ratios(beyond)
        ratios, least = survey.log_ratios(self._env), math.log1p(self._settings.margin)
        ahead = [pair for pair in expected if ratios.get(pair[0], 0) < has.get(pair[0], 0) - least]
        return self._evidence.is_confirmed(ahead or expected, self._settings.margin)

    def gain(self, rules: Sequence[Rule]) -> Gain | None:
        """The gain in the cells where one was expected, if any has enough launches."""
        expected = self._expected_to_gain(self._measured(rules))
        if not expected:
            return None
        return self._evidence.gain_if_confirmed(expected, self._settings.margin)

    def is_in_doubt(self, rules: Sequence[Rule]) -> bool:
        """Whether it looks well worth having, and noise leaves it unconfirmed or barely so."""
        expected, margin = self._expected_to_gain(self._measured(rules)), self._settings.margin
        if not expected:
            return False
        if self._evidence.is_confirmed(expected, margin):
            corrected = self._evidence.gain_if_confirmed(expected, margin).speedup
            return corrected * (1 + 2 * margin) < self._evidence.gain(expected).speedup
        # One disturbed launch can hide a gain from the mean.
        gains = self._evidence.launch_gains(expected)
        return max(statistics.fmean(gains), statistics.median(gains)) >= math.log1p(2 * margin)

    def objection(self, rules: Sequence[Rule]) -> Objection | None:
        """Why the environment must not be kept, if anything speaks against it."""
        evidence, pairs = self._evidence, self._measured(rules)
        if fault := self._measurements.fault_under(self._env):
            return Objection(f"{fault.cell} failed under it ({fault.status})")
        if reason := self._record.tune.launch_knobs.unchecked.get(str(self._env)):
            return Objection(reason)
        if not pairs:
            return Objection("there was no time to confirm it", is_lack_of_time=True)
        # It applies to every cell, and the one that ran out of time may be the one it slows.
        too_large = {
            m.cell for m in self._measurements if m.is_untouched and m.status is Status.UNAVAILABLE
        }
        started = {m.cell.scale for m in self._measurements if m.time_us}
        asked = {cell for cell in self._record.cells if cell.scale in started}
        if unseen := asked - too_large - {cell for cell, _ in pairs}:
            where = f"{plural(len(unseen), 'cell')}, such as {min(unseen)}"
            return Objection(f"there was no time to confirm it in {where}", is_lack_of_time=True)
        expected = self._expected_to_gain(pairs)
        weights = self._record.cell_weights()
        overall = statistics.fmean(
            map(evidence.log_gain, pairs), [weights.get(c, 1) for c, _ in pairs]
        )
        slower = [] if self._settings.allow_slower else self._slower(pairs, expected)
        if slower and not self._saves_job_time(pairs):
            trade_off = self._trade_off(pairs, slower, overall > 0)
            return Objection(UNREPAIRED, trade_off=trade_off)
        is_ahead = overall > 0 or slower  # With slower cells, the workload's sum has decided.
        if not (is_ahead and evidence.is_confirmed(expected, self._settings.margin)):
            return Objection(UNCONFIRMED)
        return None

    def _saves_job_time(self, pairs: Sequence[Pair]) -> bool:
        """Whether a workload's calls are confirmed to take less time in sum, losses included."""
        shares = self._record.cell_weights() if self._record.has_workload else {}
        if not (ratios := {p: self._evidence.ratios[p] for p in pairs if p[0] in shares}):
            return False
        job, weights = next(iter(ratios)), [shares[cell] for cell, _ in ratios]
        totals = Comparisons(across_launches=True)
        for turn in sorted(set.intersection(*map(set, ratios.values()))):
            time = statistics.fmean([math.exp(each[turn]) for each in ratios.values()], weights)
            totals.candidates.append(PairedRatio(*job, turn, math.log(time)))
        is_enough = len(totals.candidates) >= LEAST_PAIRS
        return is_enough and Evidence(totals).is_confirmed([job], self._settings.margin)

    def _trade_off(self, pairs: Sequence[Pair], slower: Sequence[Pair], gains: bool) -> TradeOff:
        evidence, margin = self._evidence, self._settings.margin
        faster = (p for p in pairs if evidence.pooled([p]).gain().is_worth_shipping(margin))
        return TradeOff(
            gains={pair[0]: -evidence.log_gain(pair) for pair in faster},
            losses={p[0]: -evidence.log_gain(p) for p in slower if evidence.log_gain(p) < 0},
            gains_overall=gains,
            pairs=min(map(evidence.launches, pairs)),
        )

    def _loses_alone(self, cells: Iterable[Cell]) -> bool:
        pairs = [(cell, DEFAULT) for cell in cells if self._evidence.launches((cell, DEFAULT))]
        return bool(pairs) and self._evidence.gain(pairs).speedup < 1 / CLEARLY_SLOWER

    def _measured(self, rules: Sequence[Rule]) -> list[Pair]:
        """Each cell as it would be deployed, if it has enough launches."""
        choices = {cell: rule.config for rule in rules for cell in rule.measured_cells()}
        deployed = ((cell, choices.get(cell, DEFAULT)) for cell in self._record.asked_cells())
        return [pair for pair in deployed if self._evidence.launches(pair) >= LEAST_PAIRS]

    def _expected_to_gain(self, pairs: Sequence[Pair]) -> list[Pair]:
        """Select the cells expected to gain, from earlier data only to avoid selection bias."""
        survey, contenders = Survey(self._measurements), self._record.tune.launch_knobs.contenders
        env = self._env if self._env in survey.envs else next(iter(contenders or ()), DEFAULT)
        ratios, losses = survey.log_ratios(env), survey.losses(env)
        least = math.log1p(self._settings.margin)
        scores = {c: (-ratios.get(c, 0) - least) / max(survey.spread(c), 1e-3) for c, _ in pairs}
        # In a noisy survey no gain reaches three standard deviations, so the clearest must do.
        bar = min(3, 0.7 * max(scores.values(), default=0))
        searched = self._measurements.comparisons(self._env, Phase.SEARCH).candidates
        with_rule = {(c.cell, c.config): ratios.get(c.cell, 0) + c.log_ratio for c in searched}
        # A rule that only makes up for a loss is expected to draw level.
        repairs = {(c, k) for c, k in pairs if c in losses and with_rule.get((c, k), 0) > -least}
        expected = [p for p in pairs if p not in repairs and (p[1] or scores[p[0]] >= bar)]
        return expected or list(pairs)

    def _slower(self, pairs: Sequence[Pair], expected: Sequence[Pair]) -> list[Pair]:
        """The cells that lose by themselves, or else all the others if they lose together."""
        others = [pair for pair in pairs if pair not in expected]
        lose_together = others and is_clearly_slower(self._evidence.gain(others))
        return clearly_slower(self._evidence, pairs) or (others if lose_together else [])
