"""A signal can come between any two lines, so a stop is tried wherever a run looks for one."""

import traceback

import pytest

from autotune.core.config import Config
from autotune.core.spec import Spec
from autotune.health.bench import run_bench
from autotune.launchers.cluster import Cluster
from autotune.profile.model import Profile, Rule
from autotune.runs.folder import RunFolder
from autotune.runs.session import Control
from autotune.tuning.job import run_tuning
from autotune.verification.job import verify
from autotune.verification.judge import Standing
from tests.support.formula import Formula, tune
from tests.support.landscapes import write_landscape

SIZES = (1024, 4096)


class StopAtLook(Control):
    """A stop that comes just before its `number`th reading. It notes where each was made."""

    def __init__(self, number=None):
        self.on_progress = lambda progress: None
        self._number, self.places = number, []

    @property
    def stop_reason(self):
        stack = traceback.walk_stack(None)
        self.places.append(tuple((frame.f_code, line) for frame, line in stack))
        return None if self._number is None or len(self.places) < self._number else "SIGUSR1"


def stopped_everywhere(tmp_path, run):
    """The folder and result of a run stopped at the last reading from each place."""
    whole = StopAtLook()
    run(tmp_path / "whole", whole)
    numbers = {place: number for number, place in enumerate(whole.places, 1)}.values()
    assert numbers
    for number in numbers:
        out = tmp_path / str(number)
        yield RunFolder(out), run(out, StopAtLook(number))


def algorithms(profile):
    scale = {"nodes": profile.rules[0].nodes, "ranks": 4}
    return [profile.lookup("allreduce", size, **scale).config["algorithm"] for size in SIZES]


@pytest.fixture
def replayed(tmp_path):
    landscape = write_landscape(tmp_path / "l.csv", {"ring": 0.5, "linear": 2}, sizes=SIZES)
    return Spec(replay=landscape, budget="2s")


def test_a_replayed_search_resumes_to_its_rule(tmp_path, replayed):
    def run(out, stop=None):
        return run_tuning(replayed, Cluster(), out, stop)

    for folder, _ in stopped_everywhere(tmp_path, run):
        profile = run(folder.path)
        assert algorithms(profile) == ["ring", "ring"]
        assert 0 < profile.cost.measured_s <= replayed.budget


@pytest.mark.parametrize("unlocks_rules", [False, True])
def test_a_search_with_launch_knobs_resumes_to_its_knob_and_rule(tmp_path, unlocks_rules):
    def factor(cell, algorithm, env):
        return (0.5 if env else 1) * (0.6 if algorithm else 1)

    def run(out, stop=None):
        knobs = [{"name": "RAILS", "values": ["4"], "unlocks_rules": unlocks_rules}]
        return tune(out, Formula(factor, algorithms=["fast"], knobs=knobs, sizes=SIZES), stop)

    for folder, _ in stopped_everywhere(tmp_path, run):
        profile = run(folder.path)
        assert profile.env == {"RAILS": "4"}
        assert algorithms(profile) == ["fast", "fast"]
        assert folder.read_record().notes == []


def test_a_health_check_resumes_to_its_end(tmp_path, replayed):
    def run(out, stop=None):
        run_bench(replayed, Cluster(), out, stop)

    for folder, _ in stopped_everywhere(tmp_path, run):
        run(folder.path)
        record = folder.read_record()
        assert (record.finished, record.notes) == (True, [])
        assert 0 < record.spent_s <= replayed.budget


def test_a_verification_fails_no_good_rule(tmp_path, replayed):
    place = {"collective": "allreduce", "nodes": 1, "ranks": 4, "min_bytes": 0, "max_bytes": 4096}
    rule = Rule(config=Config({"algorithm": "ring"}), **place)

    def run(out, stop):
        profile = Profile(backend="openmpi", rules=(rule,))
        return verify(profile, replayed, Cluster(), out, stop)

    for _, result in stopped_everywhere(tmp_path, run):
        assert result.rules[rule].standing in (Standing.HOLDS, Standing.NOT_CHECKED)
        assert 0 <= result.cost.measured_s <= replayed.budget
