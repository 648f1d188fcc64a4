"""The faults that clusters really have, from a log to what the user reads."""

import csv
import json
import re
import shlex
from pathlib import Path

import pytest

from tests.support.cli import invoke
from tests.support.logs import TIMES, imb_log, nccl_log, osu_log

LOGS = Path(__file__).parent / "logs"
ADVISES_TUNING = re.compile(r"autotune tune|Tuning usually|autotune verify \S+ --prune|Confirm it")


def imported(out, *logs):
    result = invoke("import", *(LOGS / log for log in logs), "--no-report", "--out", out)
    assert result.returncode == 0, result.stderr
    return result.stdout


def alarms(out, *options):
    result = invoke("diagnose", out, "--json", "--check", *options)
    found = [finding for finding in json.loads(result.stdout)["findings"] if finding["alarm"]]
    assert result.returncode == bool(found)
    return found


def edited(tmp_path, name, old, new):
    text = (LOGS / name).read_text()
    assert old in text
    (tmp_path / name).write_text(text.replace(old, new))
    return tmp_path / name


@pytest.mark.parametrize(
    ("logs", "kind", "words"),
    [
        (["sockets.log"], "socket_fallback", ["Using network Socket", "No device found"]),
        (["training-sockets.log"], "socket_fallback", ["Using network Socket", "ibv_devinfo"]),
        (["gdr-off.log"], "gdr_off", ["(distance 6 > 4)", "NCCL_NET_GDR_LEVEL"]),
        (["slow-network.log"], "slow_network", ["4% of the 400 Gb/s link", "at 1 GiB"]),
        (["slow-network.log", "same-hosts-fast.log"], "runs_disagree", ["3.1 GB/s", "35 GB/s"]),
        (["wrong-one-size.log"], "wrong_results", ["Next: First try NCCL_PROTO=^LL128"]),
        (["one-rank.log"], "single_rank", ["communicates nothing"]),
        (["built-without-mpi.log"], "single_rank", ["2 processes", "MPI=1"]),
        (["sockets.log", "same-hosts-fast.log"], "socket_fallback", ["peaks at 35 GB/s"]),
    ],
)
def test_the_cause_is_the_only_alarm_and_tuning_is_not_advised(tmp_path, logs, kind, words):
    out = tmp_path / "run"
    imported(out, *logs)
    assert [alarm["kind"] for alarm in alarms(out, "--link-gbps", 400)] == [kind]
    text = " ".join(invoke("diagnose", out, "--link-gbps", 400).stdout.split())
    assert [word for word in words if word not in text] == []
    assert not ADVISES_TUNING.search(text)
    assert "0 MB/s" not in text


def test_every_command_names_the_cause(tmp_path):
    out = tmp_path / "run"
    said = imported(out, "sockets.log", "same-hosts-fast.log=algorithm=tree")
    assert "The profile has 1 rule" in said
    assert invoke("report", out).returncode == 0
    for text in (said, invoke("show", out).stdout, (out / "report.html").read_text()):
        assert "NCCL INFO Using network Socket" in text
        assert not ADVISES_TUNING.search(text)


def test_a_fault_in_the_times_also_withholds_the_advice_to_verify(tmp_path):
    faster = {size: time_us / 2 for size, time_us in TIMES.items()}
    (tmp_path / "default.log").write_text(nccl_log(wrong=[4096]))
    (tmp_path / "tree.log").write_text(nccl_log(times=faster))
    said = imported(
        tmp_path / "run", tmp_path / "default.log", tmp_path / "tree.log=algorithm=tree"
    )
    assert "The profile has" in said
    assert "NCCL_PROTO=^LL128" in said
    assert not ADVISES_TUNING.search(said)


