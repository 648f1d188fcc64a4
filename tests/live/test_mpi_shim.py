"""`autotune trace` in front of compiled MPI programs, whose calls are known by construction."""

import json
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from functools import cache
from pathlib import Path

import pytest

from autotune.workloads.tracing import mpi_shim
from autotune.workloads.tracing.mpi_records import MOST_MPI_CALLS
from tests.support import other_mpis
from tests.support.cli import ROOT, autotune, invoke
from tests.support.mpi import CROWDED, Installation, open_mpi, write_profile
from tests.support.mpich import installed_mpich

PROGRAMS = Path(__file__).with_name("programs")
MPIS = {
    "openmpi-5": lambda: open_mpi("5.0"),
    "openmpi-4": lambda: open_mpi("4.1"),
    "mpich-5": installed_mpich,
    "mpich-4": other_mpis.mpich_4_1,
    "mvapich": other_mpis.mvapich,
    "ucc": other_mpis.open_mpi_with_ucc,
}
BYTES = {"Byte": 1, "Short": 2, "Int": 4, "Float": 4, "Long": 8, "Double": 8}
# Rank 0's calls in a step of traced_calls.c: collective, ranks, bytes of the whole buffer, type.
STEP = [
    ("allreduce", 3, 4, "Int"),
    ("allreduce", 2, 800, "Double"),
    ("broadcast", 3, 28, "Float"),
    ("reduce", 3, 24, "Byte"),
    ("allgather", 3, 96, "Double"),
    ("alltoall", 3, 30, "Short"),
    ("gather", 3, 72, "Int"),
    ("scatter", 3, 84, "Int"),
    ("reduce_scatter_block", 3, 192, "Double"),
    ("reduce_scatter", 3, 48, "Double"),
    ("allgatherv", 3, 24, "Int"),
    ("alltoallv", 3, 48, "Long"),
    ("gatherv", 3, 24, "Int"),
    ("scatterv", 3, 24, "Int"),
    ("scan", 3, 24, "Double"),
    ("iallreduce", 3, 72, "Double"),
    ("barrier", 3, 0, "Byte"),
]

LATE_INIT = """
import mpi4py
mpi4py.rc.initialize = False
from mpi4py import MPI
session, received = MPI.Session.Init(), bytearray(2)
comm = MPI.Intracomm.Create_from_group(session.Create_group("mpi://WORLD"))
comm.Allgatherv(b"ok", [received, [2]])
MPI.Init()
MPI.COMM_WORLD.Bcast(bytearray(3))
print(received.decode())
comm.Free()
MPI.Finalize()
session.Finalize()
"""


def on(*quick, longer=()):
    rest = (pytest.param(name, marks=pytest.mark.other_mpis) for name in longer)
    return pytest.mark.parametrize("name", [*quick, *rest])


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    @cache
    def built(name, source, compiler="mpicc", *flags):
        wrapper, out = MPIS[name]().mpiexec.with_name(compiler), tmp_path_factory.mktemp("built")
        if compiler == "mpif90" and not shutil.which("gfortran"):
            pytest.skip("no gfortran")
        # conda's wrappers name compilers of their own.
        own = {"CC": "cc", "CXX": "c++", "FC": "gfortran"}
        env = {f"{mpi}_{key}": value for mpi in ("OMPI", "MPICH") for key, value in own.items()}
        command = [wrapper, *flags, PROGRAMS / source, "-o", out / "program"]
        subprocess.run(command, env=os.environ | env, cwd=out, check=True)
        return out / "program"

    return built


def launch(mpi, ranks, *program):
    return [
        mpi.mpiexec,
        "-n",
        ranks,
        *(CROWDED if isinstance(mpi, Installation) else ()),
        *program,
    ]


def trace(name, ranks, folder, *program, options=("--skip=0",), env=None):
    mpi = MPIS[name]()
    command = launch(mpi, ranks, *program)
    return autotune("trace", *options, "--", *command, env=mpi.env | (env or {}), cwd=folder)


def calls_of(folder, rank=0):
    events = json.loads((folder / "trace" / f"rank{rank}.json").read_text())["traceEvents"]
    return [
        (
            call["Collective name"],
            call["Group size"],
            max(call["In msg nelems"], call["Out msg nelems"]) * BYTES[call["dtype"]],
            call["dtype"],
        )
        for event in events
        if (call := event["args"])
    ]


def explained(folder):
    return json.loads(invoke("workload", folder / "trace", "--json").stdout)


def met(job):
    return {key.removeprefix("assume_"): each["met"] for key, each in job["assumptions"].items()}


