"""Which proposals for the scales between measured ones the spot checks bear out."""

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
from autotune.profile.bridges import bridges_of
from autotune.profile.model import Bridge, Rule
from autotune.runs.state import Gap, Proposal, TuneStages

# The least log gain that a spot check must show. In a fresh heap it need only not lose.
LEAST_LOG_GAINS = {CallVariant.OFF_GRID: 0.0, CallVariant.FRESH_HEAP: -0.05}
# A spot check has an odd count of elements, which can move a small size by this factor.
_NEAR = 1.5


class SpotChecks:
    """Launches at scales that the search never saw. They can only refute a proposal."""

    def __init__(self, measurements: Measurements, env: Config) -> None:
        self._log_gains: dict[tuple[Cell, Config, CallVariant], list[float]] = defaultdict(list)
        for variant in LEAST_LOG_GAINS:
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
        seen = {v: self._log_gains.get((cell, proposal.config, v)) for v in LEAST_LOG_GAINS}
        return bool(seen[CallVariant.OFF_GRID]) and all(
            statistics.fmean(gains) > LEAST_LOG_GAINS[v] for v, gains in seen.items() if gains
        )


def bridges_confirmed(
    stages: TuneStages, measurements: Measurements, rules: Sequence[Rule]
) -> tuple[Bridge, ...]:
    """The proposals that one of the shipped `rules` stands behind, and a spot check bears out."""
    checks, bridges = SpotChecks(measurements, stages.launch_knobs.env), list[Bridge]()
    for gap in stages.bridges.gaps or ():
        shipped = {(r.collective, r.config) for r in rules if r.scale in (*gap.below, *gap.above)}
        backed = [p for p in gap.proposals if (p.collective, p.config) in shipped]
        checked = [scale for scale in gap.scales if scale in checks.scales]
        if not checked:
            continue
        held = {spot: [p for p in backed if checks.bears_out(p, spot)] for spot in checked}
        found = [
            rule
            for scale in gap.scales
            for rule in _rules_at(scale, gap, held[min(checked, key=scale.distance)])
        ]
        bridges += bridges_of(found, gap.between, checked)
    return tuple(sorted(bridges, key=lambda b: (b.collective, b.scales.first, b.min_bytes)))


def _rules_at(scale: Scale, gap: Gap, proposals: Sequence[Proposal]) -> list[Rule]:
    choices = {
        scale.cell(p.collective, p.bytes): p.config for p in proposals if scale.ranks in p.ranks
    }
    return [replace(rule, measured_bytes=()) for rule in SizeGrid(gap.cells(scale)).rules(choices)]
