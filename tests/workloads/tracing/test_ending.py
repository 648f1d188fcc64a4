"""A job is ended with all its descendants, and ranks never wait for ever."""

import subprocess
from pathlib import Path

import pytest

from autotune.workloads.tracing import capture, ending


@pytest.mark.parametrize(("trap", "is_killed"), [("", False), ("trap '' TERM;", True)])
def test_a_grandchild_in_a_session_of_its_own_ends_too(monkeypatch, trap, is_killed):
    monkeypatch.setattr(ending, "_KILLED_S", 0.3 if is_killed else 60)
    script = f'setsid sh -c "{trap} echo \\$\\$; exec sleep 100" & wait'
    with subprocess.Popen(["sh", "-c", script], stdout=subprocess.PIPE) as job:
        grandchild = Path("/proc", job.stdout.readline().decode().strip())
        assert (grandchild / "cwd").exists()
        assert ending.end_job(job, lambda: 0) == is_killed
        assert job.stdout.read() == b"", "it would hold the pipe open"


def test_waiting_ranks_are_released_when_all_are_there_or_one_stays_away(tmp_path, monkeypatch):
    with capture.Capture(["true"], {}, tmp_path, only_ranks=[1], stops=True) as job:

        def is_complete_with(name, patience_s):
            monkeypatch.setattr(capture, "_PATIENCE_S", patience_s)
            (tmp_path / ".tracer" / name).touch()
            return job.is_complete()

        assert not is_complete_with("uses-torch", 0)
        assert not is_complete_with("0.3.waiting", 100)
        assert not is_complete_with("1.3.waiting", 100)
        assert is_complete_with("1.3.waiting", 0)
        assert is_complete_with("2.3.waiting", 100)