def test_a_network_that_did_not_start_is_named_instead_of_the_crash(tmp_path):
    (tmp_path / "job.out").write_text(
        nccl_log().partition("#   size")[0]
        + "node-b:902:950 [0] NCCL INFO NET/Plugin: Could not find: libnccl-net.so.\n"
        "node-b:902:950 [0] net.cc:579 NCCL WARN Error: network AWS Libfabric not found.\n"
        "node-b: Test NCCL failure common.cu:1005 'invalid usage'\n"
    )
    imported(tmp_path / "run", tmp_path / "job.out")
    (alarm,) = alarms(tmp_path / "run")
    assert alarm["kind"] == "no_network"
    assert "network AWS Libfabric not found" in alarm["evidence"]
    assert "LD_LIBRARY_PATH" in alarm["advice"]


@pytest.mark.parametrize("label", ["{}: ", "[1,{}]<stdout>:", "[{}] "])
@pytest.mark.parametrize(("second", "kinds"), [(1, ["single_rank"]), (0, [])])
def test_copies_that_print_in_turn_are_told_by_their_labels(tmp_path, label, second, kinds):
    copies = ((rank, nccl_log(hosts=(host, host))) for rank, host in ((0, "a"), (second, "b")))
    lines = (label.format(rank) + line for rank, log in copies for line in log.splitlines(True))
    (tmp_path / "job.out").write_text("".join(lines))
    imported(tmp_path / "run", tmp_path / "job.out")
    assert [alarm["kind"] for alarm in alarms(tmp_path / "run")] == kinds


@pytest.mark.parametrize(
    ("log", "ranks", "largest", "gbs", "is_slow"),
    [
        (nccl_log, 16, 2**30, 18, True),
        (nccl_log, 16, 2**25, 18, False),
        (nccl_log, 16, 2**25, 3, True),
        (osu_log, 2, 2**25, 3, True),
        (osu_log, 16, 2**25, 3, False),
        (osu_log, 16, 2**25, 0.3, True),
    ],
)
def test_the_link_is_not_blamed_for_middle_sizes_or_crowded_nodes(
    tmp_path, log, ranks, largest, gbs, is_slow
):
    times = {size: 30 + size / gbs / 1e3 for size in (largest >> 2 * n for n in range(7, -1, -1))}
    hosts = {"hosts": 8 * "a" + 8 * "b"} if log is nccl_log else {}
    (tmp_path / "job.out").write_text(log(times=times, **hosts))
    imported(tmp_path / "run", f"{tmp_path}/job.out=nodes=2;ranks={ranks}")
    found = alarms(tmp_path / "run", "--link-gbps", 800)
    assert [alarm["kind"] for alarm in found] == (["slow_network"] if is_slow else [])


def test_a_lone_mpi_rank_is_not_told_to_rebuild_nccl_tests(tmp_path):
    (tmp_path / "imb.txt").write_text(imb_log(processes=(1,)))
    imported(tmp_path / "run", tmp_path / "imb.txt")
    (alarm,) = alarms(tmp_path / "run")
    assert alarm["kind"] == "single_rank"
    assert "nccl" not in alarm["advice"]


@pytest.mark.parametrize("name", ["training-sockets.log", "built-without-mpi.log", "one-rank.log"])
def test_a_log_without_useful_times_still_gets_a_report(tmp_path, name):
    imported(tmp_path / "run", name)
    assert invoke("report", tmp_path / "run").returncode == 0
    page = (tmp_path / "run" / "report.html").read_text()
    assert "1 problem found</h1>" in page


def test_runs_that_disagree_are_blended_nowhere(tmp_path):
    out = tmp_path / "run"
    label = edited(tmp_path, "same-hosts-fast.log", "Pid   4000", "Pid   4100")
    said = imported(out, "slow-network.log", "same-hosts-fast.log", f"{label}=algorithm=tree")
    assert "The profile has" not in said  # The label is as fast as the default can be.
    assert invoke("report", out, "--format", "csv").returncode == 0
    cells = list(csv.DictReader((out / "tables" / "cells.csv").read_text().splitlines()))
    exported = invoke("export", out, "--format", "landscape")
    rows = csv.DictReader(exported.stdout.splitlines())
    fast_us = float((LOGS / "same-hosts-fast.log").read_text().splitlines()[-4].split()[5])
    assert float(cells[-1]["default_us"]) == max(float(r["time_us"]) for r in rows) == fast_us
    assert "leave out slow-network.log" in exported.stderr


