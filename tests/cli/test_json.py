"""`--json` is one strict object, with the text's values, warnings and exit status."""

import math
import os
import shlex
import signal

import pytest

from autotune.core.json_output import json_data
from autotune.core.units import format_time_us
from autotune.runs.session import Session
from tests.support.cli import ROOT, assert_refused, autotune, invoke, strict_json
from tests.support.landscapes import write_landscape

PROFILE = ROOT / "profiles/h100-loopback-replayed.json"
# These keys are released. Add to them, but remove none.
CONTEXT = {"profile", "backend", "labels", "env", "env_gain", "side_effects"}
SHOWN = CONTEXT | {"fingerprint", "conditions", "cost", "rules"}
RUN = SHOWN | {"state", "folder", "report", "headline", "speedup", "notes", "cells", "findings"}
RULE = {"collective", "nodes", "ranks", "min_bytes", "max_bytes", "config", "only_sums", "bridged"}
RULE |= {"gain", "predicted", "measured_bytes", "checked_bytes", "gains_only_in"}


def both(*arguments):
    """A command's object, and its text on one line."""
    text, result = invoke(*arguments), invoke(*arguments, "--json")
    assert (result.returncode, result.stderr) == (text.returncode, text.stderr)
    return strict_json(result), " ".join(text.stdout.split())


@pytest.fixture
def replay(tmp_path):
    ratios = {"ring": lambda cell: 0.5 if cell.bytes > 64 else 1}
    landscape = write_landscape(tmp_path / "l.csv", ratios, sizes=(64, 4096))
    return "--replay", landscape, "--no-report", "--out", tmp_path / "run"


def test_what_json_cannot_hold_is_null():
    assert json_data({"a": (math.nan, -math.inf), "b": "NaN"}) == {"a": [None, None], "b": "NaN"}


def test_tune_stopped_resumed_and_finished(replay, tmp_path, monkeypatch):
    run_round = Session.run_round

    def interrupted(*arguments, **options):
        signal.raise_signal(signal.SIGTERM)
        return run_round(*arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Session, "run_round", interrupted)
        stopped = invoke("tune", *replay, "--json")
    assert (stopped.returncode, strict_json(stopped)["state"]) == (143, "stopped")
    assert strict_json(stopped).keys() == RUN
    assert "--json" not in invoke("status", tmp_path / "run").stdout

    resumed = strict_json(invoke("tune", *replay, "--json"))
    again, text = both("tune", *replay)
    assert resumed == again and again["state"] == "finished" and again["report"] is None
    assert again["headline"] in text and f"{again['speedup']:.2f}x overall" in text
    assert [cell["outcome"] for cell in again["cells"]] == ["default kept", "faster"]
    shown = strict_json(invoke("show", tmp_path / "run", "--json"))
    assert shown == {key: again[key] for key in SHOWN} and shown["rules"]


def test_a_run_that_times_nothing_fails_and_says_so(replay):
    result = invoke("tune", *replay, "--budget", "1ms", "--json")
    found = strict_json(result)
    assert (result.returncode, found["state"], found["speedup"]) == (1, "failed", None)


def test_bench_has_the_times_of_its_table_and_fails_a_check(tmp_path):
    options = ["--replay", ROOT / "examples/h100-loopback-nccl.csv", "--no-report", "--check"]
    options += ["--collectives", "allgather", "--ranks", 8]
    text = invoke("bench", *options, "--out", tmp_path / "text")
    result = invoke("bench", *options, "--out", tmp_path / "json", "--json")
    found = strict_json(result)

    assert result.returncode == text.returncode == 1
    assert found.keys() == RUN and any(finding["alarm"] for finding in found["findings"])
    assert len(found["cells"]) == 8
    assert all(format_time_us(cell["default_us"]) in text.stdout for cell in found["cells"])


