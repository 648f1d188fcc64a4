"""Run a short-lived program for its output."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple


class Answer(NamedTuple):
    stdout: str = ""
    stderr: str = ""
    failure: str = ""
    """Empty if it exited with status 0. Otherwise what went wrong, in a few words."""
    status: int | None = None
    """None if it could not start or timed out."""

    @property
    def text(self) -> str:
        """What it printed, or else why it printed nothing. Never empty."""
        return self.stdout.strip() or self.stderr.strip() or self.failure or "no output"


def ask(
    command: Sequence[str | Path],
    *,
    limit_s: float,
    env: Mapping[str, str] | None = None,
    stdin: str = "",
) -> Answer:
    """Run a program to its end. One that is absent, fails or hangs raises nothing."""
    import subprocess  # A plain `run` starts sooner without it.

    try:
        done = subprocess.run(
            command, input=stdin, env=env, capture_output=True, errors="replace", timeout=limit_s
        )
    except subprocess.TimeoutExpired:
        return Answer(failure=f"no answer in {limit_s:g} s")
    except OSError as error:
        return Answer(failure=f"cannot run {command[0]}: {error.strerror}")
    failure = f"exit status {done.returncode}" if done.returncode else ""
    return Answer(done.stdout, done.stderr, failure, done.returncode)
