"""`autotune compare` on small scripts whose numbers are known."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest
import yaml

from tests.profile.samples import write
from tests.support.cli import BIN, ROOT, assert_refused, invoke
from tests.support.deploying import nccl_document
from tests.support.mpi import processes_naming, write_profile

METRIC = ("--metric", r"time: (\S+)")
JOB = 'echo "time: 99"; if [ "$UCX_TLS" ]; then echo "time: 8.00"; else echo "time: 10.00"; fi'


@pytest.fixture
def profile(tmp_path):
    return write_profile(tmp_path / "profile.json", [], env={"UCX_TLS": "sm"})


def results(*arguments):
    done = invoke("compare", "--json", "--pairs=2", *arguments)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["results"]


def test_pairs_alternate_and_the_gain_and_settings_are_named(profile, tmp_path):
    job = f'echo "${{UCX_TLS:-none}}" >> "$0"; {JOB}'
    done = invoke(
        "compare", profile, "--pairs=3", *METRIC, "--", "sh", "-c", job, tmp_path / "log"
    )
    assert (tmp_path / "log").read_text().split()[1:] == ["sm", "none", "none", "sm", "sm", "none"]
    assert "faster with the profile: 1.250x" in done.stdout and "(-20.0%)" in done.stdout
    assert "Rules fired: no" in done.stdout and "applied: UCX_TLS=sm." in done.stdout


def test_no_difference_is_said_plainly(profile):
    done = invoke("compare", profile, *METRIC, "--", "echo", "time: 5.0")
    assert done.returncode == 0 and done.stdout.startswith("No difference is shown")


def test_a_profile_that_changes_nothing_is_credited_with_nothing(profile, tmp_path, monkeypatch):
    monkeypatch.setenv("UCX_TLS", "sm")
    job = 'echo >> "$0"; case $(wc -l < "$0") in 2|5) echo time: 1.00;; *) echo time: 2.00;; esac'
    (result,) = results(profile, *METRIC, "--", "sh", "-c", job, tmp_path / "log")
    assert result["low"] > 1 and result["verdict"] == "inconclusive"
    assert "same settings" in result["doubt"]


def counted(tmp_path, cases):
    """A job that does something more in some of its starts. The untimed one is the first."""
    job = f'echo >> "$0"; case $(wc -l < "$0") in {cases};; esac; {JOB}'
    return (*METRIC, "--", "sh", "-c", job, tmp_path / "log")


def test_neither_arm_pays_for_the_cold_start(profile, tmp_path):
    (result,) = results(profile, *counted(tmp_path, "1) echo time: 80.00; exit"))
    assert result["pairs"] == [{"default": 10, "tuned": 8}] * 2


def test_both_arms_have_the_guard_and_neither_the_audit(tmp_path):
    srun, log = tmp_path / "srun", tmp_path / "log"
    srun.write_text(
        f'#!/bin/sh\necho "$2 ${{NCCL_AUTOTUNE_AUDIT:+audited}}" >> {log}; shift; "$@"\n'
    )
    srun.chmod(0o755)
    (result,) = results(write(tmp_path, nccl_document()), "--", srun, "-N2", "true")
    assert log.read_text().splitlines() == ["/bin/sh audited", *["/bin/sh "] * 4]
    assert not result["failed_runs"]


@pytest.mark.parametrize(
    ("options", "mean"),
    [([], 3), (["--warmup=3"], 3.2), (["--higher-is-better"], 5 / 3)],
)
def test_every_match_after_the_warm_up_counts(profile, options, mean):
    job = "for t in nan 90 2 1 1 2 2 10; do echo time: $t; done"
    (result,) = results(profile, *options, *METRIC, "--", "sh", "-c", job)
    assert [pair["tuned"] for pair in result["pairs"]] == pytest.approx([mean] * 2)


@pytest.mark.parametrize(
    ("starts", "arms", "verdict"),
    [
        ("4", ["default"], "faster"),
        ("5", ["tuned"], "faster"),
        ("2|7", ["tuned", "tuned"], "inconclusive"),
    ],
)
def test_a_failed_run_is_repeated_and_its_arm_is_named(profile, tmp_path, starts, arms, verdict):
    job = counted(tmp_path, f"{starts}) echo time: 1; exit 3")
    (result,) = results(profile, *job)
    assert result["failed_runs"] == [{"arm": a, "problem": "failed with status 3"} for a in arms]
    assert (result["verdict"], result["speedup"]) == (verdict, pytest.approx(1.25))
    (tmp_path / "log").unlink()
    said = invoke("compare", profile, "--pairs=2", *job).stdout
    assert ("Rule out the profile" in said) == ("tuned" in arms)


@pytest.mark.heavy
def test_it_resumes_after_a_kill_in_another_allocation(profile, tmp_path, monkeypatch):
    words = ["--pairs=3", profile, *counted(tmp_path, "2) exit 1;; 9) kill -9 $PPID")]
    killed = subprocess.run([BIN / "autotune", "compare", *words], capture_output=True)
    assert killed.returncode == -signal.SIGKILL
    monkeypatch.setenv("SLURM_JOB_ID", "2")
    (result,) = results(*words)
    assert len((tmp_path / "log").read_text()) == 9 + 3
    assert (len(result["pairs"]), len(result["failed_runs"])) == (3, 1)
    assert not list(tmp_path.glob(".autotune/*.json"))


@pytest.mark.parametrize("is_edited", [False, True])
def test_pairs_are_kept_only_for_the_same_program(profile, tmp_path, is_edited):
    *options, _, _, text, log = counted(tmp_path, "[4-7]) exit 1")
    (script := tmp_path / "job.sh").write_text(text.replace("$0", "$1"))
    words = "compare", profile, "--pairs=2", *options, "sh", script, log
    assert "Saved 1 pair. The same command resumes." in invoke(*words).stderr
    if is_edited:
        os.utime(script, (0, 0))
    done = invoke(*words)
    assert done.returncode == 0 and ("Resuming after 1 pair" in done.stderr) != is_edited


def test_wall_time_is_the_default_metric(profile):
    (result,) = results(profile, "--", "sleep", "0.1")
    assert 0.1 <= result["default"] < 10


def test_throughput_and_scaling_efficiency(profile):
    job = ("--", "sh", "-c", "echo time: $(({batch} * ({ranks} + 2))).000")
    varied = ("--vary=batch=8,16", "--vary=ranks=4,2", *METRIC)
    found = results(profile, *varied, "--higher-is-better", *job)
    assert [r["throughput"]["tuned"] for r in found] == pytest.approx([1, 2 / 3, 2, 4 / 3])
    assert [r["scaling_efficiency"]["tuned"] for r in found] == pytest.approx([0.75, 1, 0.75, 1])
    as_time = results(profile, *varied, *job)
    assert [r["throughput"]["default"] for r in as_time] == pytest.approx([1, 1.5, 1, 1.5])
    assert "75% / 75%" in invoke("compare", profile, *varied, "--higher-is-better", *job).stdout


@pytest.mark.parametrize(("size", "fired"), [(2048, True), (2**30, False), (None, None)])
def test_nccl_rules_are_counted_by_the_plugin(tmp_path, size, fired):
    job = f"""if path := __import__("os").environ.get("NCCL_TUNER_PLUGIN"):
        from tests.support.nccl import Communicator
        for rank in range(8):
            with Communicator(path, nodes=2, ranks=8) as communicator:
                communicator.call("allreduce", {size})"""
    command = ("env", f"PYTHONPATH={ROOT}", sys.executable, "-c", job) if size else ("true",)
    (result,) = results(write(tmp_path, nccl_document()), "--", *command)
    assert result["rules"]["fired"] is fired
    assert [hit["calls"] for hit in result["rules"]["hits"]] == ([8] if fired else [])


@pytest.mark.parametrize(
    ("job", "message"),
    [
        (
            'echo time: 1; echo last words >&2; [ "$UCX_TLS" ]',
            "ran with the profile. Failed runs: 0 with the profile, 2 without",
        ),
        (
            'echo time: 1; echo last words >&2; [ -z "$UCX_TLS" ]',
            "ran without the profile. Failed runs: 3 with the profile, 0 without",
        ),
        ("echo last words", "no line that matches"),
        ("echo last words, time: nan", "no number above zero"),
    ],
)
def test_a_job_that_always_fails_stops_it_with_its_output(profile, job, message):
    done = invoke("compare", profile, *METRIC, "--", "sh", "-c", job)
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr and "| last words" in done.stderr


@pytest.mark.parametrize("stop", [None, signal.SIGINT, signal.SIGTERM])
def test_the_time_limit_and_signals_leave_no_process(profile, tmp_path, stop):
    marker = tmp_path / "started"
    job = """setsid sh -c 'touch "$0"; while :; do sleep 0.1; done' "$0" & wait"""
    words = ["compare", profile, f"--timeout={60 if stop else 0.3}", "--", "sh", "-c", job, marker]
    with subprocess.Popen(
        [BIN / "autotune", *words], stderr=subprocess.PIPE, text=True
    ) as process:
        while not marker.exists() and process.poll() is None:
            time.sleep(0.02)
        if stop:
            process.send_signal(stop)
        said = process.communicate(timeout=30)[1]
    assert process.returncode == (128 + stop if stop else 1)
    assert stop or "Raise --timeout" in said
    assert not processes_naming(marker) and not os.listdir(tmp_path / ".autotune")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--pairs=1"], "--pairs"),
        (["--metric=("], "no regular expression"),
        (["--metric=time"], "parentheses"),
        (["--higher-is-better"], "needs --metric"),
        (["--warmup=1"], "counts matches of --metric"),
        (["--vary=b=1,2"], "no {b}"),
        (["--vary=a"], "batch=8,16"),
        (["--vary=a=1", "--vary=a=2"], "twice"),
        ([f"--vary=a={','.join(map(str, range(65)))}"], "limit is 64"),
        (["--card=card.yaml"], "--bundle"),
        (["--bundle=."], "never overwritten"),
        (["--timeout=soon"], "soon"),
    ],
)
def test_bad_usage_runs_nothing(profile, tmp_path, options, message):
    assert_refused(invoke("compare", profile, *options, "--", "touch", tmp_path / "{a}"), message)
    assert os.listdir(tmp_path) == ["profile.json"]


def test_a_bundle_for_each_setting_holds_no_secret(profile, tmp_path, monkeypatch):
    monkeypatch.setenv("NCCL_AUTH_TOKEN", "swordfish")
    card, bundle = tmp_path / "card.yaml", tmp_path / "new" / "bundle"
    card.write_text(
        "workload: {data: {seq_len: 64}}\nlab: east\nhf_url: https://swordfish@example.org\n"
        "Model-executor: {communication_library: {env: {HF_TOKEN: swordfish, A: b}}}"
    )
    options = ("--vary=batch=8,16", "--bundle", bundle, "--card", card, *METRIC)
    found = results(profile, *options, "--", "sh", "-c", JOB, "{batch}", "--token=swordfish")
    assert json.loads((bundle / "results.json").read_text())["results"] == found
    saved = yaml.safe_load((bundle / "setting-2" / "setting-2.yaml").read_text())
    assert (
        saved["workload"]["data"] == {"seq_len": 64, "batch_size": 16} and saved["lab"] == "east"
    )
    assert saved["Model-executor"]["communication_library"]["env"]["UCX_TLS"] == "sm"
    assert not [p for p in bundle.rglob("*") if p.is_file() and "swordfish" in p.read_text()]
    env = {**os.environ, "PATH": f"{BIN}:{os.defpath}", "SECRET_1": "x"}
    again = subprocess.run(
        bundle / "setting-1" / "run.sh", env=env, capture_output=True, text=True
    )
    assert again.stdout.endswith("time: 8.00\n"), again.stderr
