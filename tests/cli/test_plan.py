import shlex
from unittest import mock

from autotune.backends.live import LiveBackend
from tests.support.cli import ROOT, invoke


def test_a_plan_gives_the_commands_and_what_is_dropped_and_runs_nothing(tmp_path):
    mpiexec = tmp_path / "an mpiexec"
    mpiexec.write_text(f"#!/bin/sh\ntouch '{tmp_path}/started'\n")
    mpiexec.chmod(0o755)
    cluster = tmp_path / "cluster.yaml"
    cluster.write_text(f"launcher: mpiexec\nmpiexec: {mpiexec}\nhosts: a,b,c,d\nranks_per_node: 8")
    result = invoke(
        *("plan", "--cluster", cluster, "--backend", "openmpi", "--nodes", "1,2,4"),
        *("--sizes", "1KiB:4GiB", "--budget", "25s", "--one-at-a-time"),
        *("--out", tmp_path / "my run"),
    )
    commands = [shlex.split(line) for line in result.stdout.splitlines() if "worker.pyz" in line]

    assert result.returncode == 0
    assert "Dropped: 16 ranks on 2 nodes" in result.stdout
    assert "Likely out of reach" in result.stdout
    assert [command[command.index("-n") + 1] for command in commands] == ["8", "32"]
    assert commands[1][0] == str(mpiexec)
    assert str(tmp_path / "my run/work/worker.pyz") in commands[1]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["an mpiexec", "cluster.yaml"]


def test_a_replay_can_be_planned():
    result = invoke("plan", "--replay", ROOT / "examples/h100-loopback-nccl.csv")
    assert "8 ranks on 8 nodes" in result.stdout and "Nothing is dropped" in result.stdout


def test_a_plan_for_512_nodes_fits_a_screen_and_two_hours(tmp_path):
    cluster = tmp_path / "cluster.yaml"
    cluster.write_text("launcher: mpiexec\nhosts: n[001-512]\nranks_per_node: 8")
    options = ("plan", "--cluster", cluster, "--backend", "openmpi", "--budget", "2h", "--nodes")
    spanned = invoke(*options, "1:512").stdout
    listed = invoke(*options, ",".join(map(str, range(1, 513)))).stdout

    assert "1,024 node-hours" in spanned and "4,096 ranks on 512 nodes" in spanned
    assert "Launch knobs, where" in spanned and "Nothing is dropped" in spanned
    assert "Dropped: " in listed
    assert all(len(text.splitlines()) < 30 and len(text) < 3000 for text in (spanned, listed))


def test_a_plan_does_not_go_through_all_cells_for_each_scale(tmp_path):
    cluster = tmp_path / "cluster.yaml"
    cluster.write_text("launcher: slurm\nranks_per_node: 8")
    options = ("plan", "--cluster", cluster, "--backend", "nccl", "--budget", "2h", "--nodes")

    def passes(nodes):
        with mock.patch.object(
            LiveBackend, "cells", autospec=True, side_effect=LiveBackend.cells
        ) as cells:
            assert invoke(*options, nodes).returncode == 0
        return cells.call_count

    assert passes("1,2,3,4,5,6") == passes("1,2") > 0
