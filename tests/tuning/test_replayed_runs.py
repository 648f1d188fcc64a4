"""Whole tuning jobs, judged against landscapes whose truth is known."""

import math
from collections import Counter

import pytest

import autotune
from autotune.core.config import DEFAULT
from autotune.core.landscape import load_landscape
from autotune.core.measurement import Phase
from autotune.runs.folder import RunFolder
from tests.support.cli import assert_refused, invoke
from tests.support.landscapes import (
    SIZES,
    chosen_ratios,
    gain_captured,
    write_biased_landscape,
    write_formula_landscape,
    write_landscape,
)


def tune(out, landscape, **settings):
    return autotune.tune(out, replay=landscape, report=False, **settings)


@pytest.fixture
def two_regimes(tmp_path):
    return write_landscape(
        tmp_path / "two.csv",
        {
            "recursive_doubling": lambda cell: 0.5 if cell.bytes <= 1024 else 2,
            "rabenseifner": lambda cell: 0.6 if cell.bytes >= 2**18 else 1.5,
            "basic_linear": 3,
        },
        ranks=(4, 8),
    )


@pytest.mark.parametrize("strategy", ["model", "tpe", "random", "exhaustive"])
def test_every_strategy_finds_clear_winners_and_keeps_the_default_between(
    tmp_path, two_regimes, strategy
):
    profile = tune(tmp_path / "run", two_regimes, strategy=strategy)

    assert [(r.ranks, r.config["algorithm"], r.min_bytes, r.max_bytes) for r in profile.rules] == [
        (ranks, *rule)
        for ranks in (4, 8)
        for rule in [("recursive_doubling", 32, 2047), ("rabenseifner", 2**17, 2**23 - 1)]
    ]
    assert profile.labels == ("replayed",)
    assert profile.lookup("allreduce", 64, ranks=6) is None


@pytest.mark.parametrize("strategy", ["model", "tpe", "random", "exhaustive"])
def test_noise_earns_no_rules(tmp_path, strategy):
    flat = write_biased_landscape(tmp_path / "l.csv", lambda cell, n: 1, bias=0.1, launches=30)
    assert not tune(tmp_path / "run", flat, strategy=strategy, budget="10s").rules


def test_leonardo_gives_up_nine_tenths_of_its_gain(tmp_path, public_data):
    path = public_data / "landscapes" / "leonardo-openmpi.csv"
    profile = tune(tmp_path / "run", path, budget="30m")
    landscape = load_landscape(path)

    assert gain_captured(profile, landscape) >= 0.9
    assert max(chosen_ratios(profile, landscape).values()) < 1.05


@pytest.mark.parametrize("budget_s", [0.09, 0.5, 2, 5])
def test_the_budget_covers_confirmation_too(tmp_path, two_regimes, budget_s):
    profile = tune(tmp_path / "run", two_regimes, budget=budget_s)
    measurements = RunFolder(tmp_path / "run").read_measurements()

    assert profile.cost.measured_s <= budget_s + 1e-3
    assert profile.cost.measured_s == pytest.approx(sum(m.cost_s for m in measurements), abs=2e-3)
    assert profile.cost.measurements == len(measurements)
    assert bool(profile.rules) == (budget_s > 0.1)


def test_figures_come_from_fresh_launches_and_launches_are_few(tmp_path, two_regimes):
    profile = tune(tmp_path / "run", two_regimes)
    measurements = RunFolder(tmp_path / "run").read_measurements()
    launches = {(m.launch, m.phase, m.cell.scale) for m in measurements}

    assert len({launch for launch, _, _ in launches}) == len(launches)
    assert max(Counter(scale for _, _, scale in launches).values()) <= 12
    assert any(m.control for m in measurements)
    for rule in profile.rules:
        fresh = {
            m.launch
            for m in measurements
            if m.phase is Phase.CONFIRM and m.config == rule.config and rule.covers(m.cell)
        }
        truth = {"recursive_doubling": 2, "rabenseifner": 1 / 0.6}[rule.config["algorithm"]]
        assert rule.gain.launches == len(fresh) >= 2
        assert rule.gain.speedup == pytest.approx(truth, rel=0.06)


def test_a_gain_below_the_margin_gets_no_rule(tmp_path):
    landscape = write_landscape(tmp_path / "l.csv", {"ring": 0.85})
    assert tune(tmp_path / "a", landscape).rules
    assert not tune(tmp_path / "b", landscape, margin="30%").rules


def test_a_seed_repeats_a_replay(tmp_path, two_regimes):
    first, again, other = (
        tune(tmp_path / name, two_regimes, seed=seed)
        for name, seed in [("a", 1), ("b", 1), ("c", 2)]
    )
    assert first == again != other