def c_program(build, name):
    """MPICH's is compiled as C++."""
    return build(name, "traced_calls.c", "mpicxx" if name == "mpich-5" else "mpicc")


@on("openmpi-5", "mpich-5", longer=("openmpi-4", "mpich-4", "mvapich"))
def test_every_collective_has_its_size_type_and_group(name, build, tmp_path):
    done = trace(name, 3, tmp_path, c_program(build, name), "usual")
    assert (done.returncode, done.stdout) == (0, "finished\n"), done.stderr
    assert "Traced 6 steps of 3 ranks (mpi)" in done.stderr and "warning" not in done.stderr
    assert calls_of(tmp_path) == STEP * 6
    # Rank 2 is alone in its half, and is the root of the scatter in place.
    assert calls_of(tmp_path, 2)[:11] == [STEP[0], ("allreduce", 1, 800, "Double"), *STEP[2:11]]
    job = explained(tmp_path)
    assert list(met(job).values()) == [True] * 4 and job["waiting"]
    assert {each["name"]: each["count"] for each in job["other_calls"]} == dict.fromkeys(
        ("scan", "iallreduce", "barrier"), 6
    )


@on("openmpi-5", "mpich-5", longer=("openmpi-4", "mpich-4", "mvapich"))
def test_threads_reused_handles_and_calls_that_break_each_condition(name, build, tmp_path):
    done = trace(name, 3, tmp_path, c_program(build, name), "unusual")
    assert (done.returncode, done.stdout) == (0, "finished\n"), done.stderr
    assert calls_of(tmp_path, 1) == [
        ("allreduce", 3, 8, "Double"),
        ("broadcast", 3, 80, "Byte"),
        ("broadcast", 3, 160, "Byte"),
        ("scatter", 3, 24, "Int"),
        ("alltoallv", 3, 14, "Byte"),
        ("intercomm_gatherv", 2, 0, "Byte"),
        ("intercomm_allreduce", 2, 0, "Byte"),
        *[("allreduce", 3, 2, "Short")] * 40,
        *(("reduce", 3, size, "Byte") for size in range(1, 31)),
    ]
    job = explained(tmp_path)
    assert [call["count"] for call in job["calls"] if call["collective"] == "broadcast"] == [1, 1]
    assert list(met(job).values()) == [False] * 4
    shown = invoke("workload", tmp_path / "trace").stdout
    assert re.search(r"--assume-matching-types +not met .* MPI_Bcast\n", shown)
    assert re.search(r"--assume-matching-counts +not met .* MPI_Scatter\n", shown)


@on("openmpi-4", "mpich-4", longer=("ucc", "mvapich"))
def test_each_fortran_interface_counts_once(name, build, tmp_path):
    done = trace(name, 2, tmp_path, build(name, "traced_calls.f90", "mpif90"))
    assert done.returncode == 0, done.stderr
    step = [("allreduce", 2, 40, "Int"), ("allgather", 2, 320, "Double")]
    step += [("broadcast", 2, 120, "Float"), ("barrier", 2, 0, "Byte")]
    assert calls_of(tmp_path, 0) == calls_of(tmp_path, 1) == step * 5
    assert [key for key, is_met in met(explained(tmp_path)).items() if not is_met] == [
        "matching_counts"
    ]


def test_hpcc_has_the_counts_of_the_users_own_profiler(build, tmp_path):
    if not shutil.which("hpcc"):
        pytest.skip("no hpcc")
    source = ROOT / "tests/support/counting_profiler.c"
    profiler = build("openmpi-4", source, "mpicc", "-shared", "-fPIC")
    # Two lines of titles, the output's name and device, then one problem of 100 on a 1 by 2 grid.
    values = "- - out 8 1 100 1 20 0 1 1 2 16.0 1 2 1 4 1 2 1 1 1 1 1 1 2 64 0 0 1 8 - 0 0 0 0"
    (tmp_path / "hpccinf.txt").write_text(values.replace(" ", "\n") + "\n")
    done = trace("openmpi-4", 2, tmp_path, "-x", f"LD_PRELOAD={profiler}", "hpcc")
    assert done.returncode == 0 and "Success=1" in (tmp_path / "hpccoutf.txt").read_text()
    first, second = map(json.loads, done.stdout.splitlines())
    for counted in (first, second):
        traced = Counter(call[0] for call in calls_of(tmp_path, counted.pop("rank")))
        assert traced.pop("barrier") and traced == counted and counted["allreduce"] > 100