@pytest.mark.parametrize("command", ["tune", "bench"])
def test_a_submitted_job_is_named(command, tmp_path, monkeypatch):
    for name, said in {"sinfo": "n1 n2", "sbatch": "77"}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\necho {said}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.defpath}")
    (cluster := tmp_path / "c.yaml").write_text("launcher: sbatch\nranks_per_node: 2\n")
    options = ["--backend", "openmpi", "--nodes", 2, "--out", out := tmp_path / "run"]
    found = strict_json(invoke(command, "--cluster", cluster, *options, "--json"))

    assert found.pop("limit_s") >= 60
    assert found == {"state": "queued", "folder": str(out), "job_id": "77", "nodes": 2}
    assert "-json" not in (out / "job.sbatch").read_text()


def test_show_lists_the_rules_of_its_table():
    found, text = both("show", PROFILE, "--ranks", 4)
    assert found.keys() == SHOWN and found["labels"] == ["replayed"]
    assert len(found["rules"]) == text.count("x (") > 0
    for rule in found["rules"]:
        assert rule.keys() == RULE and rule["ranks"] == 4
        assert "{speedup:.2f}x ({low:.2f} to {high:.2f})".format(**rule["gain"]) in text


def test_show_passes_over_a_bad_file_in_a_folder(tmp_path):
    (tmp_path / "good.json").write_bytes(PROFILE.read_bytes())
    (tmp_path / "bad.json").write_text("{")
    (listed,) = both("show", tmp_path)[0]["profiles"]
    alone = strict_json(invoke("show", tmp_path / "good.json", "--json"))
    assert listed == {"name": "good.json", "age_days": 0, **alone}


@pytest.mark.parametrize(("size", "has_rule"), [("64KiB", True), ("1GiB", False)])
def test_explain_gives_the_rule_or_the_reason(size, has_rule):
    found, text = both("explain", PROFILE, "allreduce", size, "--ranks", 4)
    assert found.pop("default_choice") is None  # A replay has no record of it.
    assert found.keys() == CONTEXT | {"collective", "nodes", "ranks", "bytes", "rule", "notes"}
    assert (found["nodes"], bool(found["rule"])) == (4, has_rule)
    assert " ".join(found["notes"]) in text


def test_plan_lists_every_scale_where_the_text_has_a_sample(tmp_path):
    ranks = range(2, 14)
    landscape = write_landscape(tmp_path / "l.csv", {"ring": 0.5}, ranks=ranks, sizes=[64])
    found, text = both("plan", "--replay", landscape)
    assert "10 of the 12 scales" in text and " ".join(found["notes"]) in text
    assert [scale["ranks"] for scale in found["scales"]] == list(ranks)
    assert found.keys() == {
        *("backend", "budget_s", "nodes", "node_hours", "scales", "out_of_reach"),
        *("launch_knobs", "launch_knobs_need_s", "notes"),
    }


def test_a_dry_run_has_the_variables_and_command_of_the_text():
    job = ["--", "torchrun", "--nnodes=4", "a b.py", "--json"]
    text = invoke("run", PROFILE, "--dry-run", *job)
    result = invoke("run", PROFILE, "--dry-run", "--json", *job)
    found = strict_json(result)

    assert result.stderr == text.stderr and found["command"] == job[1:]
    lines = [f"set       {name}={value}" for name, value in found["env"].items()]
    assert text.stdout.splitlines() == [*lines, f"run       {shlex.join(job[1:])}"]
    assert found["warnings"] and found["profile"] == str(PROFILE)
    for said in (found["headline"], *found["warnings"], *found["notes"]):
        assert said in text.stderr


def test_a_dry_run_names_no_profile_when_switched_off(monkeypatch):
    monkeypatch.setenv("AUTOTUNE_DISABLE", "1")
    found = strict_json(invoke("run", PROFILE, "--dry-run", "--json", "--", "true"))
    assert (found["profile"], found["env"], found["replaced"]) == (None, {}, {})


def test_bad_input_prints_no_object(tmp_path):
    missing, job = invoke("show", tmp_path / "a.json", "--json"), ["--", "echo", "started"]
    without_dry_run = autotune("run", PROFILE, "--json", *job)
    assert_refused(missing, "a.json")
    assert_refused(without_dry_run, "--dry-run")
    assert missing.stdout == without_dry_run.stdout == ""
