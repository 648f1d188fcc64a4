"""Commands on each other's results, and how they look."""

import json
import re

import typer

from autotune.cli.app import app
from tests.support.cli import ROOT, assert_refused, invoke
from tests.support.kineto import blocking_pair

LANDSCAPE = ROOT / "examples" / "h100-loopback-nccl.csv"
PROFILE = ROOT / "profiles" / "h100-loopback-replayed.json"
SMALL = ("--replay", LANDSCAPE, "--collectives", "allreduce", "--ranks", "2", "--no-report")


def test_the_manual_lists_the_commands_as_help_does():
    manual = (ROOT / "docs" / "commands.md").read_text()
    commands = typer.main.get_command(app).commands
    listed = [
        (section.partition("\n")[0], name)
        for section in manual.split("\n## ")
        for name in re.findall(r"(?m)^- \[`autotune (\w+)", section)
    ]
    assert listed == [(command.rich_help_panel, name) for name, command in commands.items()]


def test_help_shows_no_flag_as_taking_a_value():
    for words in (["--help"], ["merge", "--help"]):
        assert "--help" in (said := invoke(*words).stdout) and "<bool>" not in said


def test_table_rows_do_not_end_in_spaces():
    lines = invoke("show", PROFILE).stdout.splitlines()
    assert len(lines) > 10
    assert [line for line in lines if line.endswith(" ")] == []


def test_a_bench_folder_says_why_it_has_no_profile(tmp_path):
    assert invoke("bench", *SMALL, "--out", tmp_path).returncode == 0
    assert_refused(invoke("show", tmp_path), "A bench, verify or phases run has none")


def test_a_lone_profile_has_no_landscape():
    assert_refused(invoke("export", PROFILE, "--format", "landscape"), PROFILE.name, "run folder")


def test_an_import_has_no_budget(tmp_path):
    assert invoke("import", LANDSCAPE, "--no-report", "--out", tmp_path / "run").returncode == 0
    assert json.loads(invoke("status", tmp_path / "run", "--json").stdout)["budget_s"] is None
    assert " of 60 s" not in invoke("status", tmp_path / "run").stdout


def test_a_run_that_kept_no_measurements_projects_with_its_rules(tmp_path):
    run = tmp_path / "run"
    assert invoke("tune", *SMALL, "--keep", "none", "--budget", "5s", "--out", run).returncode == 0
    traces = blocking_pair(tmp_path)
    from_folder = invoke("whatif", *traces, run, "--json")
    assert from_folder.returncode == 0, from_folder.stderr
    assert from_folder.stdout == invoke("whatif", *traces, run / "profile.json", "--json").stdout
    assert " 0 measurements" not in invoke("status", run).stdout


def test_a_usage_error_is_punctuated_once():
    result = invoke("shw")
    assert_refused(result, "shw", "See: autotune --help")
    assert "?." not in result.stderr
