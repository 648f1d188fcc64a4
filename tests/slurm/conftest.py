import os
import subprocess

import pytest

from tests.support.cli import BIN, ROOT
from tests.support.mpi import open_mpi

SCRIPT = ROOT / "examples/slurm/local_cluster.sh"


@pytest.fixture(scope="session")
def slurm():
    """Runs a command under a real Slurm of two nodes, or of as many as `nodes=` says."""
    check = subprocess.run([SCRIPT, "--check"], capture_output=True, text=True)
    if check.returncode:
        pytest.skip(check.stderr.strip().removeprefix("error: "))
    open_mpi()

    def start(*command, nodes=2, **options):
        return subprocess.Popen(
            [SCRIPT, f"--nodes={nodes}", *map(str, command)],
            env={**os.environ, "PATH": f"{BIN}:{os.environ['PATH']}"},
            **{"cwd": ROOT, "stdin": subprocess.DEVNULL, **options},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(*command, **options):
        with start(*command, **options) as process:
            try:
                output = process.communicate(timeout=400)
            finally:
                process.terminate()
        return subprocess.CompletedProcess(command, process.returncode, *output)

    run.start = start
    return run
