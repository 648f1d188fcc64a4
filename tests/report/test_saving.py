import csv
from dataclasses import replace
from pathlib import Path

import pytest

from autotune.evidence.cell_results import Reason
from autotune.report.saving import save
from tests.report import summaries
from tests.report.summaries import RING, logged, run_folder
from tests.support.cli import assert_refused, invoke


@pytest.fixture
def run(tmp_path):
    return run_folder(tmp_path / "run", [logged(64, 10), logged(64, 4, RING)]).path


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


@pytest.mark.parametrize(
    ("name", "start"), [("png", b"\x89PNG"), ("svg", b"<svg"), ("PDF", b"%PDF")]
)
def test_figures_are_written_and_named(run, name, start):
    paths = [Path(line) for line in invoke("report", run, "--format", name).stdout.splitlines()]
    assert [path.stem for path in paths] == ["heatmaps", "regimes", "curves-allreduce"]
    assert sorted(paths) == sorted((run / "figures").iterdir())
    assert all(path.read_bytes().startswith(start) for path in paths)


def test_out_is_a_folder_or_the_main_file(run, tmp_path):
    assert invoke("report", run).stdout == f"{run / 'report.html'}\n"
    page = tmp_path / "new" / "v1.2" / "report.html"
    assert invoke("report", run, "--out", page.parent).stdout == f"{page}\n"
    table = tmp_path / "paper.csv"
    assert invoke("report", run, "--out", table).stdout == f"{table}\n"
    (row,) = rows(table)
    assert (row["default_basis"], float(row["default_us"])) == ("imported", 10)
    assert (row["tuned_basis"], row["speedup"], row["speedup_low"]) == ("unconfirmed", "2.5", "")


def test_bad_requests_name_the_remedy_and_write_nothing(run, tmp_path):
    before = {path: path.read_bytes() for path in run.iterdir()}
    assert_refused(invoke("report", run, "--format", "pgn"), "png")
    assert_refused(invoke("report", run, "--out", run / "run.json"), "no .html file")
    assert_refused(invoke("report", run, "--format", "png", "--out", run / "a.csv"), "no .png")
    assert_refused(invoke("report", run, "--out", run / "run.json" / "a.html"), "cannot write")
    assert {path: path.read_bytes() for path in run.iterdir()} == before
    empty = run_folder(tmp_path / "empty", []).path
    assert_refused(invoke("report", empty, "--format", "svg"), "no times")


@pytest.mark.parametrize(("labels", "basis"), [((), "measured"), (("replayed",), "replayed")])
def test_tables_say_what_each_figure_rests_on(tmp_path, labels, basis):
    run = summaries.summary(summaries.faster(80_000), summaries.predicted(10**6), labels=labels)
    save(run, "csv", tmp_path)
    confirmed, guessed = rows(tmp_path / "cells.csv")
    assert (confirmed["tuned_basis"], confirmed["tuned_busbw_gbs"]) == (basis, "2.0")
    assert (guessed["tuned_basis"], guessed["tuned_us"]) == ("predicted", "")
    assert [row["basis"] for row in rows(tmp_path / "rules.csv")] == [basis, "unconfirmed"]


def test_tables_and_figures_keep_best_seen_apart_from_confirmed(tmp_path):
    save(run := summaries.with_best_seen(), "csv", tmp_path)
    shipped, lost, _ = rows(tmp_path / "cells.csv")
    assert (shipped["best_seen_basis"], shipped["not_shipped"]) == ("measured", "")
    assert (lost["speedup"], lost["best_seen_speedup"]) == ("", "1.25")
    assert (lost["best_seen_basis"], lost["not_shipped"]) == ("unconfirmed", Reason.LOST)
    assert lost["default_choice"] == "algorithm=ring;protocol=ll;channels=2"
    assert rows(tmp_path / "rules.csv")[0]["in_place_of"] == "ring/LL"
    confirmed, best, *_ = (path.read_text() for path in save(run, "svg", tmp_path))
    assert "0.80?" not in confirmed
    assert "0.80?" in best and "optimistic" in best


def test_users_text_is_no_formula(tmp_path):
    run = summaries.hostile()
    findings = (replace(run.findings[0], message="@SUM(A1)"),)
    save(replace(run, system=replace(run.system, name="=1+1"), findings=findings), "csv", tmp_path)
    assert rows(tmp_path / "cells.csv")[0]["system"] == "'=1+1"
    assert rows(tmp_path / "findings.csv")[0]["message"] == "'@SUM(A1)"
    assert summaries.HOSTILE in rows(tmp_path / "faults.csv")[0]["details"]
