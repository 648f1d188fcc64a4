"""Logs that are labelled with launch variables, from `import` to `verify`."""

import json
import math
import random
from dataclasses import replace
from pathlib import Path

import pytest

from autotune.core.cell import Scale
from autotune.core.config import DEFAULT, Config
from autotune.core.labels import parse_label, variables_of
from autotune.core.measurement import Measurement
from autotune.core.spec import Spec
from autotune.evidence.imported_variables import compare_labels, suggested_env
from autotune.launchers.cluster import Cluster
from autotune.profile.deployment import mismatches
from autotune.profile.document import load_profile
from autotune.runs.record import Record, RunKind
from autotune.verification.job import verify
from autotune.verification.plan import plan_live
from tests.support.cli import invoke
from tests.support.formula import Formula
from tests.support.logs import imb_log, nccl_log

LOGS = Path(__file__).parent / "logs"
SIZES = [4**power for power in range(4, 12)]
FAST = [0.5] * 8


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def sweep(labels, *options, write=nccl_log):
    """Import the default and, for each label, a log with these ratios of time or this text."""
    arguments = []
    for number, (label, ratios) in enumerate({"default": [1] * 8, **labels}.items()):
        text = ratios if isinstance(ratios, str) else write(times=timed(ratios))
        Path(f"{number}.log").write_text(text)
        arguments.append(f"{number}.log={label}")
    result = invoke("import", *arguments, *options, "--no-report", "--out", "run")
    assert result.returncode == 0, result.stderr
    return " ".join((result.stdout + result.stderr).split()), load_profile("run")


def timed(ratios):
    return {n: round((20 + n / 1e4) * r, 2) for n, r in zip(SIZES, ratios, strict=True)}


def test_import_show_and_diagnose_give_the_figure_and_run_announces_the_variable():
    logs = (LOGS / "slow-network.log", f"{LOGS / 'same-hosts-fast.log'}=NCCL_NET=ofi")
    for command in (("import", *logs, "--no-report", "--out"), ("show",), ("diagnose",)):
        said = " ".join(invoke(*command, "run").stdout.split())
        assert "NCCL_NET=ofi was up to 11.3x faster for allreduce of 1 GiB" in said
    profile = load_profile("run")
    assert (profile.env, profile.env_gain, profile.rules) == ({"NCCL_NET": "ofi"}, None, ())
    assert "unconfirmed variables (NCCL_NET)" in mismatches(profile, ["true"], {})[0]
    findings = json.loads(invoke("diagnose", "run", "--json").stdout)["findings"]
    (found,) = (finding for finding in findings if finding["kind"] == "launch_variables")
    assert (found["alarm"], found["suggested"], len(found["cases"])) == (False, True, 11)


@pytest.mark.parametrize(
    ("label", "parsed", "variables"),
    [
        ("NCCL_NET=IB;Algorithm=Tree", "algorithm=tree;NCCL_NET=IB", "NCCL_NET=IB"),
        ("SEGMENT_BYTES=64;PROTOCOL=LL", "protocol=ll;segment_bytes=64", "default"),
        ("ompi_mca_pml=ucx;nccl_buffsize=8", *["NCCL_BUFFSIZE=8;OMPI_MCA_pml=ucx"] * 2),
        ("OMP_NUM_THREADS=1", *["OMP_NUM_THREADS=1"] * 2),
    ],
)
def test_a_label_tells_variables_from_knobs(label, parsed, variables):
    assert (str(parse_label(label)), str(variables_of(parse_label(label)))) == (parsed, variables)


@pytest.mark.parametrize(
    ("label", "ratios", "words"),
    [
        ("NCCL_X=1", [0.5] * 4 + [1.5] * 4, "2x faster at 256 B to 16 KiB; 1.5x slower at 64 KiB"),
        ("NCCL_X=1", [0.5] * 7 + [1.5], "1.5x slower at 4 MiB"),
        ("NCCL_X=1", [0.93] * 8, "within noise"),
        ("NCCL_X=1", [1, 1, 1, 0.3, 1, 1, 1, 1], "within noise"),
        ("NCCL_X=1", nccl_log(times=timed(FAST), wrong=[1024]), "wrong data"),
        ("NCCL_X=1;algorithm=tree", FAST, "per-call knobs"),
        ("NCCL_BUFFSIZE=4096", FAST, "corrupt data"),
        ("NCCL_API_TOKEN=hunter2", FAST, "may hold a secret"),
    ],
    ids=["mixed", "largest", "level", "blip", "wrong", "knobs", "corrupts", "secret"],
)
def test_no_env_and_why(label, ratios, words):
    said, profile = sweep({label: ratios})
    assert (profile.env, profile.rules) == ({}, ()) and words in said
    assert "hunter2" not in said + "".join(path.read_text() for path in Path("run").glob("*.*"))


