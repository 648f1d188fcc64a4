"""Open MPI 5 on two nodes of two ranks, where han takes collectives away from `tuned`."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.cli import BIN, ROOT
from tests.support.mpi import answer, compile_shim, open_mpi

HANS = {"allreduce", "allgather", "broadcast", "reduce", "gather", "scatter"}


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    mpi, network = open_mpi("5.0"), ROOT / "examples" / "four_rails" / "network.sh"
    if subprocess.run(["sh", "-c", "unshare --net true"], capture_output=True).returncode:
        pytest.skip("network namespaces need root")
    program = Path(__file__).with_name("programs") / "han_batches.py"
    work = tmp_path_factory.mktemp("work")
    result = subprocess.run(
        [network, sys.executable, program, work, compile_shim(work, "costly_sends")],
        env={
            **os.environ,
            "PATH": f"{BIN}:{os.environ['PATH']}",
            "PYTHONPATH": str(ROOT),
            "MPI4PY_LIBMPI": str(mpi.libmpi),
        },
        capture_output=True,
        text=True,
    )
    if "needs root" in result.stderr or "iproute2" in result.stderr:
        pytest.skip(result.stderr.strip())
    return answer(result)


def slowdown(measurements):
    """How many times more messages the candidate sent between the nodes than the default."""
    (*_, default_us), (*_, candidate_us) = measurements[-2:]
    return candidate_us / default_us


def test_with_han_the_default_is_measured_and_its_collectives_have_no_candidates(found):
    for collective, is_candidate, status, _ in found["on"]:
        assert status == ("unavailable" if is_candidate and collective in HANS else "ok")
    assert {c for c, is_candidate, *_ in found["on"] if is_candidate} > HANS


def test_han_ignores_a_rule_that_runs_once_it_is_off(found):
    assert {status for _, _, status, _ in found["off"]} == {"ok"}
    assert min(slowdown(found["off"]), slowdown(found["off, deployed"])) > 6
    assert slowdown(found["on, deployed"]) == pytest.approx(1, abs=0.01)


def test_turning_han_off_is_searched_and_explained(found):
    assert "OMPI_MCA_coll_han_priority" in found["knobs"]
    [untried], [lost], [won] = found["advice"]
    assert untried.startswith("This run does not show whether to turn han off")
    assert lost.startswith("Keep han on") and won.startswith("Turn han off")
