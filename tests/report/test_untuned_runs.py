"""Bench runs and imported logs, from the run folder to the words."""

import io

import pytest
from rich.console import Console

from autotune.core.measurement import Phase, Status
from autotune.evidence.cell_results import Outcome
from autotune.report.terminal import print_summary
from autotune.report.verdict import verdict
from autotune.report.view.summary import summarise
from tests.report.summaries import RING, logged, run_folder


def printed(run):
    file = io.StringIO()
    print_summary(run, Console(file=file, width=120))
    return file.getvalue()


@pytest.mark.parametrize(("kind", "phase"), [("bench", Phase.SEARCH), ("import", Phase.IMPORTED)])
def test_defaults_alone_are_a_health_check(tmp_path, kind, phase):
    rows = [logged(64, 10, phase=phase), logged(10**6, 50, phase=phase)]
    text = printed(summarise(run_folder(tmp_path, rows, kind)))
    assert "No problem found; bus bandwidth peaks at 20 GB/s" in text
    assert "10 µs" in text
    for absent in ("already best", "default kept", "Tuned", "gain", "autotune run"):
        assert absent not in text


def test_a_sweep_is_never_printed_as_a_result(tmp_path):
    rows = [logged(64, 10), logged(64, 4, RING), logged(128, 10)]
    text = printed(summarise(run_folder(tmp_path, rows)))
    for expected in ("0.40?", "(?) unconfirmed", "(-) only the default", "Unconfirmed: 2.50x"):
        assert expected in text


def test_a_wrong_result_s_time_does_not_count(tmp_path):
    rows = [
        logged(64, 10),
        logged(64, 1, launch=2, status=Status.WRONG),
        logged(64, 4, RING),
        logged(128, 1, status=Status.WRONG),
        logged(128, 1, RING, status=Status.WRONG),
    ]
    small, large = summarise(run_folder(tmp_path, rows)).cells
    assert (small.default_us, small.default_band_us, small.rival) == (10, None, None)
    assert (large.outcome, large.default_us) == (Outcome.FAILED, None)


def test_several_logs_give_a_median_and_a_band(tmp_path):
    rows = [logged(64, time_us, launch=n) for n, time_us in enumerate((10, 11, 30))]
    (cell,) = summarise(run_folder(tmp_path, rows)).cells
    assert (cell.default_us, cell.default_band_us) == (11, (10, 30))


def test_labelled_logs_alone_ask_for_the_default(tmp_path):
    found = verdict(summarise(run_folder(tmp_path, [logged(64, 4, RING)])))
    assert (found.headline, found.command) == ("No default to compare with", None)
