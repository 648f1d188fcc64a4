"""Verification against backends whose truth is known by construction."""

import json
import random
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autotune.backends.base import BrokenLaunchError
from autotune.core.cell import BLOCKED, Cell
from autotune.core.config import Config
from autotune.core.gain import Gain
from autotune.core.measurement import CallVariant, Status
from autotune.core.spec import Spec
from autotune.core.units import MAX_BYTES
from autotune.launchers.cluster import Cluster
from autotune.profile.document import load_profile, save_profile
from autotune.profile.model import PredictedGain, Profile, Rule
from autotune.verification.job import verify
from autotune.verification.judge import Standing
from autotune.verification.plan import live_cells, plan_live, tuned_settings
from tests.support.cli import assert_refused, invoke
from tests.support.formula import Formula
from tests.support.landscapes import SIZES, write_landscape

OLD_GAIN = Gain(speedup=9, low=8, high=10, launches=2)
RATIOS = {"ring": 0.7, "rabenseifner": 1.0, "basic_linear": 1.5}


def rule(algorithm, low, high=None, **more):
    place = {"collective": "allreduce", "nodes": 1, "ranks": 4} | more
    config = Config({"algorithm": algorithm})
    return Rule(min_bytes=low, max_bytes=high or low, config=config, **place)


def replayed(folder, rules, ratios=RATIOS, *options, ranks=(4,), **settings):
    landscape = write_landscape(folder / "today.csv", ratios, ranks=ranks)
    save_profile(Profile(backend="openmpi", rules=tuple(rules), **settings), folder / "p.json")
    return invoke("verify", folder / "p.json", "--replay", landscape, *options)


def verdicts(result):
    return [entry["verdict"] for entry in json.loads(result.stdout)["rules"]]


def test_each_rule_gets_its_verdict_and_pruning_keeps_only_earned_evidence(tmp_path):
    rules = [
        rule("ring", 0, 1024, predicted=PredictedGain(speedup=2, low=1, high=3)),
        rule("rabenseifner", 4096, 16384, gain=OLD_GAIN),
        rule("basic_linear", 65536, MAX_BYTES, gain=OLD_GAIN),
        rule("ring", 0, 1024, ranks=8, gain=OLD_GAIN),
    ]
    options = ("--json", "--prune", tmp_path / "new.json", "--out", tmp_path / "run")
    result = replayed(tmp_path, rules, RATIOS, *options, fingerprint={"library": "openmpi-4.1.4"})

    assert result.returncode == 1
    assert verdicts(result) == ["holds", "not_shown", "loses", "not_checked"]
    assert json.loads(result.stdout)["changed"]["library"]["after"] == "openmpi-5.0.11"
    assert (tmp_path / "run" / "verification.json").read_text() == result.stdout
    pruned = load_profile(tmp_path / "new.json")
    held, level, unreached = pruned.rules
    assert held.gain.low < 1 / 0.7 < held.gain.high and held.gain.launches == 3
    assert (held.predicted, held.measured_bytes) == (None, (64, 256, 1024))
    assert (level.config["algorithm"], level.gain) == ("rabenseifner", None)
    assert (unreached.ranks, unreached.gain) == (8, None)
    assert (pruned.fingerprint, pruned.labels) == ({"library": "openmpi-5.0.11"}, ("replayed",))


def test_an_unchecked_rule_keeps_its_evidence_on_the_same_system(tmp_path):
    rules = [rule("ring", 0, 1024), rule("ring", 0, 1024, ranks=8, gain=OLD_GAIN)]
    same = {"fingerprint": {"library": "openmpi-5.0.11"}, "labels": ("replayed",)}
    result = replayed(tmp_path, rules, RATIOS, "--prune", tmp_path / "new.json", **same)

    assert result.returncode == 0
    assert "Holds: 1; not checked: 1" in result.stdout and "Replayed" in result.stdout
    assert load_profile(tmp_path / "new.json").rules[1].gain == OLD_GAIN
    assert not list((tmp_path / "cache" / "autotune").iterdir())


