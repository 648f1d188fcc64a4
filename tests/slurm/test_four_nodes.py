"""Launches side by side under a real Slurm."""

import json
import sys
from pathlib import Path

import pytest

from tests.support.mpi import answer

PROGRAM = Path(__file__).with_name("programs") / "side_by_side.py"


@pytest.mark.parametrize("launcher", ["srun", "mpiexec"])
def test_jobs_run_at_once_on_the_nodes_that_they_are_given(slurm, tmp_path, launcher):
    cluster = json.dumps({"launcher": launcher})
    result = slurm(sys.executable, PROGRAM, "openmpi", cluster, tmp_path / "up", nodes=4)
    assert answer(result) == [["n2"], ["n3"], ["n1", "n4"]]
