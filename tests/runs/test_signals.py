"""Signals and lost output end a run in good order, and never in a traceback."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import time

import pytest

from tests.support.cli import BIN, ROOT, invoke

LANDSCAPE = ROOT / "examples/h100-loopback-nccl.csv"
TUNE = [BIN / "autotune", "tune", "--replay", LANDSCAPE, "--no-report", "--budget", "1h", "--out"]


def status(folder):
    return json.loads(invoke("status", folder, "--json").stdout)


def hold_amid_the_search(tuner, out):
    journal = out / "measurements.jsonl"
    while not (journal.exists() and journal.stat().st_size):
        assert tuner.poll() is None
        time.sleep(0.005)
    tuner.send_signal(signal.SIGSTOP)


def test_a_lost_terminal_stops_the_run_and_a_copy_continues_in_its_own_folder(tmp_path):
    out, (keyboard, terminal) = tmp_path / "run", os.openpty()
    # The tuner goes on if the signal is ignored, as it is when the tests run under nohup.
    command = ["env", "--default-signal=HUP", *TUNE, out]
    with subprocess.Popen(command, stdout=terminal, stderr=terminal) as tuner:
        hold_amid_the_search(tuner, out)
        os.close(keyboard)
        os.close(terminal)
        tuner.send_signal(signal.SIGHUP)
        tuner.send_signal(signal.SIGCONT)
    copy = shutil.copytree(out, tmp_path / "copy")

    assert (tuner.returncode, status(out)["state"]) == (129, "stopped")
    assert shlex.split(status(copy)["next"]).count(str(copy)) == 1
    assert str(out) not in status(copy)["next"]


def test_under_nohup_a_hang_up_is_ignored(tmp_path):
    command = ["nohup", *TUNE, tmp_path / "run", "--budget", "5s"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as tuner:
        hold_amid_the_search(tuner, tmp_path / "run")
        tuner.send_signal(signal.SIGHUP)
        tuner.send_signal(signal.SIGCONT)
    assert (tuner.returncode, status(tmp_path / "run")["state"]) == (0, "finished")


def test_a_closed_pipe_stops_the_run(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    tuner = subprocess.run([*TUNE, tmp_path], stdout=writer, stderr=writer)
    os.close(writer)

    assert (tuner.returncode, status(tmp_path)["state"]) == (141, "stopped")


@pytest.mark.parametrize("closing", [">&-", "2>&-"])
def test_a_closed_stream_is_no_error(closing):
    command = shlex.join(map(str, [BIN / "autotune", "show", ROOT / "tests/formats/v1/tuned"]))
    result = subprocess.run(f"{command} {closing}", shell=True, capture_output=True)
    assert (result.returncode, result.stderr) == (0, b"")


@pytest.mark.parametrize("module", ["autotune.profile.model", "typer", "numpy", "scipy"])
def test_ctrl_c_during_an_import_gives_no_traceback(tmp_path, module):
    """Extension modules turn the interrupt into an ImportError, as this finder does."""
    (tmp_path / "sitecustomize.py").write_text(f"""
import signal, sys
class Interrupting:
    def find_spec(name, *_):
        if name == {module!r}:
            try:
                signal.raise_signal(signal.SIGINT)
            except KeyboardInterrupt as error:
                raise ImportError(name) from error
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.meta_path.insert(0, Interrupting)
""")
    env = os.environ | {"PYTHONPATH": str(tmp_path)}
    result = subprocess.run([*TUNE, tmp_path / "run"], env=env, capture_output=True, text=True)

    assert (result.returncode, result.stderr) == (130, "")