def test_a_pruned_profile_names_the_conditions_of_its_new_evidence(tmp_path):
    landscape = write_landscape(tmp_path / "l.csv", {"ring": 0.7}, library="nccl-2.28.9")
    tuned = {"dtype": "bfloat16", "under_load": True}
    profile = Profile(backend="nccl", rules=(rule("ring", 0, 1024),), conditions=tuned)
    path = save_profile(profile, tmp_path / "p.json").path
    invoke("verify", path, "--replay", landscape, "--dtype=int8", "--prune", tmp_path / "new.json")

    assert load_profile(tmp_path / "new.json").conditions == tuned | {"dtype": "int8"}


def test_a_gain_at_most_sizes_does_not_hide_a_loss_at_one(tmp_path):
    ratios = {"ring": lambda cell: 2.0 if cell.bytes == SIZES[-1] else 0.5}
    result = replayed(tmp_path, [rule("ring", 0, MAX_BYTES)], ratios)

    assert result.returncode == 1
    assert "loses [1]" in result.stdout and "at 4 MiB" in result.stdout


@pytest.mark.parametrize(("columns", "is_grouped"), [(80, True), (120, False)])
def test_a_verdict_stays_on_one_line(tmp_path, monkeypatch, columns, is_grouped):
    monkeypatch.setenv("COLUMNS", str(columns))
    lines = replayed(tmp_path, [rule("ring", 256, 4095)], {"ring": 0.5}).stdout.splitlines()

    [row] = (line for line in lines if line.endswith("holds"))
    assert "256 B to <4 KiB" in row and ")" in row and len(row) <= columns
    assert ("allreduce" in row) != is_grouped
    assert "allreduce" in lines[lines.index(row) - is_grouped]


def test_noise_seldom_fails_a_hundred_rules_but_one_loser_among_them_does(tmp_path):
    """Rules that merely draw level are the hardest good ones to pass."""
    ranks = range(2, 14)
    rules = [rule("ring", size, ranks=count) for count in ranks for size in SIZES]
    statuses = [
        replayed(tmp_path, rules, {"ring": 1.0}, "--seed", seed, ranks=ranks).returncode
        for seed in range(3)
    ]
    ratios = {"ring": lambda cell: 1.2 if (cell.ranks, cell.bytes) == (2, SIZES[0]) else 0.9}
    one = replayed(tmp_path, rules, ratios, "--json", ranks=ranks)

    assert len(rules) > 100 and statuses == [0] * 3
    assert one.returncode == 1 and verdicts(one) == ["loses"] + ["holds"] * (len(rules) - 1)


def test_a_small_budget_is_kept_and_one_launch_settles_nothing(tmp_path):
    rules = [rule("ring", size) for size in SIZES]
    some = json.loads(replayed(tmp_path, rules, RATIOS, "--json", "--budget", "0.4s").stdout)
    none = replayed(tmp_path, rules, RATIOS, "--budget", "50ms", "--prune", tmp_path / "new.json")

    assert some["cost"]["measured_s"] <= 0.4
    assert {entry["verdict"] for entry in some["rules"] if not entry["gain"]} == {"not_checked"}
    assert all(entry["gain"]["speedup"] > 1 for entry in some["rules"] if entry["gain"])
    assert min(entry["gain"]["launches"] for entry in some["rules"] if entry["gain"]) >= 2
    assert none.returncode == 1 and "nothing could be checked" in none.stderr
    assert not (tmp_path / "new.json").exists()


def test_nothing_is_overwritten_and_an_empty_profile_passes(tmp_path):
    rules, out = [rule("ring", 64)], ("--out", tmp_path / "run")
    assert replayed(tmp_path, rules, RATIOS, *out).returncode == 0
    assert_refused(replayed(tmp_path, rules, RATIOS, *out), "another --out")
    assert_refused(replayed(tmp_path, rules, RATIOS, "--prune", tmp_path / "p.json"), "exists")
    assert_refused(replayed(tmp_path, rules, RATIOS, "--dtype", "int8"), "for NCCL")
    assert replayed(tmp_path, []).returncode == 0


