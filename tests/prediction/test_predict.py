import json
import shutil
from dataclasses import replace

import jsonschema
import pytest

import autotune
from autotune.core.cell import Cell
from autotune.core.config import Config
from autotune.core.measurement import Measurement, Status
from autotune.profile.document import load_profile, save_profile
from autotune.profile.model import prediction_warnings
from autotune.runs import journal
from autotune.runs.folder import RunFolder
from tests.support.cli import ROOT, assert_refused, invoke
from tests.support.landscapes import write_landscape

# The winner of each collective, and what loses to it.
RATIOS = {
    "allgather": {"recursive_doubling": 0.4, "bruck": 0.7},
    "allreduce": {"ring": 0.5},
    "gather": {"binomial": 0.5},
    "broadcast": {"pipeline": 1.6},
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs")
    for name, ratios in RATIOS.items():
        path = write_landscape(folder / f"{name}.csv", ratios, collectives=[name], ranks=(4, 8))
        autotune.tune(folder / name, replay=path, budget="20s", report=False)
    return folder


@pytest.fixture
def run(runs, tmp_path):
    return RunFolder(shutil.copytree(runs / "allgather", tmp_path / "run"))


def ask(folder, collective="allgather", size="48KiB", ranks=16, *more):
    return invoke("predict", folder, collective, size, "--ranks", ranks, *more)


def answer(folder, collective="allgather", size="48KiB", ranks=16):
    result = ask(folder, collective, size, ranks, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_the_winner_is_predicted_at_a_new_scale_and_nothing_is_written(run):
    before = {path: path.read_bytes() for path in run.path.rglob("*") if path.is_file()}
    found = answer(run.path)
    assert found["config"] == {"algorithm": "recursive_doubling"}
    assert found["low"] < 2.5 < found["high"]
    assert (found["predicted"], found["was_measured"], found["extrapolations"]) == (
        True,
        False,
        [],
    )
    text = ask(run.path).stdout
    assert "recursive_doubling (predicted)" in text
    assert "Replayed" in text
    assert before == {path: path.read_bytes() for path in run.path.rglob("*") if path.is_file()}


def test_preconditions_hold_where_nothing_was_measured(run):
    assert [a["config"] for a in answer(run.path, ranks=6)["alternatives"]] == [
        {"algorithm": "bruck"}
    ]


def test_what_failed_anywhere_is_never_offered(run):
    cell = Cell(collective="allgather", nodes=1, ranks=4, bytes=64)
    config, env = Config({"algorithm": "recursive_doubling"}), Config({"X": "1"})
    fault = Measurement(cell=cell, config=config, env=env, status=Status.WRONG)
    journal.append(run.journal_path, [fault])
    assert answer(run.path)["config"] == {"algorithm": "bruck"}


def test_times_under_other_launch_settings_do_not_count(run):
    before = answer(run.path)
    others = [
        replace(m, env=Config({"X": "1"}), launch=m.launch + 99, time_us=1 if m.config else 99)
        for m in run.read_measurements()
    ]
    journal.append(run.journal_path, others)
    assert answer(run.path) == before


def test_the_default_is_a_normal_answer(runs):
    found = answer(runs / "broadcast", "bcast")
    assert (found["config"], found["speedup"]) == ({}, 1)


def test_a_measured_cell_is_said_to_be_so(run):
    assert "was in fact measured" in ask(run.path, "allgather", "64KiB", 4).stdout


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (("1GiB", 4), "nearest measured size is 4 MiB"),
        (("1MiB", 512), "nearest measured scale is 8 ranks"),
        (("1MiB", 8, "--nodes", 2), "across nodes"),
    ],
)
def test_far_extrapolation_is_a_warning(run, call, words):
    assert words in ask(run.path, "allgather", *call).stderr


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (("alltoall", "1KiB", 4), "ask about: allgather"),
        (("allgather", "0", 4), "byte"),
        (("allgather", "1KiB", 4, "--nodes", 8), "more than --ranks"),
        (("allgather", "1KiB", 4, "--add-rule"), "go together"),
    ],
)
def test_bad_requests_are_refused(run, call, words):
    assert_refused(ask(run.path, *call), words)


def test_an_added_rule_is_marked_everywhere(run, tmp_path):
    out = tmp_path / "new.json"
    assert ask(run.path, "allgather", "48KiB", 16, "--add-rule", "--out", out).returncode == 0
    *confirmed, added = load_profile(out).rules
    assert tuple(confirmed) == load_profile(run.path).rules
    assert (added.min_bytes, added.max_bytes, added.gain) == (24 * 1024, 96 * 1024 - 1, None)
    assert "predicted" in prediction_warnings([*confirmed, added])[0]
    assert prediction_warnings(confirmed) == []
    schema = json.loads((ROOT / "profiles" / "profile.schema.json").read_text())
    document = json.loads(out.read_text())
    jsonschema.validate(document, schema)
    assert invoke("show", out).stdout.count("predicted") == 1
    assert "only predicted" in invoke("explain", out, "allgather", "48KiB", "--ranks", 16).stdout
    document["rules"][-1]["evidence"] = document["rules"][0]["evidence"]
    out.write_text(json.dumps(document))
    assert not jsonschema.Draft202012Validator(schema).is_valid(document)
    assert_refused(invoke("show", out), "never both")


def test_an_added_rule_stops_where_another_starts(run, tmp_path):
    profile, out = load_profile(run.path), tmp_path / "new.json"
    other = replace(profile.rules[0], ranks=16, min_bytes=50_000, max_bytes=60_000)
    save_profile(replace(profile, rules=(other,)), run.profile_path)
    ask(run.path, "allgather", "48KiB", 16, "--add-rule", "--out", out)
    assert [rule.max_bytes for rule in load_profile(out).rules] == [49_999, 60_000]


@pytest.mark.parametrize(
    ("collective", "size", "ranks", "words"),
    [
        ("allgather", "48KiB", 4, "already covers"),
        ("allreduce", "48KiB", 16, "--assume-commutative"),
        ("gather", "48KiB", 16, "--assume-matching-counts"),
        ("broadcast", "48KiB", 16, "default is predicted"),
        ("broadcast", "64KiB", 4, "it was measured"),
    ],
)
def test_rules_that_are_refused(runs, tmp_path, collective, size, ranks, words):
    out = tmp_path / "new.json"
    assert_refused(
        ask(runs / collective, collective, size, ranks, "--add-rule", "--out", out), words
    )
    assert not out.exists()


def test_no_profile_is_overwritten(run):
    result = ask(run.path, "allgather", "48KiB", 16, "--add-rule", "--out", run.profile_path)
    assert_refused(result, "never overwritten")
