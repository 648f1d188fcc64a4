"""Launches side by side under a real Slurm."""

import json
import sys
from pathlib import Path

import pytest

from autotune.profile.document import load_profile
from autotune.runs.folder import RunFolder
from tests.support.mpi import COUNTED_CLOCK, answer, compile_shim, open_mpi

PROGRAM = Path(__file__).with_name("programs") / "side_by_side.py"


@pytest.mark.parametrize("launcher", ["srun", "mpiexec"])
def test_jobs_run_at_once_on_the_nodes_that_they_are_given(slurm, tmp_path, launcher):
    cluster = json.dumps({"launcher": launcher})
    result = slurm(sys.executable, PROGRAM, "openmpi", cluster, tmp_path / "up", nodes=4)
    assert answer(result) == [["n2"], ["n3"], ["n1", "n4"]]


# The tuner is killed once two steps overlap, and then goes on. The job's copy of the rules names
# an algorithm that does not exist, so a call fails exactly where a rule fires.
RANGE_SCRIPT = r"""
out=$1; shift
autotune tune "$@" & tuner=$!
until [ "$(squeue --noheader --steps --format=%N | sort -u | tee "$out/steps" | wc -l)" -ge 2 ]; do
    kill -0 $tuner || exit; sleep 0.1
done
kill -9 $tuner
while [ -n "$(squeue --noheader --steps)" ]; do sleep 0.1; done
autotune tune "$@" >&2 &&
    autotune run "$out/run" -- srun -O -N2 -n10 --mpi=pmix sh "$out/spoil.sh" $PROBE allgather
"""
SPOIL = r"""
name=OMPI_MCA_coll_tuned_dynamic_rules_filename; copy="$0.$SLURM_PROCID"
sed -E "s/^([0-9]+) [1-9] ([0-9]+ [0-9]+)$/\1 99 \2/" "$(printenv $name)" >"$copy"
exec env "$name=$copy" "$@"
"""


@pytest.mark.long
def test_a_range_is_tuned_side_by_side_and_serves_a_count_between(slurm, tmp_path):
    """On emulated nodes MPI_Init hangs now and then, under plain srun too. The tuner retries."""
    (tmp_path / "spoil.sh").write_text(SPOIL)
    site = {"OMPI_MCA_coll": "^han", "OMPI_MCA_mpi_yield_when_idle": "1"}
    slow_default = {"LD_PRELOAD": compile_shim(tmp_path), "SHIM_CHARGE_US": "450", **COUNTED_CLOCK}
    env = {"MPI4PY_LIBMPI": str(open_mpi().libmpi), **slow_default}
    cluster = tmp_path / "cluster.json"
    crowded = {"loopback": True, "launcher_args": ["--overcommit"]}
    cluster.write_text(json.dumps({"launcher": "slurm", "env": env, **crowded}))
    probe = f"PROBE={sys.executable} {PROGRAM.with_name('error_probe.py')}"
    result = slurm(
        *("env", probe, *(f"{name}={value}" for name, value in site.items())),
        *(
            "sh",
            "-c",
            RANGE_SCRIPT,
            "sh",
            tmp_path,
            "--cluster",
            cluster,
            "--out",
            tmp_path / "run",
        ),
        *("--nodes", "2", "--ranks", "8:12", "--collectives", "allgather", "--sizes", "1KiB"),
        *("--knobs", "algorithm", "--sampler", "exhaustive", "--budget", "20m", "--no-report"),
        nodes=4,
    )

    assert answer(result) == [[host, [1024]] for host in ["n1"] * 5 + ["n2"] * 5]
    assert len((tmp_path / "steps").read_text().split()) == 2
    assert {m.cell.ranks for m in RunFolder(tmp_path / "run").read_measurements()} == {8, 12}
    assert load_profile(tmp_path / "run").lookup("allgather", 1024, nodes=2, ranks=10).bridge
