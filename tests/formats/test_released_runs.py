"""Run folders that the first release wrote must open, report and resume. Never rewrite them.

In `v1/`, `tune-*`, `bench-*` and `verify` replay `v1/landscape.csv`, `phases` ran on two ranks,
and `knobs-*` come from the `Formula` backend. Git keeps no modification times, so whether an
unfinished sample counts as stopped or as died is left open.
"""

import json
import shutil
from pathlib import Path

import pytest

import autotune
from tests.support.cli import invoke
from tests.support.formula import Formula, tune

SAMPLES = Path(__file__).parent / "v1"
FINISHED = [
    "tune-finished",
    "tune-short",
    "bench-finished",
    "verify",
    "phases",
    "knobs-finished",
    "knobs-skipped",
]
UNFINISHED = [
    "tune-stopped-in-search",
    "tune-stopped-in-confirmation",
    "tune-killed",
    "bench-stopped",
    "knobs-stopped-in-survey",
    "knobs-stopped-in-pairs",
]
ALL = [*FINISHED, *UNFINISHED]
REPLAY = ["--replay", SAMPLES / "landscape.csv", "--no-report"]
KNOBS = [{"name": "RAILS", "values": ["1", "4"]}, {"name": "IDLE", "values": ["a"]}]


def knob_and_rule(cell, algorithm, env):
    """Four rails halve every time, and `fast` halves the smallest size's again."""
    by_rails = 0.5 if env.get("RAILS") == "4" else 1
    return by_rails * (1 if not algorithm else 0.5 if cell.bytes <= 1024 else 1.3)


def knob_alone(cell, algorithm, env):
    """Four rails halve every time, and `fast` only loses."""
    return (0.5 if env.get("RAILS") == "4" else 1) * (1.3 if algorithm else 1)


def formula(factor):
    """`knobs-skipped` ran `knob_alone` for 25s, and the other samples `knob_and_rule` for 2m."""
    return Formula(factor, algorithms=["fast"], knobs=KNOBS, sizes=(1024, 262144))


@pytest.fixture
def run(tmp_path, name):
    return shutil.copytree(SAMPLES / name, tmp_path / name)


def state(run):
    result = invoke("status", run, "--json")
    assert result.stdout, result.stderr
    return json.loads(result.stdout)["state"]


def assert_continued(run):
    before, now = (
        (path / "measurements.jsonl").read_bytes() for path in (SAMPLES / run.name, run)
    )
    assert state(run) == "finished"
    assert now.startswith(before)
    if run.name in UNFINISHED or run.name == "tune-short":
        assert len(now) > len(before)


def algorithms(run, sizes, **scale):
    profile = autotune.load_profile(run)
    rules = (profile.lookup("allreduce", size, ranks=4, **scale) for size in sizes)
    return [rule and rule.config["algorithm"] for rule in rules]


@pytest.mark.parametrize("name", ALL)
def test_status_says_whether_it_is_finished(run, name):
    assert state(run) in (("finished",) if name in FINISHED else ("stopped", "died"))


@pytest.mark.parametrize("name", ALL)
def test_it_gets_a_report(run):
    result = invoke("report", run)
    assert result.returncode == 0, result.stderr
    assert "allreduce" in (run / "report.html").read_text()


@pytest.mark.parametrize("name", [n for n in ALL if (SAMPLES / n / "profile.json").exists()])
def test_its_profile_is_shown(run):
    result = invoke("show", run)
    assert result.returncode == 0 and result.stdout, result.stderr


@pytest.mark.parametrize("name", [name for name in ALL if name.startswith("tune-")])
def test_a_replayed_tune_resumes_to_its_rules(run):
    """`tune-short` had a budget of 0.6s, `tune-finished` 2s and the others 5s."""
    result = invoke("tune", *REPLAY, "--budget", "5s", "--out", run)

    assert result.returncode == 0, result.stderr
    assert_continued(run)
    assert algorithms(run, (1024, 65536)) == ["recursive_doubling", "ring"]


@pytest.mark.parametrize(("name", "budget"), [("bench-stopped", "5s"), ("bench-finished", "10s")])
def test_a_replayed_bench_resumes(run, budget):
    result = invoke("bench", *REPLAY, "--budget", budget, "--out", run)

    assert result.returncode == 0, result.stderr
    assert_continued(run)


@pytest.mark.parametrize(
    ("name", "budget"),
    [
        ("knobs-stopped-in-survey", "2m"),
        ("knobs-stopped-in-pairs", "2m"),
        ("knobs-finished", "3m"),
    ],
)
def test_a_tune_with_launch_knobs_resumes_to_its_knob_and_rule(run, budget):
    profile = tune(run, formula(knob_and_rule), budget=budget)

    assert_continued(run)
    assert profile.env == {"RAILS": "4"}
    assert algorithms(run, (1024, 262144), nodes=2) == ["fast", None]


@pytest.mark.parametrize("name", ["knobs-skipped"])
def test_a_tune_that_had_no_time_for_launch_knobs_takes_more_budget(run):
    assert tune(run, formula(knob_alone), budget="20m").env == {"RAILS": "4"}
    assert_continued(run)


def test_a_run_of_format_2_that_was_stopped_in_extra_time_resumes(tmp_path):
    """It ran `knob_and_rule` for 25s, and was then stopped in the search of a run of 2m."""
    run = shutil.copytree(SAMPLES.with_name("v2") / "knobs-stopped-in-extra-time", tmp_path / "r")

    assert state(run) == "stopped"
    assert tune(run, formula(knob_and_rule), budget="2m").env == {"RAILS": "4"}
    assert algorithms(run, (1024, 262144), nodes=2) == ["fast", None]
