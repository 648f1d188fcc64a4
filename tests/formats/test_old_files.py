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
from autotune.profile import document
from autotune.runs import folder as run_folder
from autotune.runs import journal
from autotune.runs.folder import RunFolder
from tests.support.cli import assert_refused, invoke

SAMPLES = Path(__file__).parent
RUNS = sorted(path.parent for path in SAMPLES.glob("v*/*/run.json"))
NOT_COPIED = ("started-by.json", "verification.json")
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
    newest = max(document.FORMAT, run_folder.FORMAT)
    assert {run.parent.name for run in RUNS} == {f"v{n}" for n in range(1, newest + 1)}


@pytest.mark.parametrize("run", RUNS, ids=lambda run: f"{run.parent.name}-{run.name}")
def test_nothing_is_lost_in_reading(run, tmp_path):
    old, new = RunFolder(run), RunFolder(tmp_path)
    new.write_record(old.read_record())
    journal.append(new.journal_path, old.read_measurements(with_raw=True))
    if old.profile_path.exists():
        document.save_profile(document.load_profile(run), new.profile_path)
    for attachment in (PHASES, TRAFFIC):
        attachment.add(new, attachment.read(old))

    assert contains(lines(new.journal_path), lines(old.journal_path))
    for path in (path for path in run.glob("*.json") if path.name not in NOT_COPIED):
        assert contains(
            json.loads((tmp_path / path.name).read_text()), json.loads(path.read_text())
        )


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
    record = json.loads(run.record_path.read_text())
    record["system"]["labels"] = ["lookback"]
    run.record_path.write_text(json.dumps(record))

    paths = [run.path] * (2 if command == "diff" else 1)
    assert_refused(invoke(command, *paths), "run.json", 'Did you mean "loopback"')
