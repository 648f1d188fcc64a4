"""The run's Optuna journal, read as optuna-dashboard reads it."""

import shutil
import sys
from collections import Counter
from dataclasses import replace

import optuna
import pytest
from optuna.distributions import IntDistribution
from optuna.storages.journal import JournalFileBackend
from optuna.trial import TrialState

import autotune
from autotune.core.config import Config
from autotune.core.measurement import Phase, Status
from autotune.core.measurement_set import Measurements
from autotune.runs import journal
from autotune.runs.folder import RunFolder, locked
from autotune.runs.study_file import has_every_trial
from autotune.search.parameters import pair_of
from tests.support.cli import ROOT, assert_refused, invoke
from tests.support.formula import Formula, stop_when, tune
from tests.support.landscapes import write_landscape

KNOBS = [{"name": "RAILS", "values": ["1", "4", "16"]}, {"name": "BREAKS", "values": ["yes"]}]


class Mixed(Formula):
    """Has a candidate for each way in which a trial can end."""

    def __init__(self):
        algorithms = ["fast", "dropped", "absent", "wrong"]
        super().__init__(self.factor, algorithms=algorithms, knobs=KNOBS, sizes=[256, 1024, 4096])

    @staticmethod
    def factor(cell, algorithm, env):
        by_algorithm = {"fast": 0.5, "dropped": 4, "absent": None}.get(algorithm, 1)
        return by_algorithm and by_algorithm * (0.5 if env.get("RAILS") == "4" else 1)

    def _time(self, trial, config, *rest):
        result = super()._time(trial, config, *rest)
        result.n_samples = 5 if config.get("algorithm") == "dropped" else 15
        if config.get("algorithm") == "wrong":
            result.status, result.time_us, result.detail = Status.WRONG, None, "rank 1"
        return result


def studies(out):
    storage = optuna.storages.JournalStorage(JournalFileBackend(str(RunFolder(out).study_path)))
    names = optuna.get_all_study_names(storage)
    return {name: optuna.load_study(study_name=name, storage=storage) for name in names}


def contents(out):
    """All but the values of launch knobs, which a rebuild holds against later defaults too."""
    return Counter(
        str((sorted(t.params.items()), t.state, t.user_attrs, name == "launch-knobs" or t.value))
        for name, study in studies(out).items()
        for t in study.trials
    )


def assert_trials_are_the_searched_pairs(out):
    searched = [m for m in RunFolder(out).read_measurements() if m.phase is Phase.SEARCH]
    trials = studies(out)["per-call-knobs"].trials
    assert Counter((*pair_of(t.params), t.user_attrs.get("launch")) for t in trials) == Counter(
        (m.cell, m.config, m.launch) for m in searched if m.config
    )
    assert all(trial.state.is_finished() for trial in trials)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    out = tmp_path_factory.mktemp("finished")
    tune(out, Mixed())
    return out


@pytest.fixture
def run(finished, tmp_path):
    return RunFolder(shutil.copytree(finished, tmp_path / "run"))


@pytest.fixture
def landscape(tmp_path):
    return write_landscape(tmp_path / "l.csv", {"a": 1.2, "b": 1.2, "winner": 0.5, "z": 1.2})


def test_each_searched_pair_is_a_trial_that_ends_as_its_measurement_did(finished):
    study = studies(finished)["per-call-knobs"]
    endings = {(t.params["algorithm"], t.state, t.user_attrs.get("reason")) for t in study.trials}
    values = {trial.params["algorithm"]: trial.value for trial in study.trials}

    assert_trials_are_the_searched_pairs(finished)
    assert endings == {
        ("fast", TrialState.COMPLETE, None),
        ("dropped", TrialState.PRUNED, "dropped early as clearly slow"),
        ("absent", TrialState.PRUNED, "unavailable"),
        ("wrong", TrialState.FAIL, "wrong: rank 1"),
    }
    assert (values["fast"], values["dropped"]) == pytest.approx((2, 0.25), rel=0.05)
    assert study.best_trial.user_attrs["launch knobs"] == "RAILS=4"
    assert study.metric_names == ["speedup (unconfirmed)"]


