"""What is made of step times, from a mocked clock."""

import numpy as np
import pytest

from autotune.comparison.in_job.arms import rule_sets
from autotune.core.config import Config
from autotune.core.gain import Gain
from autotune.libraries.nccl.in_job import with_fewer_channels
from autotune.profile.document import load_profile, save_profile
from autotune.profile.model import Bridge, Profile, Rule
from autotune.profile.scale_range import ranges_of
from autotune.profile.target import target_of
from autotune.workloads.tracer.agreement import CONTROL, PROFILE
from tests.support.nccl import rule
from tests.support.step_times import KINDS, simulate
from tests.support.switched_job import SwitchedJob

WAVE = KINDS["a wave of 5%"]


@pytest.mark.heavy
def test_a_gain_of_3_percent_is_found_in_one_start_of_400_steps(tmp_path, monkeypatch):
    def verdict(seed):
        seconds = np.exp(WAVE(np.random.default_rng(seed)))

        def one_step(rank, step):
            is_ruled = rank.call("allgather") & rank.call("allreduce")
            rank.step(seconds[step] * (0.97 if is_ruled else 1))

        job = SwitchedJob(tmp_path / str(seed), monkeypatch, world=1, steps=400, seed=seed)
        return job.run(one_step, steps=400).verdict

    assert [verdict(seed) for seed in range(10)].count("faster") >= 9


@pytest.mark.heavy
def test_with_no_gain_at_most_1_in_20_claims_one():
    verdicts = [
        simulate(kind(np.random.default_rng([number, seed])), 0, seed % 2 * 4, seed).verdict
        for number, kind in enumerate(KINDS.values())
        for seed in range(20 * number, 20 * number + 20)
    ]
    assert verdicts.count("faster") <= len(verdicts) / 20


def with_factors(factor_of):
    """A result with 1% noise and two variants, whose steps take `factor_of(step)` as long."""
    result = simulate(WAVE(np.random.default_rng(0)) / 5, 0, 2, seed=0)
    result.record.steps[:] = [
        step._replace(seconds=step.seconds * factor_of(step)) for step in result.record.steps
    ]
    return result


def test_a_control_that_differs_voids_the_verdict():
    result = with_factors(lambda step: {CONTROL: 1.1, PROFILE: 0.8}.get(step.arm, 1))
    assert (result.verdict, result.best) == ("inconclusive", None)


def test_a_profile_that_makes_steps_stall_is_not_called_faster():
    stalled = {}
    result = with_factors(
        lambda step: (
            1
            if step.arm != PROFILE
            else 5
            if step.round % 2 and stalled.setdefault(step.block, step) == step
            else 0.9
        )
    )
    assert result.changes[PROFILE].low > 1
    assert result.verdict == "inconclusive" and "stalled" in result.problem


def test_the_best_arm_is_reported_on_rounds_that_did_not_choose_it():
    best = with_factors(lambda step: 0.8 if step.arm == 3 and step.round % 2 == 0 else 1).best
    assert best.rule_set.name == "3" and best.change.high < 1.05


def test_where_every_arm_loses_the_default_is_best():
    result = with_factors(lambda step: 1.1 if step.arm >= PROFILE else 1)
    assert (result.verdict, result.best.rule_set.name, result.best.change) == ("slower", "0", None)


@pytest.mark.parametrize("env", [{}, {"NCCL_NTHREADS": "256"}])
def test_each_arm_is_a_valid_profile_with_only_the_evidence_that_is_its_own(env, tmp_path):
    gain = Gain(speedup=1.2, low=1.1, high=1.3, launches=4)
    rules = [
        rule(),
        rule(collective="reduce_scatter_avg", protocol="ll"),
        rule(collective="allgather", algorithm="ring", protocol="simple", channels=1),
    ]
    bridge = Bridge(
        collective="broadcast",
        config=Config({"channels": 16}),
        min_bytes=0,
        max_bytes=9,
        scales=next(iter(ranges_of([rules[0].scale]))),
    )
    confirmed = tuple(Rule(**vars(each) | {"gain": gain}) for each in rules)
    whole = Profile(backend="nccl", rules=confirmed, bridges=(bridge,), env=env)
    found = {}
    for rule_set in rule_sets(whole, with_fewer_channels):
        save_profile(rule_set.as_profile(whole), tmp_path / "new.json")
        saved = load_profile(tmp_path / "new.json")
        assert target_of(saved) and not saved.env
        found[rule_set.name] = {
            each.collective: (each.config.get("channels"), bool(getattr(each, "gain", None)))
            for each in (*saved.rules, *saved.bridges)
        }

    assert found["default"] == {}
    assert set(found["without reduce_scatter"]) == {"allreduce", "allgather", "broadcast"}
    assert found["profile"]["allreduce"] == (4, not env)
    assert found["fewer channels"] == {
        "allreduce": (2, False),
        "reduce_scatter_avg": (8, False),
        "allgather": (1, not env),
        "broadcast": (8, False),
    }
