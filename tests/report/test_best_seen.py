"""Each reason comes from a real tuning run on a made-up machine, whose truth the test knows."""

from dataclasses import replace

import pytest

from autotune.core.choices import change_in_words
from autotune.core.config import Config
from autotune.core.measurement import CallVariant, Phase, Status
from autotune.core.measurement_set import Measurements
from autotune.evidence.cell_results import Outcome, Reason, cell_results
from autotune.evidence.decision import derive_profile
from autotune.profile.document import save_profile
from autotune.report.verdict import verdict
from autotune.report.view.best_seen import with_best_seen
from autotune.report.view.summary import summarise
from autotune.runs.folder import RunFolder
from tests.report import summaries
from tests.support.cli import ROOT, invoke
from tests.support.formula import Formula, tune

SHIPS, LOST, CHECK, BANNED, SMALL, NOTHING = SIZES = [32**n for n in range(1, 7)]


class Deceptive(Formula):
    """Each size has an algorithm of its name, which is twice as fast there, but for a catch."""

    def __init__(self):
        super().__init__(self._factor_of, algorithms=[f"a{n}" for n in SIZES[:-1]], sizes=SIZES)

    @staticmethod
    def _factor_of(cell, algorithm, env):
        if not algorithm:
            return 1.0
        return 0.5 if 0.5 <= cell.bytes / int(algorithm[1:]) <= 2 else 2.0

    def variants(self, cell):
        return [CallVariant.IN_PLACE]

    def launch(self, batch):
        for results in super().launch(batch):
            default_us = results[0].time_us
            for m in results:
                if m.config.get("algorithm") != f"a{(size := m.cell.bytes)}":
                    continue
                if (size == LOST and batch.deployed) or (size == CHECK and m.variant):
                    m.time_us = 1.5 * default_us
                elif size == BANNED and batch.deployed:
                    m.time_us, m.status = None, Status.WRONG
                elif size == SMALL:
                    m.time_us = 0.985 * default_us
            yield results


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    tune(path := tmp_path_factory.mktemp("run"), Deceptive())
    return RunFolder(path)


def by_size(cells):
    return {result.cell.bytes: result for result in cells}


def test_each_gain_that_was_not_shipped_has_its_true_reason(run):
    summary = summarise(run)
    cells = by_size(summary.cells)
    assert {size: result.reason for size, result in cells.items()} == {
        SHIPS: None,
        LOST: Reason.LOST,
        CHECK: Reason.CHECK,
        BANNED: Reason.BANNED,
        SMALL: Reason.MARGIN,
        NOTHING: None,
    }
    assert cells[SHIPS].best_ratio == cells[SHIPS].ratio
    assert (cells[NOTHING].best_config, cells[NOTHING].best_ratio) == (Config(), 1)
    assert cells[LOST].outcome is Outcome.DEFAULT_KEPT
    assert cells[LOST].best_ratio == pytest.approx(0.5, abs=0.03)
    assert "took 1.50" in cells[LOST].reason_detail
    assert cells[CHECK].reason_detail == "It lost in place."
    assert "in 3 cells" in verdict(summary).facts["Not shipped"]


def searched_only(run, change=lambda m: m, **changes):
    """The cell that ships, had the run ended with its search."""
    record = replace(run.read_record(), **changes)
    measurements = Measurements(change(m) for m in run.read_journal() if m.phase is Phase.SEARCH)
    profile = derive_profile(record, measurements)
    cells = cell_results(record, measurements, profile)
    return by_size(with_best_seen(cells, record, measurements, profile))[SHIPS]


def test_a_gain_that_no_launch_tested_blames_the_budget_or_the_stop(run):
    assert searched_only(run, spent_s=300).reason is Reason.BUDGET
    assert searched_only(run, finished=False).reason is Reason.STOPPED


def test_a_hazard_is_the_reason_only_without_its_assumption(run):
    def as_binomial_gather(m):
        is_winner = m.config == {"algorithm": f"a{SHIPS}"}
        config = Config({"algorithm": "binomial"}) if is_winner else m.config
        return replace(m, cell=replace(m.cell, collective="gather"), config=config)

    record = run.read_record()
    changes = {
        "cells": [replace(cell, collective="gather") for cell in record.cells],
        "system": replace(record.system, backend="openmpi"),
    }
    held = searched_only(run, as_binomial_gather, **changes)
    assert held.reason is Reason.HELD_BACK and "--assume-matching-counts" in held.reason_detail
    assumed = {"assume_matching_counts": True, "assume_matching_types": True}
    free = searched_only(run, as_binomial_gather, spec=assumed, **changes)
    assert free.reason is Reason.PASSED_OVER


def test_equal_configurations_are_explained_as_noise(tmp_path):
    arguments = {"algorithms": list("abcdefgh"), "launch_sigma": 0}
    tune(tmp_path, Formula(lambda *_: 1.0, **arguments), margin=0.001, budget="20s")
    reasons = {result.reason for result in summarise(RunFolder(tmp_path)).cells}
    assert Reason.NOISE in reasons


def test_launch_knobs_that_lose_elsewhere_are_seen_where_they_gain(tmp_path):
    def factor(cell, algorithm, env):
        return 1.0 if not env else 0.5 if cell.bytes == 64 else 1.5

    knobs = [{"name": "RAILS", "values": ["4"]}]
    tune(tmp_path, Formula(factor, knobs=knobs, sizes=[64, 4096]))
    gains, loses = summarise(RunFolder(tmp_path)).cells
    assert (gains.best_config, gains.reason) == (Config({"RAILS": "4"}), Reason.WHOLE_JOB)
    assert gains.best_ratio == pytest.approx(0.5, abs=0.05)
    assert loses.reason is None


def test_a_released_run_that_was_cut_short_says_so():
    summary = summarise(RunFolder(ROOT / "tests/formats/v1/tune-short"))
    assert {result.reason for result in summary.cells} == {None, Reason.BUDGET}


@pytest.mark.parametrize(
    ("default", "config", "expected"),
    [
        ("ring;protocol=ll;channels=2", "tree;protocol=simple", "ring/LL to tree/simple"),
        ("ring;channels=2", "ring;channels=1", "ring, channels 2 to ring, channels 1"),
        ("ring;protocol=ll128", "small", "ring/LL128 to small"),
    ],
)
def test_a_change_names_what_differs(default, config, expected):
    before, after = (Config.parse(f"algorithm={text}") for text in (default, config))
    assert change_in_words(before, after) == expected


def test_the_default_s_choice_reaches_the_cells_and_explain(tmp_path):
    made = summaries.with_best_seen()
    own, other = made.cells[0].default_choice, summaries.CONFIGS[2]
    rows = [summaries.logged(1024, 9.0, ran=ran) for ran in (other, own, own)]
    rows += [summaries.logged(1024, 9.0, ran=other, env=Config({"X": 1}))] * 3
    folder = summaries.run_folder(tmp_path, rows)
    assert summarise(folder).cells[0].default_choice == own
    save_profile(replace(made.profile, backend="nccl"), folder.profile_path)

    def explain(size):
        return invoke("explain", tmp_path, "allreduce", size, "--ranks", 2).stdout

    assert "At 1 KiB, as measured: ring/LL to tree/simple" in explain("1500B")
    assert "default (ring/LL, channels 2)" in explain("800B")
    assert "ring" not in explain("1MiB")
    folder.journal_path.write_text('"ran" is damaged\n')
    assert "tree, simple" in explain("1500B")
