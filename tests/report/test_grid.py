from dataclasses import replace

import pytest

from autotune.evidence.cell_results import Outcome
from autotune.report.grid import grids
from autotune.report.swatch import ratio_swatch, swatch
from tests.report.summaries import every_outcome, largest, predicted, result, summary, unconfirmed


def grid_of(*sizes_and_ranks, collective="allgather"):
    cells = (result(size, ranks=ranks, collective=collective) for size, ranks in sizes_and_ranks)
    (grid,) = grids(summary(*cells))
    return grid


@pytest.mark.parametrize(
    ("cells", "columns"),
    [
        ([(64, 2), (60, 3)], ("64 B",)),
        ([(1048576, 2), (1048000, 1000)], ("1 MiB",)),
        ([(1048572, 3), (1048560, 5)], ("1 MiB",)),
        ([(64, 2), (60, 3), (64, 3)], ("60 B", "64 B")),
        ([(1024, 2), (512, 128)], ("512 B", "1 KiB")),
        ([(1024, 2), (768, 4)], ("768 B", "1 KiB")),
        ([(1048576, 2), (1048584, 2)], ("1048576 B", "1048584 B")),
        ([(0, 2), (8, 2)], ("0 B", "8 B")),
    ],
)
def test_sizes_share_a_column_only_when_rounding_parted_them(cells, columns):
    assert grid_of(*cells).columns == columns


def test_a_size_that_nothing_rounds_keeps_its_label():
    assert grid_of((60, 3), collective="allreduce").columns == ("60 B",)


def test_holes_are_not_measured_and_oversubscribed_rows_are_marked():
    grid = grid_of((64, 2), (1024, 2), (64, 4))
    assert [row.label for row in grid.rows] == ["2 ranks", "4 ranks*"]
    assert grid.rows[1].results[1].outcome is Outcome.NOT_MEASURED


def test_a_ragged_sweep_shows_each_cell_once_in_no_more_columns_than_sizes():
    run = largest()
    shown = [r for grid in grids(run) for r in grid.results if r.default_us]
    assert sorted(r.cell for r in shown) == sorted(r.cell for r in run.cells)
    assert max(len(grid.columns) for grid in grids(run)) == 30


def test_outcomes_differ_without_colour():
    bridged = replace(predicted(4), outcome=Outcome.BRIDGED, predicted=None)
    results = [*every_outcome().cells, predicted(1), unconfirmed(2), bridged]
    looks = {r.outcome: swatch(r) for r in results}
    assert len({look.text + look.mark for look in looks.values()}) == len(Outcome)


def test_no_change_is_neutral_and_extremes_fit_a_tile():
    assert ratio_swatch(1).fill == swatch(result()).fill
    assert [ratio_swatch(r).text for r in (0.001, 0.5, 12.34, 500)] == [
        "<.01",
        "0.50",
        "12.3",
        "500",
    ]
