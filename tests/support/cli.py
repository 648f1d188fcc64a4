"""Run the command as a user does."""

import contextlib
import io
import json
import os
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from autotune.cli import main

BIN = Path(sys.executable).parent
ROOT = Path(__file__).parents[2]
# `make gpu-check` runs a checkout that need not be installed.
_COMMAND = (
    [BIN / "autotune"] if (BIN / "autotune").exists() else [sys.executable, "-m", "autotune"]
)


def autotune(*arguments, env=None, cwd=None, timeout=200):
    """In a process of its own."""
    return subprocess.run(
        [*_COMMAND, *map(str, arguments)],
        env={**os.environ, **(env or {})},
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=timeout,
    )


def invoke(*arguments):
    """In this process, which is much quicker. Not for `run`, which replaces the process."""
    stdout, stderr = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["autotune", *map(str, arguments)]),
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
    ):
        try:
            main()
        except SystemExit as stopped:
            status = stopped.code
    return subprocess.CompletedProcess(arguments, status, stdout.getvalue(), stderr.getvalue())


def strict_json(result):
    """All of a command's output as one object, which may hold no NaN."""
    assert result.stdout.startswith("{"), result.stderr
    return json.loads(result.stdout, parse_constant=pytest.fail)


def complaints(result):
    """What `run` wrote to stderr, without its line on what the job will get."""
    lines = result.stderr.splitlines(keepends=True)
    return "".join(line for line in lines if not line.startswith("autotune: "))


def assert_refused(result, *words):
    assert result.returncode == 2, result.stderr
    assert "Traceback" not in result.stderr
    assert result.stderr.count("error: ") == 1
    for word in words:
        assert word in result.stderr