def with_formula(backend, algorithms, env=None, seed=0):
    rules = (
        rule(name, cell.bytes, nodes=2)
        for name, cell in zip(algorithms, backend.cells(), strict=False)
    )
    backend.candidates = lambda cell: [Config({"algorithm": name}) for name in algorithms]
    profile = Profile(backend="other", rules=tuple(rules), env=env or {})
    return verify(profile, Spec(seed=seed), Cluster(), backend=backend)


@pytest.mark.parametrize(
    ("env", "factor", "standing"),
    [
        ({"RAILS": "4"}, 0.6, Standing.HOLDS),
        ({"RAILS": "4"}, 1.6, Standing.LOSES),
        ({"BREAKS": "1"}, 1.0, Standing.FAILED),
    ],
)
def test_variables_are_judged_by_paired_launches_and_rules_outlive_them(env, factor, standing):
    backend = Formula(lambda cell, name, env: RATIOS.get(name, 1) * (factor if env else 1))
    result = with_formula(backend, ["ring", "basic_linear"], env)
    pruned, holds = result.pruned(), standing is Standing.HOLDS

    assert result.env.standing is standing
    assert [v.standing for v in result.rules.values()] == [Standing.HOLDS, Standing.LOSES]
    assert (pruned.env, bool(pruned.env_gain)) == (env if holds else {}, holds)
    truth = 1 / 0.7 / (factor if holds else 1)
    assert pruned.rules[0].gain.speedup == pytest.approx(truth, rel=0.05)


def test_a_rule_that_is_slower_between_its_sizes_loses_and_is_cut_back(tmp_path):
    """It gains at its four sizes and at 2 KiB, and takes three times as long at the others."""
    measured, sizes = (2**10, 2**12, 2**14, 2**16), [2**power for power in range(9, 18)]
    ratios = {"ring": lambda cell: 0.7 if cell.bytes in (*measured, 2**11) else 3.0}
    landscape = write_landscape(tmp_path / "l.csv", ratios, sizes=sizes)
    found = rule("ring", 2**9, 2**17 - 1, gain=OLD_GAIN, measured_bytes=measured)
    path = save_profile(Profile(backend="openmpi", rules=(found,)), tmp_path / "p.json").path
    new, run = tmp_path / "new.json", tmp_path / "run"
    result = invoke("verify", path, "--replay", landscape, "--json", "--prune", new, "--out", run)

    (entry,) = json.loads(result.stdout)["rules"]
    assert result.returncode == 1 and entry["verdict"] == "loses" and entry["gain"]["low"] > 1
    losses = {(loss["bytes"], loss["variant"]) for loss in entry["losses"]}
    assert losses == {(size, "off grid") for size in (2**9, 2**13, 2**15)}
    parts = load_profile(new).rules
    assert [[part.min_bytes, part.max_bytes] for part in parts] == entry["cut_back_to"]
    assert entry["cut_back_to"] == [[2**10, 2**12], [2**14, 2**14], [2**16, 2**17 - 1]]
    assert (parts[0].measured_bytes, parts[0].checked_bytes) == ((2**10, 2**12), (2**11,))
    assert all(part.gain.speedup == pytest.approx(1 / 0.7, rel=0.1) for part in parts)
    assert invoke("verify", new, "--replay", landscape).returncode == 0
    invoke("report", run)
    assert "at 8 KiB, off the grid" in (run / "report.html").read_text()
    assert "<td><strong>loses</strong></td>" in (run / "report.html").read_text()