def test_the_best_label_wins_and_rules_come_from_the_logs_under_it():
    under = {"NCCL_B=1;algorithm=tree": [0.2] * 2 + [0.4] * 6, "algorithm=ring": FAST}
    said, profile = sweep({"NCCL_A=1": FAST, "NCCL_B=1": [0.4] * 8, **under})
    assert profile.env == {"NCCL_B": "1"} and "another label gained more" in said
    assert [(str(r.config), r.max_bytes) for r in profile.rules] == [("algorithm=tree", 2047)]


def test_a_variable_that_loads_code_is_announced():
    said, profile = sweep({"NCCL_NET_PLUGIN=/opt/Net.so": FAST})
    assert profile.env == {"NCCL_NET_PLUGIN": "/opt/Net.so"} and "CAN RUN OTHER CODE" in said


def test_any_mpi_takes_a_variable_and_verify_measures_where_it_gained():
    ratios = [1, 0.6, 0.5, 1, 1, 1, 1, 1]

    def write(times):
        return imb_log(times=times, processes=(2,))

    assert (
        sweep({"I_MPI_ADJUST_ALLREDUCE=2": ratios}, "--nodes", 1, write=write)[1].backend == "mpi"
    )
    Path("run").rename("unnamed")
    profile = sweep({"UCX_TLS=sm": ratios}, "--library", "openmpi", write=write)[1]
    assert SIZES[2] in {c.bytes for c in plan_live(profile, Spec(), Cluster(), Path("w")).others}


def test_noise_seldom_makes_an_env():
    """Each launch has its own luck, so that two differ by 8%, and each size has more."""
    noise, label = random.Random(0), Config({"NCCL_X": 1})
    record = Record(kind=RunKind.IMPORT, spec={}, system=Formula(None).system, cells=[])

    def suggests(speedup):
        logs = [
            Measurement(
                cell=Scale(nodes=nodes, ranks=nodes).cell("allreduce", 2**power),
                config=config,
                source="log",
                time_us=math.exp(luck + noise.gauss(0, 0.05)) / (speedup if config else 1),
            )
            for nodes in (2, 4, 8)
            for config in (DEFAULT, label)
            for luck in [noise.gauss(0, 0.08 / math.sqrt(2))]
            for power in range(16)
        ]
        return bool(suggested_env(compare_labels(record, logs)))

    assert sum(suggests(1) for _ in range(60)) <= 3
    assert sum(suggests(1.5) for _ in range(20)) >= 18


@pytest.mark.parametrize(
    ("ratios", "standing"),
    [(FAST, "holds"), ([1] * 8, "no longer shown to gain"), ([0.3] * 7 + [1.5], "loses")],
)
def test_verify_confirms_or_drops_it(ratios, standing):
    profile = sweep({"NCCL_X=1": FAST})[1]
    backend = Formula(lambda cell, name, env: ratios[SIZES.index(cell.bytes)] if env else 1)
    backend.system = replace(backend.system, backend="nccl")
    result = verify(profile, Spec(), Cluster(), backend=backend)
    pruned, holds = result.pruned(), standing == "holds"
    assert result.env.standing == standing
    assert (bool(pruned.env), bool(pruned.env_gain), pruned.labels) == (holds, holds, ())


def test_a_replay_makes_no_rule_of_a_variable_but_verifies_one():
    sweep({"NCCL_X=1": FAST})
    Path("all.csv").write_text(invoke("export", "run", "--format", "landscape").stdout)
    tuned = invoke("tune", "--replay", "all.csv", "--no-report", "--out", "tuned")
    assert "autotune import all.csv" in " ".join(tuned.stdout.split())
    assert not load_profile("tuned").rules
    assert invoke("verify", "run", "--replay", "all.csv", "--prune", "sure.json").returncode == 0
    assert load_profile("sure.json").env_gain.speedup == pytest.approx(2, rel=0.1)


def test_a_variable_that_verify_could_not_judge_is_still_announced():
    sweep({"NCCL_X=1": FAST, "algorithm=tree": FAST})
    Path("all.csv").write_text(invoke("export", "run", "--format", "landscape").stdout)
    invoke("verify", "run", "--replay", "all.csv", "--prune", "part.json")
    pruned = load_profile("part.json")
    assert pruned.rules[0].gain and pruned.has_imported_env


def test_a_public_sweep_gives_the_gain_that_recurs_and_names_its_losses(public_data):
    path = public_data / "landscapes/alps-nccl-env.csv"
    result = invoke("import", path, "--no-report", "--out", "run")
    profile = load_profile("run")
    assert (profile.env["FI_CXI_DEFAULT_CQ_SIZE"], len(profile.env)) == ("131072", 4)
    assert not profile.rules and "also slower" in result.stderr
    assert result.stdout.count("Keep it out of the profile") == 3