def test_launch_knobs_are_in_the_same_journal_with_their_numbers_in_order(finished):
    study = studies(finished)["launch-knobs"]

    assert study.best_params == {"RAILS": 4}
    assert study.best_value == pytest.approx(2, rel=0.1)
    assert study.best_trial.distributions["RAILS"] == IntDistribution(1, 16, log=True)
    assert all((t.state is TrialState.FAIL) == ("BREAKS" in t.params) for t in study.trials)
    assert len({str(trial.params) for trial in study.trials}) == len(study.trials) > 5


def test_trials_are_running_in_the_journal_while_their_launch_is(tmp_path):
    class Watching(Mixed):
        def launch(self, batch):
            if any(trial.candidates for trial in batch.trials) and not batch.thorough:
                running = studies(tmp_path)["per-call-knobs"].get_trials(
                    states=[TrialState.RUNNING]
                )
                launched = {(t.cell, config) for t in batch.trials for config in t.candidates}
                matches.append({pair_of(trial.params) for trial in running} == launched)
            return super().launch(batch)

    matches = []
    tune(tmp_path, Watching())
    assert set(matches) == {True}


DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "empty": lambda path: path.write_text(""),
    "torn": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "stale": lambda path: path.write_text("".join(path.read_text().splitlines(True)[:-1])),
    "garbled": lambda path: path.write_bytes(b'{"op_code":99}\n\xff\n' + path.read_bytes()),
    "released": lambda path: shutil.copy(ROOT / "tests/formats/v1/tuned" / path.name, path),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_the_same_command_rebuilds_the_journal(finished, run, damage):
    DAMAGE[damage](run.study_path)
    tune(run.path, Mixed())
    assert contents(run.path) == contents(finished)


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_quick_look_finds_the_damage_too(run, damage):
    measurements = Measurements(run.read_journal())
    assert has_every_trial(run.study_path, measurements)
    DAMAGE[damage](run.study_path)
    assert not has_every_trial(run.study_path, measurements)


def test_report_rebuilds_the_journal_unless_it_is_sound_or_a_tuner_has_it(finished, run):
    def report():
        assert invoke("report", run.path, "--format", "csv").returncode == 0

    report()
    assert run.study_path.read_bytes() == RunFolder(finished).study_path.read_bytes()
    run.study_path.unlink()
    with locked(run.lock_path):
        report()
    assert not run.study_path.exists()
    report()
    assert contents(run.path) == contents(finished)


@pytest.mark.parametrize("phase", ["search", "confirm"])
def test_a_stopped_run_has_a_whole_study_and_resumes_without_it(tmp_path, phase):
    counts = []

    def has_begun(now):
        counts.extend([now.measurements] if now.phase == phase else [])
        return len(counts) > 1

    tune(tmp_path, Mixed(), stop_when(has_begun))
    assert_trials_are_the_searched_pairs(tmp_path)
    RunFolder(tmp_path).study_path.unlink()

    assert tune(tmp_path, Mixed()).rules
    assert_trials_are_the_searched_pairs(tmp_path)
    assert studies(tmp_path)["launch-knobs"].best_params == {"RAILS": 4}


def test_an_environment_that_a_stop_cut_short_is_surveyed_again(tmp_path):
    # Two rounds of the default in three cells come first.
    tune(tmp_path, Mixed(), stop_when(lambda now: now.measurements >= 7))
    tune(tmp_path, Mixed())

    surveyed = [m.env for m in RunFolder(tmp_path).read_measurements() if m.phase is Phase.SURVEY]
    assert surveyed[6:10] == [{"RAILS": "16"}] * 4


def test_measurements_copied_in_from_another_run_become_trials(run):
    theirs = [
        replace(m, launch=-m.launch, cell=replace(m.cell, nodes=8, ranks=16))
        for m in run.read_measurements()
        if m.phase is Phase.SEARCH
    ]
    journal.append(run.journal_path, theirs)
    tune(run.path, Mixed(), budget="6m")
    assert_trials_are_the_searched_pairs(run.path)


