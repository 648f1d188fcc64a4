"""Collectives that run as copies and signals, with no kernel of the library's."""

import json
from pathlib import Path

import pytest

from autotune.workloads.reading import read_workload
from tests.support.cli import invoke
from tests.support.workload_files import saved

SAMPLE = Path(__file__).parents[1] / "samples/copy-engine.json"


def changed(folder, on_device, on_host=None):
    trace = json.loads(SAMPLE.read_text())
    for event in trace["traceEvents"]:
        if event["cat"] == "kernel":
            on_device(event)
        elif event["cat"] == "cpu_op":
            event["args"] |= on_host or {}
    return saved(folder, json.dumps(trace))


def as_memcpy(event):
    kept = {key: event["args"][key] for key in ("correlation", "External id")}
    event |= {"cat": "gpu_memcpy", "name": "Memcpy PtoP (Device -> Device)", "args": kept}


@pytest.mark.parametrize("change", [dict, as_memcpy])
def test_they_are_one_call_with_their_whole_time(tmp_path, change):
    job = json.loads(invoke("workload", changed(tmp_path, change), "--json").stdout)
    [call] = job["calls"]
    assert (call["collective"], call["bytes"], call["count"]) == ("allgather", 2**24, 1)
    assert (call["time_us"], job["communication"]["time_us"]) == (3000, 3000)
    assert call["bus_gb_per_s"] == pytest.approx(2**24 * 7 / 8 / 3e6)
    assert not any("No kernel" in note for note in job["notes"])


def test_another_operators_kernels_and_a_lone_ranks_copy_are_not_taken(tmp_path):
    def of_a_copy(event):
        event["args"] = {"correlation": event["args"]["correlation"], "External id": 6}

    for change in ((of_a_copy,), (as_memcpy, {"Group size": 1})):
        [usage] = read_workload([changed(tmp_path, *change)]).calls.values()
        assert usage == (1, None)
