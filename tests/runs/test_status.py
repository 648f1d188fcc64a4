"""`autotune status` on runs that were not submitted."""

import json
import shlex
import signal
import subprocess
import time
from dataclasses import replace

import pytest

from autotune.core.measurement import Status
from autotune.runs import journal
from autotune.runs.folder import RunFolder
from tests.support.cli import BIN, ROOT, assert_refused, invoke

REPLAY = ("tune", "--replay", ROOT / "examples/h100-loopback-nccl.csv", "--no-report")


def status(folder, *options):
    result = invoke("status", folder, "--json", *options)
    return json.loads(result.stdout) | {"exit": result.returncode}


@pytest.mark.parametrize(
    ("ending", "state", "exit"), [(signal.SIGUSR1, "stopped", 0), (signal.SIGKILL, "died", 1)]
)
def test_a_run_is_followed_to_its_end(tmp_path, ending, state, exit):
    folder = RunFolder(tmp_path / "a run")
    command = [*map(str, REPLAY), "--budget", "1h", "--out", str(folder.path)]
    with subprocess.Popen([BIN / "autotune", *command], stdout=subprocess.DEVNULL) as tuner:
        while not (folder.journal_path.exists() and folder.journal_path.stat().st_size):
            assert tuner.poll() is None
            time.sleep(0.01)
        tuner.send_signal(signal.SIGSTOP)
        running = status(folder.path)
        tuner.send_signal(ending)
        tuner.send_signal(signal.SIGCONT)
        ended = status(folder.path, "--wait")
    assert (running["state"], running["phase"]) == ("running", "search")
    assert f"process {tuner.pid}" in running["detail"]
    assert (ended["state"], ended["exit"]) == (state, exit)
    assert ended["measurements"] == len(folder.read_measurements())
    assert sorted(shlex.split(ended["next"])) == sorted(["autotune", *command])


def test_a_finished_run_points_to_its_profile(tmp_path):
    assert invoke(*REPLAY, "--budget", "2s", "--out", tmp_path).returncode == 0
    shown = invoke("status", tmp_path).stdout
    assert "finished" in shown and " of 2.0 s, " in shown and f"autotune show {tmp_path}" in shown


@pytest.mark.parametrize("keep", ["full", "none"])
def test_a_run_that_had_no_time_to_measure_has_failed(tmp_path, keep):
    assert invoke(*REPLAY, "--budget", "0.001s", "--keep", keep, "--out", tmp_path).returncode == 1
    ended = status(tmp_path, "--wait")
    assert (ended["state"], ended["exit"]) == ("failed", 1)
    assert "a larger --budget" in ended["next"]


def test_a_run_whose_every_call_crashed_has_failed(tmp_path):
    invoke(*REPLAY, "--budget", "2s", "--out", tmp_path)
    folder = RunFolder(tmp_path)
    crashed = replace(folder.read_measurements()[0], status=Status.CRASHED, time_us=None)
    folder.journal_path.unlink()
    journal.append(folder.journal_path, [crashed])

    ended = status(tmp_path)
    assert (ended["state"], ended["exit"]) == ("failed", 1)
    assert "crashed" in invoke(*shlex.split(ended["next"])[1:]).stdout


def test_a_run_that_keeps_no_measurements_is_finished(tmp_path):
    invoke(*REPLAY, "--budget", "2s", "--keep", "none", "--out", tmp_path)
    assert not RunFolder(tmp_path).journal_path.exists()
    assert status(tmp_path)["state"] == "finished"


def test_another_folder_is_refused(tmp_path):
    assert_refused(invoke("status", tmp_path), "not a run folder")