def test_any_run_can_be_replayed(tmp_path, two_regimes):
    first = tune(tmp_path / "first", two_regimes, strategy="exhaustive")
    exported = tmp_path / "exported.csv"
    exported.write_text(invoke("export", tmp_path / "first", "--format", "landscape").stdout)
    second = tune(tmp_path / "second", exported)

    assert "(replayed)" in load_landscape(exported).system
    assert [(str(r), r.config) for r in second.rules] == [(str(r), r.config) for r in first.rules]


def test_a_run_can_be_exported_with_the_noise_of_its_launches(tmp_path, two_regimes):
    first = tune(tmp_path / "first", two_regimes, strategy="exhaustive")
    exported = tmp_path / "exported.csv"
    result = invoke("export", tmp_path / "first", "--format", "landscape", "--by-launch")
    exported.write_text(result.stdout)
    measured = RunFolder(tmp_path / "first").read_measurements()

    rows = load_landscape(exported).rows
    second = tune(tmp_path / "second", exported)

    assert {(int(r.launch), r.cell, r.config): r.timing.time_us for r in rows} == pytest.approx(
        {(m.launch, m.cell, m.config): m.time_us for m in measured if not m.control}
    )
    assert {rule.config for rule in second.rules} == {rule.config for rule in first.rules}
    assert_refused(invoke("export", exported, "--format", "env", "--by-launch"), "landscape")


def test_each_replayed_launch_answers_from_one_recorded_launch(tmp_path):
    path, paces = tmp_path / "l.csv", {"a": 1, "b": 10, "c": 100}
    path.write_text(
        "collective,nodes,ranks,bytes,config,time_us,launch\n"
        + "".join(
            f"reduce,1,{ranks},{size},{config},{pace * time_us},{name}\n"
            for name, pace in paces.items()
            for ranks in (2, 4, 8)
            for size in SIZES
            for config, time_us in (("default", 1.5), ("algorithm=ring", 1))
        )
    )
    tune(tmp_path / "run", path)
    measurements = RunFolder(tmp_path / "run").read_measurements()
    drawn = {(m.launch, round(math.log10(m.time_us))) for m in measurements}

    assert len(drawn) == len({m.launch for m in measurements})
    assert {power for _, power in drawn} == {0, 1, 2}
    assert {times[DEFAULT].time_us for times in load_landscape(path).times.values()} == {15}


def test_a_row_that_names_no_launch_is_in_all_of_them(tmp_path):
    path = tmp_path / "l.csv"
    path.write_text(
        "collective,nodes,ranks,bytes,config,time_us,launch\n"
        "reduce,1,2,64,default,5,\n"
        "reduce,1,2,64,algorithm=ring,1,a\n"
        "reduce,1,2,64,algorithm=ring,2,b\n"
    )
    landscape = load_landscape(path)
    (cell,) = landscape.times
    launches = [launch.times[cell].values() for launch in landscape.launches(cell.scale)]

    assert [sorted(t.time_us for t in times) for times in launches] == [[1, 5], [2, 5]]


def test_a_close_call_gets_more_launches_while_there_is_time(tmp_path):
    path = write_biased_landscape(
        tmp_path / "l.csv", lambda cell, n: 1.5 if n else 0.85, bias=0.12, shape=(1, 1, 2)
    )
    (rule,) = tune(tmp_path / "run", path, budget="1m").rules

    assert rule.gain.launches > 5
    assert rule.gain.low <= 1 / 0.85 <= rule.gain.high


def test_the_command_ends_with_a_grid_and_says_that_it_replayed(tmp_path, two_regimes):
    result = invoke("tune", "--replay", two_regimes, "--out", tmp_path / "run")

    assert result.returncode == 0
    assert "Tuned time / default time" in result.stdout
    assert "Replayed" in result.stdout
    assert "confirm: " in result.stderr
    assert "Replayed" in (tmp_path / "run" / "report.html").read_text()


def test_the_default_being_best_is_a_normal_result(tmp_path):
    landscape = write_landscape(tmp_path / "l.csv", {"ring": 2})
    result = invoke("tune", "--replay", landscape, "--no-report", "--out", tmp_path / "run")

    assert result.returncode == 0
    assert "The default is already best" in result.stdout
    assert not (tmp_path / "run" / "report.html").exists()


def test_algorithms_that_belie_their_formulas_are_found_when_there_is_time(tmp_path):
    path = write_formula_landscape(tmp_path / "l.csv", [32, 64])
    text = path.read_text().replace("=pipeline", "=swapped").replace("=basic_linear", "=pipeline")
    path.write_text(text.replace("=swapped", "=basic_linear"))
    profile = autotune.tune(tmp_path / "run", replay=path, budget="1h", report=False)
    assert gain_captured(profile, load_landscape(path)) > 0.9