class Varied(Formula):
    """A rule's calls take `ratios[variant]` of the default's time, or end with that status."""

    def __init__(self, ratios, sigma=0.0):
        super().__init__(lambda *_: 1.0, algorithms=["ring"])
        self._ratios, self._call_sigma, self._rng = ratios, sigma, random.Random(0)

    def variants(self, cell):
        return [CallVariant.FRESH_HEAP, CallVariant.IN_PLACE, CallVariant.OTHER_TYPE]

    def _time(self, trial, config, control, env, noise):
        noise += self._rng.gauss(0, self._call_sigma)
        result = super()._time(trial, config, control, env, noise)
        ratio = self._ratios.get(trial.variant, 0.7) if config else 1
        if isinstance(ratio, Status):
            return replace(result, status=ratio, time_us=None)
        return replace(result, time_us=result.time_us * ratio * (0.6 if env else 1))


def with_variants(backend, env=None, **settings):
    wide = rule("ring", 512, 8191, nodes=2, measured_bytes=(1024, 4096))
    profile = Profile(backend="other", rules=(wide,), env=env or {})
    result = verify(profile, Spec(**{"budget": "5m"} | settings), Cluster(), backend=backend)
    return result, result.rules[wide]


@pytest.mark.parametrize(
    ("variant", "env", "words"),
    [
        (CallVariant.FRESH_HEAP, {}, "in a fresh heap"),
        (CallVariant.FRESH_HEAP, {"RAILS": "4"}, "in a fresh heap"),
        (CallVariant.IN_PLACE, {}, "KiB in place"),
        (CallVariant.OTHER_TYPE, {}, "KiB with another element type"),
    ],
)
def test_a_rule_that_loses_in_one_variant_is_dropped(variant, env, words):
    result, verdict = with_variants(Varied({variant: 1.5}), env)

    assert not result.passed and verdict.standing is Standing.LOSES and words in verdict.detail
    assert {call.variant for call in verdict.losses} == {variant}
    assert not result.pruned().rules


def test_wrong_data_in_one_variant_fails_a_rule():
    _, verdict = with_variants(Varied({CallVariant.IN_PLACE: Status.WRONG}))
    assert verdict.standing is Standing.FAILED and "wrong data at 1 KiB in place" in verdict.detail


@pytest.mark.parametrize(("ratio", "heap"), [(0.7, None), (1.0, "a warm heap")])
def test_renewed_evidence_says_where_a_rule_was_checked_and_which_heap_it_needs(ratio, heap):
    (kept,) = with_variants(Varied({CallVariant.FRESH_HEAP: ratio}))[0].pruned().rules
    assert (kept.checked_bytes, kept.gains_only_in) == ((528, 2048, 7792), heap)


def test_noise_seldom_fails_a_rule_that_draws_level_in_every_variant():
    backend = Varied(dict.fromkeys(CallVariant, 1.0), sigma=0.1)
    assert sum(not with_variants(backend, seed=seed)[0].passed for seed in range(10)) <= 1


def test_launches_that_differ_widely_seldom_fail_harmless_variables():
    results = [
        with_formula(Formula(lambda *_: 1.0, launch_sigma=0.3), ["ring"], {"IDLE": "1"}, seed)
        for seed in range(12)
    ]
    assert sum(not result.passed for result in results) <= 1


def test_ranks_that_start_only_without_the_rules_fail_them():
    class Allergic(Formula):
        def launch(self, batch):
            if batch.deployed:
                raise BrokenLaunchError(Status.CRASHED, "bad rules file")
            return super().launch(batch)

    (verdict,) = with_formula(Allergic(lambda *_: 1.0), ["ring"]).rules.values()
    assert verdict.standing is Standing.FAILED and "bad rules file" in verdict.detail


def test_a_live_plan_skips_what_this_machine_cannot_reach(tmp_path):
    rules = (
        rule("ring", 0, MAX_BYTES, ranks=2),
        rule("ring", 0, 64, nodes=2),
        rule("ring", 0, 64, ranks=2**16),
        rule("ring", 2**40, MAX_BYTES),
        rule("ring", 0, 64, collective="allgather"),
    )
    site = Cluster(env={"OMPI_MCA_coll_tuned_allgather_algorithm": "2", "UCX_TLS": "sm"})
    profile = Profile(backend="openmpi", rules=rules, env={"UCX_TLS": "tcp"})
    plan = plan_live(profile, Spec(), site, tmp_path)

    assert list(plan.rules) == [rules[0]]
    for skipped, words in zip(rules[1:], ("2 nodes", "too many", "memory", "site"), strict=True):
        assert words in plan.skipped[skipped]
    assert not plan.env and "UCX_TLS" in plan.env_skipped


