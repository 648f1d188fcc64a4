"""Reference algorithms on real ranks. Each run checks their data, and fails if it is wrong."""

import json

import pytest

from autotune.algorithms.phases import PHASES
from autotune.runs.folder import RunFolder
from autotune.worker.schedules import SCHEDULES
from tests.support.cli import assert_refused, invoke
from tests.support.landscapes import write_landscape
from tests.support.mpi import open_mpi


def phases(tmp_path, collective, *options):
    cluster = tmp_path / "cluster.json"
    cluster.write_text(json.dumps(open_mpi().cluster(GLOO_SOCKET_IFNAME="lo")))
    return invoke("phases", collective, "--cluster", cluster, "--out", tmp_path / "run", *options)


@pytest.mark.parametrize("collective", SCHEDULES)
def test_every_algorithm_runs_over_mpi_on_a_rank_count_that_is_no_power_of_two(
    tmp_path, collective
):
    result = phases(
        tmp_path, collective, "--ranks", 3, "--sizes", "1000,256KiB", "--json", "--no-report"
    )
    assert result.returncode == 0, result.stderr
    found = json.loads(result.stdout)["phases"]

    assert [entry["algorithm"] for entry in found] == [
        a for a in SCHEDULES[collective] for _ in range(3)
    ]
    assert any(entry["library_us"] for entry in found)
    for entry in found:
        regions_us = entry["regions_us"]
        assert entry["parts_us"]["communication"] > 0
        assert any(path.endswith("/round 1/communication") for path in regions_us)
        for path, time_us in regions_us.items():
            inner = [t for p, t in regions_us.items() if p.rpartition("/")[0] == path]
            assert sum(inner) <= time_us + 0.01
    assert any(entry["parts_us"]["reduction"] for entry in found) == ("reduce" in collective)


def test_the_same_schedules_run_over_torch_and_reach_the_report(tmp_path):
    result = phases(
        tmp_path, "allreduce", "--device", "cpu", "--ranks", 3, "--sizes", "4KiB", "--regions"
    )

    assert result.returncode == 0, result.stderr
    assert "allreduce by rabenseifner, 3 ranks" in result.stdout
    assert "round 1" in result.stdout and "Loopback" in result.stdout
    assert len(PHASES.read(RunFolder(tmp_path / "run"))) == 6
    assert "allreduce by rabenseifner" in (tmp_path / "run" / "report.html").read_text()


def test_timings_are_not_added_to_another_systems_run(tmp_path):
    landscape = write_landscape(tmp_path / "l.csv", {"ring": 2})
    invoke("tune", "--replay", landscape, "--no-report", "--out", tmp_path / "run")

    assert_refused(phases(tmp_path, "allgather", "--ranks", 2), "cannot be mixed")
    assert_refused(phases(tmp_path, "alltoall"), "no reference algorithm")
