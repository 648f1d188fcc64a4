"""A range's first search: at awkward counts too, and then wherever the winner changes."""

import statistics
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence

from autotune.core.cell import Cell, Scale
from autotune.core.grouping import grouped
from autotune.core.ladder import CountKind, Line
from autotune.core.measurement_set import PairedRatio
from autotune.evidence.witnesses import Witnesses, gaps_of
from autotune.runs.budget import Schedule
from autotune.runs.session import Session
from autotune.runs.state import Choice, StageStatus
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
    """Adds scales to a range. `search_of` gives a search over some cells, with all results."""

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

    def run(self, plan: Callable[[Iterable[Cell]], Schedule]) -> None:
        stage = self._record.tune.search
        while stage.scouting_passes < _PASSES and stage.status is StageStatus.PENDING:
            if stage.scouting_passes:
                found = self._search_of(self._cells_at(self._open_scales())).choices()
                gaining = {choice.cell.scale for choice in found}
                self._add(self._where_winners_change([*stage.choices, *found]), gaining)
            else:
                self._add(self._awkward_counts(), set())
            if new := self._unsearched():
                rounds = plan(self._cells_at(self._open_scales())).search_rounds
                self._search_of(self._cells_at(new)).run_round(self._measuring_s(new) / rounds)
                stage.rounds = max(stage.rounds, 1)
            elif stage.scouting_passes:
                break
            stage.scouting_passes += 1

    def _unsearched(self) -> set[Scale]:
        return self._open_scales() - self._session.measurements.searched_scales()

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
        # The search leaves out what it is sure of, so its estimates stand in for measurements.
        comparisons.candidates += [PairedRatio(*c[:2], 0, -c.log_gain) for c in choices]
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

    def _add(self, wanted: Iterable[Scale], gaining: set[Scale]) -> None:
        """Add the scales that fit beside those that wait for a search, and those that gain."""
        record, budget, knobs = self._record, self._budget, self._record.tune.launch_knobs
        later = _LATER_LAUNCHES * (1 if gaining else _GAINING_SHARE)
        paired = 2 * (knobs.pairs or 0) if knobs.env else 0
        known = {cell.scale for cell in record.all_cells()} | {*record.inherited.settled}
        unsearched, added = self._unsearched(), {cell.scale for cell in record.added_cells}
        for scale in (scale for scale in wanted if scale not in known):
            everywhere = {*unsearched, *gaining, scale}
            needs_s = (
                budget.launches_s({*unsearched, scale})
                + later * budget.launches_s(everywhere)
                + paired * budget.launches_s({*added, scale} - self._session.left_out)
                + _LEAST_MEASUREMENTS * self._sweep_s(everywhere)
            )
            if needs_s <= _PLANNED_SHARE * budget.left_s():
                unsearched.add(scale)
                added.add(scale)
                record.added_cells += self._cells[scale]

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
        later = _LATER_LAUNCHES * _GAINING_SHARE
        launches_s = budget.launches_s(new) + later * budget.launches_s(everywhere)
        measuring_s = max(budget.left_s() - launches_s, (1 - _PLANNED_SHARE) * budget.left_s())
        return _SEARCH_SHARE * measuring_s * self._sweep_s(new) / self._sweep_s(everywhere)
