"""Where a rule reaches beyond the calls that it was found with, and whether it loses there."""

import math
import statistics
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from enum import Enum, auto
from itertools import pairwise

from autotune.backends.base import Runner
from autotune.core.cell import Cell
from autotune.core.config import Config
from autotune.core.measurement import CallVariant, Status
from autotune.core.measurement_set import Measurements
from autotune.evidence.confirmation import Evidence, is_no_loss
from autotune.evidence.noise import Ratios
from autotune.evidence.ranges import SizeGrid
from autotune.profile.model import WARM_HEAP, Rule
from autotune.runs.state import Choice, ReachCheck

ProbeCell = Callable[[Cell, int], Cell | None]
# An end is probed this far inside, which leaves room to round to whole elements.
_INSIDE = 1.05
# Two sizes within this factor have rules that meet, so one probe serves both.
_SHARED_GAP = 4
# An estimated loss of up to this much counts as drawing level.
_LEVEL = 0.02
# A check that draws level in this many launches holds. One that has not by the last is given up.
_ENOUGH_TRIES, _MOST_TRIES = 3, 6
_LOSS_ERROR = 0.02


def probe_cells(rule: Rule, probe_cell: ProbeCell) -> list[Cell]:
    """Choose sizes near both ends of a rule, and one between each two of its measured sizes."""
    measured = rule.measured_cells()
    if not measured:
        return []
    sizes = [
        max(rule.min_bytes, measured[0].bytes / 2) * _INSIDE,
        *(math.sqrt(smaller.bytes * larger.bytes) for smaller, larger in pairwise(measured)),
        min(rule.max_bytes, measured[-1].bytes * 2) / _INSIDE,
    ]
    found = (probe_cell(measured[0], round(size)) for size in sizes)
    return sorted({cell for cell in found if cell and rule.covers(cell)} - {*measured})


def probe_checks(probes: Iterable[Cell], runner: Runner) -> Iterator[ReachCheck]:
    """Check each probe in a warm heap, and in a fresh one where that can differ."""
    for probe in probes:
        yield ReachCheck(probe, CallVariant.OFF_GRID)
        if CallVariant.FRESH_HEAP in runner.variants(probe):
            yield ReachCheck(probe, CallVariant.FRESH_HEAP)


def with_checks(choices: Sequence[Choice], grid: SizeGrid, runner: Runner) -> list[Choice]:
    """Give each choice the variants of its own call, and a probe at each end of its range."""
    config_of = {choice.cell: choice.config for choice in choices}
    checks: dict[Cell, list[ReachCheck]] = {}
    for run in grid.runs(config_of):
        shared: list[Cell] = []
        for before, cell in zip([None, *run], run, strict=False):
            probes = probe_cells(grid.rule([cell], config_of[cell]), runner.probe_cell)
            above = [probe for probe in probes if probe > cell]
            if before and shared and cell.bytes <= _SHARED_GAP * before.bytes:
                probes = shared + above
            shared = above
            checks[cell] = [ReachCheck(cell, variant) for variant in runner.variants(cell)]
            checks[cell] += probe_checks(probes, runner)
    return [choice._replace(checks=tuple(checks[choice.cell])) for choice in choices]


class CheckResult(Enum):
    HOLDS = auto()
    OPEN = auto()
    FAILS = auto()


class Reach:
    """The results of the checks. They are judged by the noise of the usual calls."""

    def __init__(self, measurements: Measurements, env: Config, usual: Evidence) -> None:
        self._usual = usual
        self._ratios: dict[tuple[ReachCheck, Config], dict[int, float]] = {}
        for variant in {m.variant for m in measurements.varied}:
            compared = measurements.comparisons(env, variant=variant).candidates
            for cell, config, launch, log_ratio in compared:
                self._ratios.setdefault((ReachCheck(cell, variant), config), {})[launch] = (
                    log_ratio
                )
        self._unavailable = {
            (ReachCheck(m.cell, m.variant), m.config)
            for m in measurements.varied
            if m.env == env and (m.status is Status.UNAVAILABLE or m.status.is_fault)
        }

    def checks(self, choice: Choice, *results: CheckResult) -> list[ReachCheck]:
        return [check for check in choice.checks if self._result(choice, check) in results]

    def _result(self, choice: Choice, check: ReachCheck) -> CheckResult:
        if {(check, choice.config), (check, Config())} & self._unavailable:
            # At its own size the library would not run the rule. A probe has shown nothing.
            return CheckResult.HOLDS if check.cell == choice.cell else CheckResult.FAILS
        ratios = self._ratios.get((check, choice.config))
        noise = self._usual.noise.get(check.cell.scale)
        if not ratios or not noise:
            return CheckResult.OPEN
        if noise.log_gain(ratios) >= -_LEVEL:
            is_shown = len(ratios) >= _ENOUGH_TRIES or is_no_loss(noise, ratios)
            return CheckResult.HOLDS if is_shown else CheckResult.OPEN
        is_clear = len(ratios) > 1 and noise.p_value([ratios]) >= 1 - _LOSS_ERROR
        return CheckResult.FAILS if is_clear or len(ratios) >= _MOST_TRIES else CheckResult.OPEN

    def cut_back(
        self, choices: Iterable[Choice], cells: Iterable[Cell], *bad: CheckResult
    ) -> tuple[dict[Cell, Config], SizeGrid]:
        """Drop each choice with a bad check at its own size, and end rules before a bad probe."""
        kept, cut_below, cut_above = {}, set(), set()
        for choice in choices:
            sizes = [check.cell.bytes for check in self.checks(choice, *bad)]
            if choice.cell.bytes not in sizes:
                kept[choice.cell] = choice.config
            if any(size < choice.cell.bytes for size in sizes):
                cut_below.add(choice.cell)
            if any(size > choice.cell.bytes for size in sizes):
                cut_above.add(choice.cell)
        return kept, SizeGrid(cells, cut_below, cut_above)

    def described(self, rule: Rule, choices: Iterable[Choice], margin: float) -> Rule:
        """Add to a rule's evidence what the checks of its choices showed."""
        held = {c for choice in choices for c in self.checks(choice, CheckResult.HOLDS)}
        probes = {c.cell.bytes for c in held if rule.covers(c.cell)} - {*rule.measured_bytes}
        keys = (
            (ReachCheck(c, CallVariant.FRESH_HEAP), rule.config) for c in rule.measured_cells()
        )
        fresh: list[Ratios] = [self._ratios[key] for key in keys if key in self._ratios]
        noise = self._usual.noise[rule.measured_cells()[0].scale]
        is_level = fresh and statistics.fmean(map(noise.log_gain, fresh)) < math.log1p(margin)
        return replace(
            rule,
            checked_bytes=tuple(sorted(probes)),
            gains_only_in=WARM_HEAP if is_level else None,
        )