def test_a_cliff_must_show_in_both_columns_or_in_two_logs(tmp_path):
    imported(tmp_path / "once", "blip.log")
    assert alarms(tmp_path / "once") == []
    imported(tmp_path / "twice", "blip.log", edited(tmp_path, "blip.log", "171.0", "168.0"))
    imported(tmp_path / "both", edited(tmp_path, "blip.log", "70.40", "170.4"))
    for out in ("twice", "both"):
        (alarm,) = alarms(tmp_path / out)
        assert (alarm["kind"], alarm["bytes"]) == ("cliff", 64)
    command = shlex.split(re.search("`autotune tune (.*?)`", alarm["advice"])[1])
    assert dict(zip(command[::2], command[1::2], strict=True)) == {
        "--backend": "nccl",
        "--collectives": "allreduce",
        "--sizes": "16:64:2",
        "--nodes": "2",
        "--ranks": "8",
        "--cluster": "cluster.yaml",
    }


def test_ll128_is_not_blamed_where_it_did_not_run(tmp_path):
    imported(tmp_path / "run", "wrong-one-size.log=protocol=simple")
    assert "LL128" not in alarms(tmp_path / "run")[0]["advice"]


def test_small_sizes_say_nothing_of_the_link(tmp_path):
    imported(tmp_path / "run", "blip.log")
    assert alarms(tmp_path / "run", "--link-gbps", 400) == []


@pytest.mark.parametrize(("mbps", "kinds"), [(400000, ["slow_network"]), (25000, [])])
def test_the_links_rate_is_read_from_the_log(tmp_path, mbps, kinds):
    lines = (
        f"NET/IB : Made virtual device [0] name=mlx5_0 speed={mbps} ndevs=1",
        "NET/IB : Made virtual device [1] name=mlx5_1 speed=400000 ndevs=1",
        "Channel 00/0 : 7[3] -> 0[0] [receive] via NET/IB/0/GDRDMA",
    )
    debug = "".join(f"node01:1:2 [0] NCCL INFO {line}\n" for line in lines)
    imported(tmp_path / "run", edited(tmp_path, "slow-network.log", "# Out", f"{debug}# Out"))
    assert [alarm["kind"] for alarm in alarms(tmp_path / "run")] == kinds


def test_debug_lines_in_a_file_of_their_own_explain_the_times(tmp_path):
    imported(tmp_path / "run", "slow-network.log", "training-sockets.log")
    assert [a["kind"] for a in alarms(tmp_path / "run", "--link-gbps", 400)] == ["socket_fallback"]


def test_a_test_that_died_before_another_is_no_second_rank_0(tmp_path):
    died = nccl_log(hosts=("a", "b")).partition("#   size")[0]
    (tmp_path / "job.out").write_text(died + nccl_log())
    imported(tmp_path / "run", tmp_path / "job.out")
    assert [alarm["kind"] for alarm in alarms(tmp_path / "run")] == ["failed_run"]


@pytest.mark.heavy
def test_no_healthy_public_sample_raises_an_alarm(tmp_path, public_data):
    unhealthy = {"h100-pair-network-error.log": {"failed_run"}, "h100-pair-slow.log": {"cliff"}}
    folders = ("nccl-tests", "nccl-logs", "osu", "landscapes")
    paths = [path for folder in folders for path in (public_data / folder).iterdir()]
    assert len(paths) > 20
    for path in paths:
        nodes = int(found[1]) if (found := re.search(r"-(\d+)nodes", path.name)) else 2
        label = f"=nodes={nodes};ranks={8 * nodes}" if path.parent.name == "osu" else ""
        imported(tmp_path / path.name, f"{path}{label}")
        # These nodes have four ports of 200 Gb/s.
        link = ["--link-gbps", 800] if path.name.startswith(("abci", "alps")) else []
        kinds = {alarm["kind"] for alarm in alarms(tmp_path / path.name, *link)}
        assert kinds == unhealthy.get(path.name, set()), path.name
