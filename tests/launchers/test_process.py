import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from autotune.core.errors import InputError
from autotune.launchers import process as launching
from autotune.launchers.process import LaunchProcess


def _shell(script):
    return LaunchProcess(["sh", "-c", script], os.environ)


def _all_lines(process):
    lines = []
    while (more := process.read_lines(0.1)) is not None:
        lines += more
    return lines


def _first_pid(process):
    while not (lines := process.read_lines(1)):
        assert lines is not None
    return int(lines[0])


def _is_running(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_lines_arrive_whole_from_both_streams():
    script = r"printf 'sp'; echo other >&2; sleep 0.1; printf 'lit\n\377\nunended'; exit 3"
    with _shell(script) as process:
        assert sorted(_all_lines(process)) == ["other", "split", "unended", "\ufffd"]
        assert process.wait(200) == 3


def test_what_was_written_before_the_exit_is_read_after_a_pause(tmp_path):
    """SIGCONT ends a wait for output early, with nothing, although there is some."""
    go, program = (
        tmp_path / "go",
        (
            "import os, sys; from autotune.launchers.process import LaunchProcess\n"
            "launch = LaunchProcess(['sh', '-c', sys.argv[1]], os.environ)\n"
            "while (lines := launch.read_lines(0.2)) is not None:\n"
            "    print(*lines, end='\\n' if lines else '', flush=True)"
        ),
    )
    script = f"echo $$; until [ -e '{go}' ]; do sleep 0.02; done; echo last"
    with subprocess.Popen(
        [sys.executable, "-c", program, script], stdout=subprocess.PIPE
    ) as tuner:
        launcher = int(tuner.stdout.readline())
        time.sleep(0.1)
        tuner.send_signal(signal.SIGSTOP)
        go.touch()
        time.sleep(0.3)
        while _is_running(launcher):
            time.sleep(0.02)
        tuner.send_signal(signal.SIGCONT)
        assert tuner.stdout.read() == b"last\n"


def test_a_line_may_be_longer_than_a_pipe():
    with LaunchProcess([sys.executable, "-c", "print('x' * 500_000)"], os.environ) as process:
        assert _all_lines(process) == ["x" * 500_000]


def test_ranks_are_ended_when_the_launcher_will_not_do_it(monkeypatch):
    monkeypatch.setattr(launching, "_GRACE_S", 0.2)
    with _shell("trap '' TERM; setsid sleep 999 & echo $!; wait") as process:
        rank = _first_pid(process)
        assert _is_running(rank)
    assert not _is_running(rank)


def test_ranks_are_ended_after_the_launcher_has_died(tmp_path):
    go = tmp_path / "go"
    script = f"setsid sleep 999 & echo $!; until [ -e '{go}' ]; do sleep 0.02; done; kill -9 $$"
    with _shell(script) as process:
        rank = _first_pid(process)
        process.note_descendants()
        go.touch()
        assert _all_lines(process) == []  # Although the rank still holds the pipes.
        assert _is_running(rank)
    assert not _is_running(rank)


def test_a_launch_outlives_the_thread_that_started_it(tmp_path):
    go = tmp_path / "go"
    with ThreadPoolExecutor() as pool:
        started = pool.submit(_shell, f"until [ -e '{go}' ]; do sleep 0.02; done; sleep 0.1")
    with started.result() as process:
        go.touch()
        assert process.wait(200) == 0


def test_the_launches_of_all_threads_end_with_a_tuner_that_is_killed():
    program = (
        "import os; from autotune.launchers.process import LaunchProcess\n"
        "from concurrent.futures import ThreadPoolExecutor\n"
        "command, pool = ['sh', '-c', 'echo $$; exec sleep 999'], ThreadPoolExecutor()\n"
        "launches = list(pool.map(LaunchProcess, [command] * 4, [os.environ] * 4))\n"
        "print(*(launch.read_lines(60)[0] for launch in launches), flush=True)\n"
        "os.kill(os.getpid(), 9)"
    )
    said = subprocess.run([sys.executable, "-c", program], capture_output=True).stdout
    launchers = set(map(int, said.split()))
    assert len(launchers) == 4
    deadline = time.monotonic() + 200
    while any(map(_is_running, launchers)):
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_launcher_that_cannot_start_is_named(tmp_path):
    with pytest.raises(InputError, match=r"cannot start .*absent: No such file"):
        LaunchProcess([str(tmp_path / "absent")], {})
