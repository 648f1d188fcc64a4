"""A range's first search: at awkward counts too, and then wherever the winner changes."""

import statistics
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from autotune.core.cell import Cell, Scale
from autotune.core.grouping import grouped
from autotune.core.ladder import CountKind, Line
from autotune.evidence.witnesses import Witnesses, gaps_of
from autotune.runs.budget import Schedule
from autotune.runs.session import Session
from autotune.runs.state import Choice
from autotune.tuning.search import Search

# The first pass searches the first scales and the awkward counts. Later ones add to those.
_PASSES = 3
# What a scale with a gain still takes: two launches to confirm, and a spot check beside it.
_LATER_LAUNCHES = 2.5
# Before the search, this share of the scales is expected to have a gain.
_GAINING_SHARE = 0.7
# Measurements for each cell, without which a scale is not worth adding.
_LEAST_MEASUREMENTS = 8
# A scale is added while all that the run must still do fits in this share of the time left.
_PLANNED_SHARE = 0.85
# The search's share of the measuring time.
_SEARCH_SHARE = 0.45
# A gap gets a scale if a bridge would lose this share of its sides' gain.
_LEAST_DISAGREEMENT = 0.25


class Scouting:
    """`search_of` gives a search over some cells, which knows all that has been measured."""

    def __init__(
        self,
        session: Session,
        lines: Sequence[Line],
        cells: Iterable[Cell],
        search_of: Callable[[Sequence[Cell]], Search],
    ) -> None:
        self._session, self._lines, self._search_of = session, lines, search_of
        self._record, self._budget = session.record, session.budget
        self._cells = grouped(cells, lambda cell: cell.scale)

    def run(self, plan: Callable[[Iterable[Cell]], Schedule], paired_rounds: int) -> None:
        """`paired_rounds` are those that launch knobs will take at each scale with a rule."""
        stage = self._record.tune.search
        while stage.scouting_passes < _PASSES:
            searched = {
                m.cell.scale for m in self._session.measurements if m.config and not m.variant
            }
            due = self._open_scales() - searched
            if stage.scouting_passes:
                choices = [
                    *stage.choices,
                    *self._search_of(self._cells_at(self._open_scales())).choices(),
                ]
                gaining = {choice.cell.scale for choice in choices} & self._open_scales()
                new = self._add(self._where_winners_change(choices), set(), gaining, paired_rounds)
            else:
                new = self._add(self._awkward_counts(), due, set(), paired_rounds)
                new |= due
            if new:
                search_rounds = plan(self._cells_at(self._open_scales())).search_rounds
                self._search_of(self._cells_at(new)).run_round(
                    self._measuring_s(new) / search_rounds
                )
            stage.scouting_passes = (
                stage.scouting_passes + 1 if new or not stage.scouting_passes else _PASSES
            )
            stage.rounds = max(stage.rounds, 1)

    def _open_scales(self) -> set[Scale]:
        return {cell.scale for cell in self._record.all_cells()} - self._session.left_out

    def _cells_at(self, scales: Collection[Scale]) -> list[Cell]:
        return [cell for cell in self._record.all_cells() if cell.scale in scales]

    def _awkward_counts(self) -> Iterator[Scale]:
        for kind in (CountKind.ODD, CountKind.EVEN):
            for line in self._lines:
                yield from line.rungs(kind)

    def _where_winners_change(self, choices: Sequence[Choice]) -> list[Scale]:
        """The middle of each gap whose sides disagree, where most is at stake first."""
        record, by_scale = self._record, grouped(choices, lambda choice: choice.cell.scale)
        comparisons = self._session.measurements.comparisons(record.tune.launch_knobs.env)
        witnesses = Witnesses(record.all_cells(), comparisons, {c[:2] for c in choices})
        margin, stakes = record.settings.margin, {}
        for gap in (gap for line in self._lines for gap in gaps_of(line, record.all_cells())):
            middle, possible, lost = gap.next_spot(), 0.0, 0.0
            for choice in (c for side in gap.between for c in by_scale.get(side, ())):
                cell = middle.cell(choice.cell.collective, choice.cell.bytes)
                bridged = max(witnesses.supported(gap, cell, margin).values(), default=0.0)
                possible += choice.log_gain
                lost += choice.log_gain - bridged
            if lost > _LEAST_DISAGREEMENT * possible:
                stakes[middle] = len(gap.scales) * lost
        return sorted(stakes, key=lambda scale: -stakes[scale])

    def _add(
        self, wanted: Iterable[Scale], due: set[Scale], gaining: set[Scale], paired_rounds: int
    ) -> set[Scale]:
        """Add the scales that fit beside those that are `due` a search or are `gaining`."""
        record, budget, new = self._record, self._budget, set[Scale]()
        known = {cell.scale for cell in record.all_cells()}
        for scale in wanted:
            if scale in known or record.is_within_inherited(scale):
                continue
            unsearched = due | new | {scale}
            everywhere = unsearched | gaining
            needs_s = (
                budget.launches_s(unsearched)
                + (_LATER_LAUNCHES + paired_rounds)
                * budget.launches_s(everywhere)
                * (1 if gaining else _GAINING_SHARE)
                + _LEAST_MEASUREMENTS * self._sweep_s(everywhere)
            )
            if needs_s <= _PLANNED_SHARE * budget.left_s():
                new.add(scale)
                record.added_cells += self._cells[scale]
        return new

    def _sweep_s(self, scales: Iterable[Scale]) -> float:
        """One typical measurement in each cell. The few that cost far more can be left out."""
        seconds = self._budget.costs.seconds
        return self._budget.wall_s(
            {
                s: len(self._cells[s]) * statistics.median(map(seconds, self._cells[s]))
                for s in scales
            }
        )

    def _measuring_s(self, new: Collection[Scale]) -> float:
        """The new scales' part of the time that the search has for measuring."""
        budget, everywhere = self._budget, self._open_scales()
        launches_s = budget.launches_s(new) + _LATER_LAUNCHES * _GAINING_SHARE * budget.launches_s(
            everywhere
        )
        measuring_s = max(budget.left_s() - launches_s, (1 - _PLANNED_SHARE) * budget.left_s())
        return _SEARCH_SHARE * measuring_s * self._sweep_s(new) / self._sweep_s(everywhere)
