"""Wait for a job as a shell would, or end it early and leave none of its processes behind."""

from __future__ import annotations

import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from autotune.profile.launch.command_line import read_launch
from autotune.profile.launch.reach import script_of

_PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_POLL_S = 0.25
# A launcher gets the first SIGTERM alone, so that it can end its ranks on other nodes.
_ALL_TERMINATED_S, _KILLED_S = 10, 40
_Process = tuple[int, str]
"""Its id and its start time, since an id can be reused."""


@contextmanager
def passing_signals_on(job: subprocess.Popen[bytes]) -> Iterator[None]:
    """Within the block, signals are for the job, and this process outlives it."""

    def pass_on(number: int, _: object) -> None:
        # The terminal has sent Ctrl-C to the job too, and a second makes launchers quit uncleanly.
        if number != signal.SIGINT or not _has_the_terminal():
            job.send_signal(number)

    before = {number: signal.signal(number, pass_on) for number in _PASSED_ON}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _has_the_terminal() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def wait_until(job: subprocess.Popen[bytes], is_done: Callable[[], bool]) -> bool:
    """Whether `is_done` came true while the job ran. Asking takes at most a fifth of the time."""
    while job.poll() is None:
        start = time.monotonic()
        if is_done():
            return job.poll() is None
        with suppress(subprocess.TimeoutExpired):
            job.wait(max(_POLL_S, 4 * (time.monotonic() - start)))
    return False


def stop_job(
    job: subprocess.Popen[bytes], command: Sequence[str], release: Callable[[], float] = float
) -> str | None:
    """End a job as `end_job` does. Gives a warning if some of it may still run."""
    had_to_kill = end_job(job, release)
    if had_to_kill or (is_handed_on(command) and job.returncode):
        return (
            "the job did not end when asked. Check that none of it still runs on other nodes or "
            "in a container."
        )
    return None


def is_handed_on(command: Sequence[str]) -> bool:
    """Whether a scheduler runs the job, so that a signal to the command would not end it."""
    launch = read_launch(command)
    launches = [launch, *map(read_launch, script_of(command, launch).launches)]
    return any(each.layer("sbatch", "ray job") for each in launches)


def end_job(job: subprocess.Popen[bytes], release: Callable[[], float]) -> bool:
    """End a job and its descendants, and say whether any had to be killed.

    `release` tells waiting ranks to exit, and gives the seconds in which the job should follow.
    """
    ours = {process for process in _parents() if process[0] == job.pid}
    _update(ours)
    with suppress(subprocess.TimeoutExpired):
        job.wait(release())
    start, is_killed = time.monotonic(), False
    told: set[_Process] = set()
    while (roots := _update(ours)) and (waited_s := time.monotonic() - start) < 2 * _KILLED_S:
        is_killed = waited_s > _KILLED_S
        targets = ours if is_killed else (ours if waited_s > _ALL_TERMINATED_S else roots) - told
        for pid, _ in targets:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL if is_killed else signal.SIGTERM)
        told |= targets
        time.sleep(_POLL_S / 5)
    job.terminate()  # Where there is no /proc.
    job.wait()
    return is_killed


def _update(ours: set[_Process]) -> set[_Process]:
    """Drop those that ended and add new children. Gives those whose parent is not among them."""
    parents = _parents()
    ours.intersection_update(parents)
    while True:
        pids = {pid for pid, _ in ours}
        children = {process for process, parent in parents.items() if parent in pids}
        if children <= ours:
            return ours - children
        ours |= children


def _parents() -> dict[_Process, int]:
    found = {}
    for path in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, ValueError):
            state, parent, *rest = (path / "stat").read_bytes().rpartition(b")")[2].split()
            if state != b"Z":
                found[int(path.name), rest[17].decode()] = int(parent)
    return found
