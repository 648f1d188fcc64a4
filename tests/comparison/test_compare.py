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
    assert (tmp_path / "log").read_text().split() == ["sm", "none", "none", "sm", "sm", "none"]
    assert "faster with the profile: 1.250x" in done.stdout and "(-20.0%)" in done.stdout
    assert "Rules fired: no" in done.stdout and "applied: UCX_TLS=sm." in done.stdout


def test_no_difference_is_said_plainly(profile):
    done = invoke("compare", profile, *METRIC, "--", "echo", "time: 5.0")
    assert done.returncode == 0 and done.stdout.startswith("No difference is shown")


def test_a_profile_that_changes_nothing_is_credited_with_nothing(profile, tmp_path, monkeypatch):
    monkeypatch.setenv("UCX_TLS", "sm")
    job = 'echo >> "$0"; case $(wc -l < "$0") in 1|4) echo time: 1.00;; *) echo time: 2.00;; esac'
    (result,) = results(profile, *METRIC, "--", "sh", "-c", job, tmp_path / "log")
    assert result["low"] > 1 and result["verdict"] == "no difference shown"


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
            "without the profile (pair 1) failed",
        ),
        ("echo last words", "no line that matches"),
        ("echo last words, time: nan", "no number above zero"),
    ],
)
def test_a_bad_run_stops_it_with_its_output(profile, job, message):
    done = invoke("compare", profile, *METRIC, "--", "sh", "-c", job)
    assert (done.returncode, done.stdout) == (1, "")
    assert message in done.stderr and "| last words" in done.stderr


@pytest.mark.parametrize("stop", [None, signal.SIGINT, signal.SIGTERM])
def test_the_time_limit_and_signals_leave_no_process(profile, tmp_path, stop):
    marker = tmp_path / "started"
    job = """setsid sh -c 'touch "$0"; while :; do sleep 0.1; done' "$0" & wait"""
    words = ["compare", profile, f"--timeout={60 if stop else 1}", "--", "sh", "-c", job, marker]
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