def search_under_two_environments(out, winner_with_knob):
    """Give the profile, and what was searched once the knob had been refused."""

    def factor(cell, algorithm, env):
        winner = winner_with_knob if env else "a7"
        return (3 if env else 1) * {None: 1, winner: 0.5}.get(algorithm, 1.5)

    knob = {"name": "HAN", "values": ["off"], "unlocks_rules": True}
    profile = tune(out, Formula(factor, algorithms=[f"a{n}" for n in range(12)], knobs=[knob]))
    searched = [m for m in RunFolder(out).read_measurements() if m.phase is Phase.SEARCH]
    assert searched[0].env
    return profile, [m for m in searched if m.config and not m.env]


def test_what_one_environment_taught_guides_the_search_under_the_next(tmp_path):
    profile, later = search_under_two_environments(tmp_path, "a7")
    firsts = {
        m.cell: m.config["algorithm"] for m in reversed(later) if m.launch == later[0].launch
    }

    assert set(firsts.values()) == {"a7"}
    assert [rule.config["algorithm"] for rule in profile.rules] == ["a7"]


@pytest.mark.parametrize("winner_with_knob", ["a2", "none of them"])
def test_what_lost_under_one_environment_can_still_win_under_the_next(tmp_path, winner_with_knob):
    profile, _ = search_under_two_environments(tmp_path, winner_with_knob)

    assert [rule.config["algorithm"] for rule in profile.rules] == ["a7"]
    assert profile.rules[0].min_bytes <= 256 < 4**11 <= profile.rules[0].max_bytes


class Favourite(optuna.samplers.RandomSampler):
    def __init__(self, algorithm):
        super().__init__()
        self.algorithm, self.told = algorithm, []

    def sample_independent(self, study, trial, name, distribution):
        return self.algorithm

    def after_trial(self, study, trial, state, values):
        self.told += values or []


@pytest.mark.parametrize(("favourite", "speedup"), [("winner", 2), ("b", 1 / 1.2)])
def test_a_sampler_object_chooses_what_is_measured_and_is_told(
    tmp_path, landscape, favourite, speedup
):
    sampler = Favourite(favourite)
    autotune.tune(tmp_path / "run", replay=landscape, report=False, budget=3, sampler=sampler)
    firsts = {}
    for m in RunFolder(tmp_path / "run").read_measurements():
        if m.config:
            firsts.setdefault(m.cell, m.config)

    assert set(firsts.values()) == {Config({"algorithm": favourite})}
    assert sampler.told == pytest.approx([speedup] * len(firsts), rel=0.2)
    assert_trials_are_the_searched_pairs(tmp_path / "run")
    (study,) = studies(tmp_path / "run").values()
    assert study.metric_names == ["speedup (unconfirmed, replayed)"]


def test_sampler_and_strategy_are_one_setting(tmp_path, landscape):
    spec, out = tmp_path / "spec.yaml", tmp_path / "run"
    spec.write_text("strategy: tpe")
    common = ("tune", "--replay", landscape, "--budget", "1s", "--no-report", "--out", out)

    assert invoke(*common, "--sampler", "Exhaustive", spec).returncode == 0
    assert RunFolder(out).read_record().spec["strategy"] == "exhaustive"
    assert invoke(*common, "--strategy", "exhaustive").returncode == 0
    assert_refused(invoke(*common, "--sampler", "tpe"), "holds a run with another")
    assert_refused(invoke(*common, "--sampler", "tpf"), '--sampler: sampler "tpf" is not known')
    assert_refused(invoke(*common, "--sampler", "tpe", "--strategy", "random"), "Give only one")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"sampler": optuna.samplers.TPESampler}, "takes a name or an Optuna sampler"),
        ({"sampler": Favourite("a"), "strategy": "tpe"}, "Give only one"),
        ({"sampler": optuna.samplers.GridSampler({"x": [1]})}, "GridSampler cannot choose algo"),
        ({"sampler": Favourite("no such")}, "Favourite cannot choose algorithm"),
    ],
)
def test_a_sampler_that_cannot_be_used_is_refused(tmp_path, landscape, settings, message):
    with pytest.raises(autotune.InputError, match=message):
        autotune.tune(tmp_path / "run", replay=landscape, report=False, **settings)


def test_the_gp_sampler_is_refused_without_torch_before_anything_is_measured(
    tmp_path, monkeypatch
):
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(autotune.InputError, match="pip install torch"):
        tune(tmp_path, Mixed(), sampler="gp")
    assert not RunFolder(tmp_path).read_measurements()
