"""The last stage of a range: propose rules for the scales between, and spot-check them."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import compress

from threadpoolctl import threadpool_limits

from autotune.backends.base import Trial
from autotune.core.cell import Cell, Scale
from autotune.core.config import Config
from autotune.core.errors import plural
from autotune.core.grouping import grouped
from autotune.core.ladder import Line
from autotune.core.measurement import CallVariant, Pair, Phase
from autotune.evidence.bridges import SpotChecks
from autotune.evidence.decision import RuleEvidence, decide_winners
from autotune.evidence.witnesses import Witnesses, gaps_of
from autotune.model.cost_model import CostModel
from autotune.runs.record import NoteKind
from autotune.runs.session import Session
from autotune.runs.state import Gap, Proposal, StageStatus

# Spot checks get this much more than their estimate, but no more than this share of the time.
_ESTIMATES_VARY, _MOST_SHARE = 1.2, 0.25
_SPOTS_PER_GAP = 3


class Bridging:
    def __init__(self, session: Session, lines: Sequence[Line]) -> None:
        self._session, self._lines = session, lines
        self._record, self._budget = session.record, session.budget
        self._stage, self._env = self._record.tune.bridges, self._record.tune.launch_knobs.env

    def reserve_s(self) -> float:
        """Time to keep for one spot check of each gap that has a choice on both sides."""
        choices = grouped(self._record.tune.search.choices, lambda choice: choice.cell.scale)
        needs_s = {}
        for gap in self._gaps():
            sides = (
                [choice for scale in side for choice in choices.get(scale, ())]
                for side in (gap.below, gap.above)
            )
            if fewer := min(sides, key=len):
                spot, costs = gap.next_spot(), self._budget.costs
                by_size = {spot.cell(c.cell.collective, c.cell.bytes) for c in fewer}
                needs_s[spot] = self._budget.launch_s(spot) + sum(
                    map(costs.confirmation_s, by_size)
                )
        most_s = _MOST_SHARE * max(self._budget.left_s(), 0.0)
        return min(_ESTIMATES_VARY * self._budget.wall_s(needs_s), most_s)

    def run(self) -> None:
        stage = self._stage
        if not self._lines:
            return
        if stage.gaps is None:
            self._propose()
        for number in range(_SPOTS_PER_GAP):
            while due := self._due(number):
                before = self._checked() | self._session.left_out
                self._spot_check(due)
                if self._checked() <= before:
                    break
        left_out = self._session.left_out
        unchecked = sum(len(g.scales) for g in self._due(0) if left_out.isdisjoint(g.scales))
        stage.status = StageStatus.OUT_OF_TIME if unchecked else StageStatus.DECIDED
        if unchecked:
            text = f"The budget left no spot check for {plural(unchecked, 'scale')}"
            self._record.note(NoteKind.BUDGET, f"{text}, so they have no rules.")

    def _gaps(self) -> list[Gap]:
        if not self._lines:
            return []
        searched = self._session.measurements.searched_scales()
        cells = [cell for cell in self._record.all_cells() if cell.scale in searched]
        return [gap for line in self._lines for gap in gaps_of(line, cells)]

    def _propose(self) -> None:
        measurements = self._session.measurements
        rules = decide_winners(self._record, measurements).rules
        confirmed = {(cell, rule.config) for rule in rules for cell in rule.measured_cells()}
        refuted = RuleEvidence(self._record, measurements).refuted_by_variants()
        comparisons = measurements.comparisons(self._env)
        witnesses = Witnesses(self._record.all_cells(), comparisons, confirmed, refuted)
        gaps = self._gaps() if rules else []
        for gap in gaps:
            gap.proposals = self._proposals(gap, witnesses)
        self._ask_model([gap for gap in gaps if gap.proposals])
        self._stage.gaps = [gap for gap in gaps if gap.proposals]
        self._session.save()

    def _ask_model(self, gaps: Sequence[Gap]) -> None:
        """Drop the proposals that the model expects to lose in the middle of their gap."""

        def pairs(gap: Gap) -> list[Pair]:
            middle = gap.next_spot()
            return [(middle.cell(p.collective, p.bytes), p.config) for p in gap.proposals]

        if not (asked := [pair for gap in gaps for pair in pairs(gap)]):
            return
        searched = self._session.measurements.comparisons(self._env, Phase.SEARCH)
        with threadpool_limits(1):
            predicted = CostModel(searched, {config for _, config in asked}).predict(asked)
        for gap in gaps:
            gains = (predicted[pair].log_ratio < 0 for pair in pairs(gap))
            gap.proposals = list(compress(gap.proposals, gains))

    def _proposals(self, gap: Gap, witnesses: Witnesses) -> list[Proposal]:
        """For each cell, the best that both sides support and whose preconditions hold there."""
        runner, margin = self._session.runner, self._record.settings.margin
        chosen: dict[tuple[str, int, Config], dict[int, float]] = defaultdict(dict)
        for scale in gap.scales:
            for cell in gap.cells(scale):
                gains = witnesses.supported(gap, cell, margin)
                real = runner.probe_cell(cell, cell.bytes) if gains else None
                offered = runner.candidates(real) if real else ()
                usable = (c for c in gains if c in offered and not runner.why_no_rule(cell, c))
                if best := max(usable, key=gains.__getitem__, default=None):
                    chosen[cell.collective, cell.bytes, best][scale.ranks] = gains[best]
        return [
            Proposal(*key, tuple(gains), statistics.fmean(gains.values()))
            for key, gains in chosen.items()
        ]

    def _checked(self) -> set[Scale]:
        return SpotChecks(self._session.measurements, self._env).scales

    def _due(self, number: int) -> list[Gap]:
        """The gaps that have had just this many spot checks, and have room for another."""
        checked = self._checked()
        return [
            gap
            for gap in self._stage.gaps or ()
            if len(checked.intersection(gap.scales)) == number < len(gap.scales)
            and not (number and gap.scales[0] in self._record.inherited.settled)
        ]

    def _spot_check(self, gaps: Sequence[Gap]) -> None:
        """Launch once in as many of the gaps as there is time for, the most promising first."""
        budget, checked = self._budget, self._checked()
        needs_s: dict[Scale, float] = {}
        trials: list[Trial] = []
        for gap in sorted(
            gaps, key=lambda g: -sum(p.log_gain * len(p.ranks) for p in g.proposals)
        ):
            spot = gap.next_spot(checked | self._session.left_out)
            own = list(self._trials(gap, spot))
            # A launch that is cut short still bears out what it reached.
            need_s = budget.launch_s(spot) + sum(trial.expected_s for trial in own) / 2
            if budget.wall_s(needs_s | {spot: need_s}) < budget.left_s():
                needs_s[spot] = need_s
                trials += own
        self._session.run_round(Phase.CONFIRM, trials, env=self._env)

    def _trials(self, gap: Gap, spot: Scale) -> Iterator[Trial]:
        """List a spot check's trials, cheapest first.

        A size's usual calls come last, so a result for them means that its variants ran too.
        """
        runner, costs = self._session.runner, self._budget.costs
        configs: dict[Cell, dict[Config, None]] = defaultdict(dict)
        for p in gap.proposals:
            cell = runner.probe_cell(spot.cell(p.collective, p.bytes), p.bytes)
            is_banned = self._session.measurements.is_banned(p.collective, p.config)
            if cell and not is_banned and p.config in runner.candidates(cell):
                configs[cell][p.config] = None
        for cell in sorted(configs, key=costs.seconds):
            for variant in (*runner.variants(cell), CallVariant.OFF_GRID):
                expected_s = (1 + len(configs[cell])) * costs.seconds(cell, thorough=True)
                yield Trial(
                    cell=cell, candidates=(*configs[cell],), variant=variant, expected_s=expected_s
                )
