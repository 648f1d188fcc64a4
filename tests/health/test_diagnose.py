import json
from dataclasses import replace

import pytest

from autotune.runs import journal
from autotune.runs.folder import RunFolder
from tests.support.cli import assert_refused, invoke
from tests.support.runs import MadeUpRun


def saved(run, path):
    folder = RunFolder(path)
    folder.write_record(run.record)
    journal.append(folder.journal_path, run.measurements)
    return path


def alarms_in(path):
    result = invoke("diagnose", path, "--json")
    assert result.returncode == 0, result.stderr
    return [finding for finding in json.loads(result.stdout)["findings"] if finding["alarm"]]


def test_a_healthy_run_is_described(tmp_path):
    result = invoke("diagnose", saved(MadeUpRun().add(), tmp_path), "--check", "--link-gbps", 200)
    assert result.returncode == 0
    assert result.stdout.startswith("No alarms")
    assert "of the 200 Gb/s link" in result.stdout


def test_an_alarm_fails_only_a_check(tmp_path):
    run = MadeUpRun().add(samples=lambda: [1] * 90 + [9] * 10)
    run.record.sources[0] = replace(run.record.sources[0], failure="[red]\x1b[2Jlost")
    saved(run, tmp_path)
    assert [alarm["kind"] for alarm in alarms_in(tmp_path)] == ["failed_run", "tail_latency"]
    result = invoke("diagnose", tmp_path, "--check")
    assert result.returncode == 1
    assert "[red]" in result.stdout
    assert "\x1b" not in result.stdout


@pytest.mark.parametrize("rate", ["0", "-1", "nan", "inf", "fast"])
def test_a_bad_link_rate_is_refused(tmp_path, rate):
    assert_refused(invoke("diagnose", tmp_path, "--link-gbps", rate), "--link-gbps")


def test_nothing_measured_is_not_called_healthy(tmp_path):
    assert_refused(invoke("diagnose", tmp_path), "not a run folder")
    assert_refused(invoke("diagnose", saved(MadeUpRun(), tmp_path)), "no times")


def test_the_public_pairs_are_told_apart(tmp_path, public_data):
    def alarms(*names):
        out = tmp_path / "+".join(names)
        logs = [public_data / "nccl-tests" / f"h100-pair-{name}.log" for name in names]
        assert invoke("import", *logs, "--out", out).returncode == 0
        return alarms_in(out)

    assert alarms("typical") == []
    assert [alarm["kind"] for alarm in alarms("network-error")] == ["failed_run"]
    slow = [alarm["hosts"] for alarm in alarms("typical", "slow") if alarm["kind"] == "slow_nodes"]
    assert slow == [["cnode2-002", "cnode2-006"]]