def test_a_loopback_nccl_profile_is_laid_out_on_one_gpu(tmp_path):
    config = Config({"algorithm": "tree", "protocol": "ll"})
    posed = replace(rule("tree", 6, nodes=4, measured_bytes=(6,)), config=config)
    conditions = {"dtype": "bfloat16", "under_load": True}
    profile = Profile(backend="nccl", rules=(posed,), labels=("loopback",), conditions=conditions)
    site = Cluster(env={"CUDA_VISIBLE_DEVICES": "0"})
    spec = Spec(**tuned_settings(profile, site))
    assert spec.under_load

    cell = Cell(collective="allreduce", nodes=4, ranks=4, bytes=6)
    assert plan_live(profile, spec, site, tmp_path).rules == {posed: [(cell, config)]}


def plan_for_groups(tmp_path, ranks, count, ranks_per_node):
    group = rule("tree", 0, 4096, nodes=2, ranks=ranks)
    conditions = {"concurrent_groups": [{"nodes": 2, "ranks": ranks, "count": count}]}
    profile = Profile(backend="nccl", rules=(group,), conditions=conditions)
    site = Cluster(launcher="mpiexec", hosts=["a", "b"], ranks_per_node=ranks_per_node)
    return group, plan_live(profile, Spec(**tuned_settings(profile, site)), site, tmp_path)


@pytest.mark.parametrize(("ranks", "count"), [(2, 8), (4, 4), (4, 1)])
def test_a_group_is_timed_beside_as_many_others_as_when_it_was_tuned(tmp_path, ranks, count):
    group, plan = plan_for_groups(tmp_path, ranks, count, ranks_per_node=8)
    assert list(plan.rules) == [group] and plan.backend.options(group.scale)["groups"] == count


def test_a_group_is_not_judged_alone_where_the_others_do_not_fit(tmp_path):
    group, plan = plan_for_groups(tmp_path, 2, 8, ranks_per_node=4)
    assert not plan.rules and "16 ranks on 2 nodes" in plan.skipped[group]


@given(
    st.sampled_from(["allreduce", "allgather"]),
    st.integers(2, 300),
    st.sampled_from([1, 2, 4, 8]),
    st.lists(st.integers(0, 2**12) | st.integers(0, 2**34), min_size=2, max_size=2).map(sorted),
)
def test_sizes_lie_inside_the_rule_in_whole_elements(collective, ranks, element, bounds):
    written = rule("ring", *bounds, collective=collective, ranks=ranks)
    cells, grain = live_cells(written, element, 2**30), element * ranks ** (collective in BLOCKED)

    assert all(written.covers(c) and c.bytes % grain == 0 and c.bytes <= 2**30 for c in cells)
    assert bool(cells) == (min(bounds[1], 2**30) // grain * grain >= max(bounds[0], 1))


def test_variables_that_the_probe_shows_to_be_unsafe_fail_and_are_never_launched(tmp_path):
    def factor(cell, algorithm, env):
        assert not env
        return 0.5 if algorithm else 1

    backend = Formula(factor, algorithms=["ring"], sizes=[1024])
    backend.why_not_env = lambda env: "it overruns" if env else None
    profile = Profile(backend="other", env={"A": "1"}, rules=(rule("ring", 1024, nodes=2),))
    result = verify(profile, Spec(), Cluster(), tmp_path, backend=backend)

    assert (result.env.standing, result.env.detail) == (Standing.FAILED, "it overruns")
    assert [verdict.standing for verdict in result.rules.values()] == [Standing.HOLDS]
