"""Every released format must keep opening, whole. The samples are never rewritten.

`v1/tuned` is a simulated run with launch knobs and rules. `v1/imported` is an imported landscape.
test_released_runs.py describes the others.
"""

import json
import shutil
from pathlib import Path

import pytest

from autotune.algorithms.phases import PHASES
from autotune.algorithms.traffic import TRAFFIC
from autotune.core.config import Config
from autotune.core.measurement_set import Measurements
from autotune.evidence.decision import derive_profile
from autotune.profile import document
from autotune.runs import journal, record
from autotune.runs.folder import RunFolder
from tests.support.cli import assert_refused, invoke

SAMPLES = Path(__file__).parent
RUNS = sorted(path.parent for path in SAMPLES.glob("v*/*/run.json"))
# The next test is for the record, which is migrated.
NOT_COPIED = ("run.json", "started-by.json", "verification.json")
LATER_SOURCE_KEYS = ("config", "network", "unjoined")
WHOLE_RUNS = [run for run in RUNS if run.name in ("tuned", "imported")]


def contains(whole, part):
    """Later formats may add keys, but must keep every value."""
    if isinstance(part, dict):
        return all(key in whole and contains(whole[key], value) for key, value in part.items())
    if isinstance(part, list):
        return len(whole) == len(part) and all(map(contains, whole, part))
    return whole == part


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_every_format_version_has_a_sample():
    newest = max(document.FORMAT, record.FORMAT)
    assert {run.parent.name for run in RUNS} == {f"v{n}" for n in range(1, newest + 1)}


@pytest.mark.parametrize("run", RUNS, ids=lambda run: f"{run.parent.name}-{run.name}")
def test_nothing_is_lost_in_reading(run, tmp_path):
    old, new = RunFolder(run), RunFolder(tmp_path)
    new.write_record(old.read_record())
    journal.append(new.journal_path, journal.read(old.journal_path, with_raw=True))
    if old.profile_path.exists():
        document.save_profile(document.load_profile(run), new.profile_path)
    for attachment in (PHASES, TRAFFIC):
        attachment.add(new, attachment.read(old))

    assert contains(lines(new.journal_path), lines(old.journal_path))
    for path in (path for path in run.glob("*.json") if path.name not in NOT_COPIED):
        written, sample = (json.loads(file.read_text()) for file in (tmp_path / path.name, path))
        # Some profiles of format 1 have keys that are now written as format 2.
        assert contains(written | {"format": None}, sample | {"format": None})


@pytest.mark.parametrize("run", RUNS, ids=lambda run: f"{run.parent.name}-{run.name}")
def test_a_record_keeps_every_value(run, tmp_path):
    RunFolder(tmp_path).write_record(RunFolder(run).read_record())
    old, new = (json.loads((path / "run.json").read_text()) for path in (run, tmp_path))

    if old["format"] == 1:
        assert as_format_1(new, old) == old
    else:
        assert contains(new, old | {"format": record.FORMAT})


def as_format_1(new, old):
    """The way back from the migration, for the keys that the old record has."""
    knobs, search, confirmation = map(new["tune"].get, ("launch_knobs", "search", "confirmation"))
    cells = new["cells"] + new["edge_cells"]
    with_rules = {"with rules": n} if (n := confirmation["paired_launches"]) else {}
    checkpoint = knobs | {
        "budget_s": new["budget_s"],
        "rounds": new["bench"]["rounds"],
        "launches_paired": knobs["screening_launches"] | with_rules,
        "env_refused": knobs["was_refused"],
        "per_call_s": search["available_s"],
        "search": {key: search[key] for key in old["checkpoint"].get("search", ())},
        "searched": search["status"] != "pending",
        "choices": [[cells.index(c), str(Config(k)), gain] for c, k, gain, _ in search["choices"]],
    }
    back = new | {
        "format": 1,
        "kind": {"verify": "tune", "phases": "bench"}.get(new["kind"], new["kind"]),
        "spec": new["spec"] | ({"command": "verify"} if new["kind"] == "verify" else {}),
        "notes": [note["text"] for note in new["notes"]],
        "checkpoint": {key: checkpoint[key] for key in old["checkpoint"]},
        "is_thin": search["status"] == "out of time",
        "unconfirmed": old["unconfirmed"] if confirmation["status"] == "out of time" else 0,
        "sources": [
            {k: v for k, v in each.items() if k not in LATER_SOURCE_KEYS}
            for each in new["sources"]
        ],
    }
    return {key: back[key] for key in old}


@pytest.mark.parametrize(
    "run",
    [run for run in RUNS if (run / "profile.json").exists() and run.name != "phases"],
    ids=lambda run: f"{run.parent.name}-{run.name}",
)
def test_its_profile_can_be_derived_again(run):
    folder = RunFolder(run)
    derived = derive_profile(folder.read_record(), Measurements(folder.read_journal()))
    saved = document.load_profile(run)
    if run.parent.name != "v1":
        assert document.to_json(derived) == document.to_json(saved)
    # That release had other statistics, which give the same rules with slightly other figures.
    assert derived.env == saved.env
    assert [r.without_evidence() for r in derived.rules] == [
        r.without_evidence() for r in saved.rules
    ]
    for new, old in zip(derived.rules, saved.rules, strict=True):
        assert not old.gain or old.gain.low <= new.gain.speedup <= old.gain.high


@pytest.mark.parametrize("run", WHOLE_RUNS, ids=lambda run: f"{run.parent.name}-{run.name}")
@pytest.mark.parametrize("command", ["show", "report", "diagnose", "export --format landscape"])
def test_commands_open_it(run, command, tmp_path):
    result = invoke(*command.split(), shutil.copytree(run, tmp_path / "run"))
    assert result.returncode == 0 and result.stdout, result.stderr


@pytest.mark.parametrize(("name", "command"), [("run.json", "report"), ("profile.json", "show")])
def test_a_newer_format_asks_for_an_upgrade(tmp_path, name, command):
    copy = shutil.copytree(SAMPLES / "v1" / "tuned", tmp_path / "run")
    (copy / name).write_text(json.dumps({**json.loads((copy / name).read_text()), "format": 99}))
    assert_refused(invoke(command, copy), "Upgrade")


@pytest.mark.parametrize("command", ["diff", "report", "diagnose"])
def test_an_unknown_label_in_a_record_is_named(tmp_path, command):
    run = RunFolder(shutil.copytree(SAMPLES / "v1/tuned", tmp_path / "run"))
    stored = json.loads(run.record_path.read_text())
    stored["system"]["labels"] = ["lookback"]
    run.record_path.write_text(json.dumps(stored))

    paths = [run.path] * (2 if command == "diff" else 1)
    assert_refused(invoke(command, *paths), "run.json", 'Did you mean "loopback"')