def test_a_killed_job_leaves_its_steps_and_proves_no_condition(build, tmp_path):
    done = trace("openmpi-5", 3, tmp_path, c_program(build, "openmpi-5"), "killed")
    assert done.returncode == 137 and "Traced 6 steps of 3 ranks" in done.stderr
    assert calls_of(tmp_path) == STEP * 6
    assert list(met(explained(tmp_path)).values()) == [None] * 4


def test_one_rank_of_a_long_job_is_cut_short_but_watched_to_its_end(build, tmp_path):
    options = "--only-ranks=1", f"--skip={MOST_MPI_CALLS - 2}"
    done = trace("mpich-5", 3, tmp_path, c_program(build, "mpich-5"), "long", options=options)
    assert done.returncode == 0 and os.listdir(tmp_path / "trace") == ["rank1.json"], done.stderr
    assert calls_of(tmp_path, 1) == [("broadcast", 1, 4, "Int")] * 2
    assert list(met(explained(tmp_path)).values()) == [False, None, None, False]


def test_an_endless_job_is_stopped_after_its_steps(build, tmp_path):
    program, options = c_program(build, "mpich-5"), ("--stop", "--steps=3")
    done = trace("mpich-5", 3, tmp_path, program, "endless", options=options)
    assert done.returncode == 0 and calls_of(tmp_path) == STEP * 3, done.stderr


@on("openmpi-5", "mpich-5")
def test_large_counts_work_whether_or_not_the_library_has_them(name, build, tmp_path):
    done = trace(name, 2, tmp_path, build(name, "large_counts.c"))
    assert done.returncode == 0, done.stderr
    assert calls_of(tmp_path) == [("allgatherv", 2, 12, "Int"), ("broadcast", 2, 8, "Int")]


def test_an_unknown_abi_is_named_once_and_runs_untraced(build, tmp_path):
    done = trace("mpich-5", 3, tmp_path, build("mpich-5", "traced_calls.c", "mpicc_abi"), "usual")
    assert (done.returncode, done.stdout) == (1, "finished\n")
    assert len(re.findall(r"traces nothing.* ABI .*libmpi_abi", done.stderr)) == 1
    assert "left no trace" in done.stderr


def test_without_the_shim_mpi4py_is_still_traced(tmp_path):
    mpi = open_mpi()
    program = "env", "-u", "LD_PRELOAD", sys.executable, PROGRAMS / "traced_collectives.py"
    done = autotune("trace", "--", *launch(mpi, 2, *program), env=mpi.env, cwd=tmp_path)
    assert done.returncode == 0 and "Traced 6 steps of 2 ranks" in done.stderr
    assert calls_of(tmp_path)[0] == ("allreduce", 2, 4000, "Float")
    assert list(met(explained(tmp_path)).values()) == [None] * 4


@pytest.mark.parametrize("prefix", [(), ("env", "-u", "LD_PRELOAD")])
def test_a_late_init_of_mpi4py_counts_once_and_a_session_runs_untraced(tmp_path, prefix):
    mpi = open_mpi("5.0")
    program = *prefix, sys.executable, "-c", LATE_INIT
    done = autotune("trace", "--", *launch(mpi, 1, *program), env=mpi.env, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (0, "ok\n"), done.stderr
    assert calls_of(tmp_path) == [("broadcast", 1, 3, "Byte")]


def test_compare_does_not_credit_rules_that_a_script_turns_off(build, tmp_path):
    mpi = open_mpi("5.0")
    profile = write_profile(tmp_path / "p.json", [("allreduce", 2, 0, 8000, "ring")])
    # Only the traced run needs ranks.
    script = '[ -z "$LD_PRELOAD" ] || OMPI_MCA_coll_tuned_use_dynamic_rules=0 exec "$@"'
    job = "sh", "-c", script, "sh", *launch(mpi, 2, build("openmpi-5", "large_counts.c"))
    done = autotune("compare", profile, "--pairs=2", "--", *job, env=mpi.env)
    assert "Rules fired: not known; 2 ranks did not have the profile's OMPI_MCA_" in done.stdout


def test_the_shim_loads_on_old_systems_and_defines_only_mpi_functions():
    shim = ROOT / "autotune/workloads" / mpi_shim.SHIM
    symbols = subprocess.check_output(["nm", "--dynamic", shim], text=True)
    assert max(map(int, re.findall(r"GLIBC_2\.(\d+)", symbols))) <= 17
    assert {name.partition("_")[0] for name in re.findall(r" [TDBR] (\w+)", symbols)} == {
        "MPI",
        "PMPI",
    }
    assert "MPI" not in "".join(re.findall(r" U (\w+)", symbols))
