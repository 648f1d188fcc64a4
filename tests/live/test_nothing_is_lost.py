"""Real processes that are killed, stopped and starved of disk."""

import json
import os
import random
import signal
import subprocess
import time
from collections import Counter
from unittest import mock

import pytest

from autotune.backends.dispatch import Dispatcher
from autotune.core.measurement import Phase, Status
from autotune.profile.document import load_profile
from autotune.runs.folder import RunFolder
from tests.support.cli import BIN, assert_refused, autotune, invoke
from tests.support.mpi import COUNTED_CLOCK, ONLY_RULES, open_mpi, processes_naming

SECRET = "hunter2-do-not-store"


class Tuner:
    """One `tune` command, which may be started again and again on its folder."""

    def __init__(self, tmp_path, *options, out=None, series=None, **env):
        self.out, self.journal = (
            out or tmp_path / "run",
            (out or tmp_path / "run") / "measurements.jsonl",
        )
        cluster = tmp_path / "cluster.json"
        env |= {"NCCL_API_TOKEN": SECRET, **COUNTED_CLOCK}  # Noise would decide how long it runs.
        cluster.write_text(json.dumps(open_mpi(series).cluster(**env)))
        self.arguments = [
            *("tune", "--cluster", cluster, "--out", self.out, "--no-report", "--ranks", 2),
            *("--strategy", "exhaustive", "--sizes", "64:1MiB", "--budget", "5m", *ONLY_RULES),
            *options,
        ]

    def start(self):
        command = [BIN / "autotune", *map(str, self.arguments)]
        self.process = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        return self.process

    def whole_lines(self):
        stored = self.journal.read_bytes() if self.journal.exists() else b""
        return stored[: stored.rfind(b"\n") + 1]

    def wait_until_measuring(self):
        before = self.whole_lines()
        wait_for(lambda: self.whole_lines() != before or self.process.poll() is not None)

    def assert_no_process_is_left(self):
        wait_for(lambda: not processes_naming(self.out / "work"))

    def assert_finished_with_nothing_repeated(self):
        folder = RunFolder(self.out)
        searched = [m for m in folder.read_measurements() if m.phase is Phase.SEARCH and m.config]
        assert folder.read_record().finished
        assert max(Counter((m.cell, m.config) for m in searched).values()) == 1
        assert load_profile(self.out).cost.measurements == self.whole_lines().count(b"\n")
        self.assert_no_process_is_left()


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "stopped"])
def test_the_batch_goes_on_after_a_rank_is_lost(shim, tmp_path, fault):
    # The rank signals itself, since the launch is too short to be hit from outside every time.
    loss = {"SHIM_LOST_SIGNAL": str(fault.value), "SHIM_LOST_MARKER": str(tmp_path / "lost")}
    what = ("--collectives", "allgather,alltoall,broadcast")
    tuner = Tuner(tmp_path, *what, LD_PRELOAD=shim, **loss)

    # The budget is ample for a busy machine, and would make the hang take 15 s.
    with mock.patch.object(Dispatcher, "_hang_s", return_value=3):
        assert invoke(*tuner.arguments).returncode == 0
    tuner.assert_finished_with_nothing_repeated()
    measurements = RunFolder(tuner.out).read_measurements()
    assert len({m.cell for m in measurements if m.time_us}) == 3 * 8
    searched_in = {m.launch for m in measurements if m.time_us and m.phase is Phase.SEARCH}
    assert len(searched_in) > 1, "times are kept from before the loss, and taken after it"
    assert sum(m.status is not Status.OK for m in measurements) <= 1
    assert list((tuner.out / "work").glob("*.log")), "the failed launch's output is kept"


@pytest.mark.parametrize("kills", [6, pytest.param(20, marks=pytest.mark.long)])
def test_the_tuner_is_killed_at_random_moments(shim, tmp_path, kills):
    slow_default = {"LD_PRELOAD": shim, "SHIM_CHARGE_US": "450"}  # So there are rules to confirm.
    tuner = Tuner(tmp_path, "--budget", "10m", "--sizes", "64:4MiB", **slow_default)
    rng = random.Random(0)
    for _ in range(kills):
        process = tuner.start()
        if rng.random() < 0.7:
            tuner.wait_until_measuring()
        time.sleep(rng.uniform(0, 0.9))
        before = tuner.whole_lines()
        process.kill()
        process.wait()
        assert tuner.whole_lines().startswith(before)
        if before and rng.random() < 0.3:
            tuner.journal.write_bytes(tuner.whole_lines() + b'{"launch":9,"phase":"sea')
    tuner.assert_no_process_is_left()
    before = tuner.whole_lines()

    assert autotune(*tuner.arguments, timeout=None).returncode == 0
    assert tuner.whole_lines().startswith(before)
    tuner.assert_finished_with_nothing_repeated()


@pytest.mark.parametrize(("number", "status"), [(signal.SIGUSR1, 0), (signal.SIGTERM, 143)])
def test_a_signal_ends_the_run_with_a_valid_profile_and_keeps_others_out(tmp_path, number, status):
    tuner = Tuner(tmp_path, "--keep", "full", "--budget", "10m", "--sizes", "64:16MiB")
    process = tuner.start()
    tuner.wait_until_measuring()
    assert_refused(invoke(*tuner.arguments), "another tuner", f"process {process.pid}")
    process.send_signal(number)

    assert process.wait() == status
    assert load_profile(tuner.out).cost.measurements > 0
    tuner.assert_no_process_is_left()
    folder = RunFolder(tuner.out)
    record, first = folder.read_record(), folder.read_measurements(with_raw=True)[0]
    assert not record.finished
    assert first.raw["max_us"] == [max(pair) for pair in zip(*first.raw["rank_us"], strict=True)]
    assert sum(record.system.metadata["placement"].values()) == 2
    assert record.system.metadata["environment"]["OMPI_MCA_pml"] == "ob1"
    assert not [
        p for p in tuner.out.rglob("*") if p.is_file() and SECRET.encode() in p.read_bytes()
    ]


def test_another_library_may_not_continue_a_run(tmp_path):
    other = json.dumps(open_mpi("4.1").cluster())
    tuner = Tuner(tmp_path, series="5.0")
    process = tuner.start()
    tuner.wait_until_measuring()
    process.terminate()
    process.wait()
    before = tuner.whole_lines()
    (tmp_path / "cluster.json").write_text(other)

    assert_refused(invoke(*tuner.arguments), "openmpi-5.0", "openmpi-4.1")
    assert tuner.whole_lines() == before


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=320k", "tmpfs", disk]
    if os.geteuid() or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting a small file system needs root")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_stops_the_run_and_it_resumes(tmp_path, small_disk):
    tuner = Tuner(
        tmp_path, "--keep", "full", "--collectives", "allgather,alltoall", out=small_disk / "run"
    )
    full = autotune(*tuner.arguments, timeout=None)
    before = tuner.whole_lines()

    assert full.returncode == 1
    assert "No space left on device" in full.stderr and "Traceback" not in full.stderr
    assert before
    tuner.assert_no_process_is_left()
    subprocess.run(["mount", "-o", "remount,size=64m", small_disk], check=True)
    assert autotune(*tuner.arguments, timeout=None).returncode == 0
    assert tuner.whole_lines().startswith(before)
    tuner.assert_finished_with_nothing_repeated()
