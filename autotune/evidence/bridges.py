"""Decide which proposed rules for unmeasured scales pass their spot checks.

A gap is a set of unmeasured scales with the same measured neighbours, its witnesses. A proposal is
a configuration that those support for one size. A bridge is a proposal that became a rule.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from autotune.core.cell import Cell, Scale
from autotune.core.config import Config
from autotune.core.grouping import grouped
from autotune.core.measurement import CallVariant, Phase
from autotune.core.measurement_set import Measurements
from autotune.evidence.ranges import SizeGrid
from autotune.evidence.witnesses import SAME_SIZE
from autotune.profile.bridges import bridges_in_order, bridges_of
from autotune.profile.model import Bridge, Rule
from autotune.runs.record import Record
from autotune.runs.state import Gap, Proposal

# A spot check must gain in usual calls. In their variants it may lose up to this much.
_LOSS = 0.05
# A spot check has an odd count of elements, which can move a small size by this factor.
_NEAR = 1.5


class SpotChecks:
    """Launches at scales that the search never saw. They can only refute a proposal."""

    def __init__(self, measurements: Measurements, env: Config) -> None:
        self._log_gains: dict[tuple[Cell, Config, CallVariant], list[float]] = defaultdict(list)
        for variant in filter(None, CallVariant):
            for c in measurements.comparisons(env, Phase.CONFIRM, variant).candidates:
                self._log_gains[c.cell, c.config, variant].append(-c.log_ratio)
        tried = {m.cell for m in measurements.under(env, Phase.CONFIRM, CallVariant.OFF_GRID)}
        self._cells = grouped(sorted(tried), lambda cell: cell.series)
        self.scales = {cell.scale for cell in tried}

    def bears_out(self, proposal: Proposal, scale: Scale) -> bool:
        def apart(cell: Cell) -> float:
            return abs(math.log(cell.bytes / proposal.bytes))

        cells = self._cells.get((proposal.collective, scale.nodes, scale.ranks), ())
        cell = min(cells, key=apart, default=None)
        if cell is None or apart(cell) > math.log(_NEAR) + 1e-9:
            return False
        seen = {v: self._log_gains.get((cell, proposal.config, v)) for v in CallVariant}
        means = {variant: statistics.fmean(gains) for variant, gains in seen.items() if gains}
        return means.get(CallVariant.OFF_GRID, 0) > 0 and min(means.values()) > -_LOSS


def bridges_confirmed(
    record: Record, measurements: Measurements, rules: Sequence[Rule]
) -> tuple[Bridge, ...]:
    """The proposals that one of the shipped `rules` stands behind, and a spot check bears out."""
    stages = record.tune
    checks, bridges = SpotChecks(measurements, stages.launch_knobs.env), list[Bridge]()
    for gap in stages.bridges.gaps or ():
        beside = [rule for rule in rules if rule.scale in (*gap.below, *gap.above)]
        shipped = {(rule.collective, rule.config) for rule in beside}
        backed = [p for p in gap.proposals if (p.collective, p.config) in shipped]
        checked = [scale for scale in gap.scales if scale in checks.scales]
        if not checked:
            continue
        held = {spot: [p for p in backed if checks.bears_out(p, spot)] for spot in checked}
        cuts = _cuts(backed, beside)
        found = [
            rule
            for scale in gap.scales
            for rule in _rules_at(scale, gap, held[min(checked, key=scale.distance)], cuts)
        ]
        bridges += bridges_of(record.marked(found), gap.between, checked)
    return bridges_in_order(bridges)


def _cuts(proposals: Sequence[Proposal], rules: Sequence[Rule]) -> list[set[Proposal]]:
    """The proposals below which, and above which, a witness's rule was cut back by its checks."""

    def at(ends: Sequence[tuple[Rule, int]]) -> set[Proposal]:
        return {
            p
            for p in proposals
            for rule, size in ends
            if (p.collective, p.config) == (rule.collective, rule.config)
            and size in rule.measured_bytes
            and 1 / SAME_SIZE <= size / p.bytes <= SAME_SIZE
        }

    return [at([(r, r.min_bytes) for r in rules]), at([(r, r.max_bytes) for r in rules])]


def _rules_at(
    scale: Scale, gap: Gap, proposals: Sequence[Proposal], cuts: Sequence[set[Proposal]]
) -> list[Rule]:
    own = {scale.cell(p.collective, p.bytes): p for p in proposals if scale.ranks in p.ranks}
    grid = SizeGrid(gap.cells(scale), *({c for c, p in own.items() if p in cut} for cut in cuts))
    rules = grid.rules({cell: p.config for cell, p in own.items()})
    return [replace(rule, measured_bytes=()) for rule in rules]
