"""Whether an environment, with its rules, beat the untouched default in paired launches."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from autotune.core.config import DEFAULT, Config
from autotune.core.errors import plural
from autotune.core.measurement import Gain, Pair, Status
from autotune.core.measurement_set import Measurements
from autotune.evidence.across_launches import Survey, clearly_slower, is_clearly_slower, paired
from autotune.evidence.confirmation import Evidence
from autotune.profile.model import Rule
from autotune.runs.budget import LEAST_PAIRS
from autotune.runs.record import Record


class Objection(NamedTuple):
    reason: str
    is_lack_of_time: bool = False


class EnvEvidence:
    """The paired launches of one environment."""

    def __init__(self, record: Record, measurements: Measurements, env: Config) -> None:
        self._record, self._measurements, self._env = record, measurements, env
        self._settings = record.settings
        self._evidence = Evidence(paired(measurements, env))

    def proven(self, rules: Sequence[Rule]) -> list[Rule]:
        """The rules that hold under the environment, with their gains in the paired launches."""
        # Where the environment is there to let rules work, a rule that only draws level stays.
        keeps_all = self._record.tune.launch_knobs.unlocks_rules
        proven = []
        for rule in rules:
            pairs = [(cell, rule.config) for cell in rule.measured_cells()]
            if all(self._evidence.launches(pair) >= LEAST_PAIRS for pair in pairs) and (
                keeps_all or self._evidence.is_confirmed(pairs, self._settings.margin)
            ):
                proven.append(replace(rule, gain=self._evidence.gain(pairs)))
        return proven

    def gain(self, rules: Sequence[Rule]) -> Gain | None:
        """The gain in the cells where one was expected, if any has enough launches."""
        expected = self._expected_to_gain(self._measured(rules))
        return self._evidence.gain(expected) if expected else None

    def objection(self, rules: Sequence[Rule]) -> Objection | None:
        """Why the environment must not be kept, if anything speaks against it."""
        evidence, pairs = self._evidence, self._measured(rules)
        if fault := self._measurements.fault_under(self._env):
            return Objection(f"{fault.cell} failed under it ({fault.status})")
        if not pairs:
            return Objection("there was no time to confirm it", is_lack_of_time=True)
        # It applies to every cell, and the one that ran out of time may be the one it slows.
        too_large = {
            m.cell for m in self._measurements if m.is_untouched and m.status is Status.UNAVAILABLE
        }
        if unseen := set(self._record.cells) - too_large - {cell for cell, _ in pairs}:
            where = f"{plural(len(unseen), 'cell')}, such as {min(unseen)}"
            return Objection(f"there was no time to confirm it in {where}", is_lack_of_time=True)
        expected = self._expected_to_gain(pairs)
        if not self._settings.allow_slower and (slower := self._slower(pairs, expected)):
            return Objection(
                f"it made {plural(len(slower), 'cell')} clearly slower, such as "
                f"{slower[0][0]}. --allow-slower accepts that"
            )
        weights = self._record.cell_weights()
        overall = statistics.fmean(map(evidence.log_gain, pairs), [weights[c] for c, _ in pairs])
        if overall <= 0 or not evidence.is_confirmed(expected, self._settings.margin):
            return Objection("its gain did not hold in fresh launches")
        return None

    def _measured(self, rules: Sequence[Rule]) -> list[Pair]:
        """Each cell as it would be deployed, if it has enough launches."""
        choices = {cell: rule.config for rule in rules for cell in rule.measured_cells()}
        deployed = ((cell, choices.get(cell, DEFAULT)) for cell in self._record.cells)
        return [pair for pair in deployed if self._evidence.launches(pair) >= LEAST_PAIRS]

    def _expected_to_gain(self, pairs: Sequence[Pair]) -> list[Pair]:
        """Select the cells expected to gain, from survey data only to avoid selection bias."""
        survey, contenders = Survey(self._measurements), self._record.tune.launch_knobs.contenders
        ratios = survey.log_ratios(
            self._env if self._env in survey.envs else next(iter(contenders or ()), DEFAULT)
        )
        least = math.log1p(self._settings.margin)
        scores = {c: (-ratios.get(c, 0) - least) / max(survey.spread(c), 1e-3) for c, _ in pairs}
        # In a noisy survey no gain reaches three standard deviations, so the clearest must do.
        bar = min(3, 0.7 * max(scores.values(), default=0))
        return [(c, config) for c, config in pairs if config or scores[c] >= bar] or list(pairs)

    def _slower(self, pairs: Sequence[Pair], expected: Sequence[Pair]) -> list[Pair]:
        """The cells that lose by themselves, or else all the others if they lose together."""
        others = [pair for pair in pairs if pair not in expected]
        lose_together = others and is_clearly_slower(self._evidence.gain(others))
        return clearly_slower(self._evidence, pairs) or (others if lose_together else [])
