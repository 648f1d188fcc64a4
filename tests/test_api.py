import subprocess
import sys
from pathlib import Path

import pytest

import autotune
from tests.support.cli import ROOT
from tests.support.landscapes import write_landscape


def test_tune_load_look_up_apply(tmp_path):
    landscape = write_landscape(tmp_path / "l.csv", {"rabenseifner": 0.5})
    tuned = autotune.tune(tmp_path / "run", replay=landscape, budget="1m")
    profile = autotune.load_profile(tmp_path / "run")
    environ = {}
    with pytest.warns(UserWarning, match="not tuned on a real system"):
        changed = autotune.apply(profile, environ=environ)

    assert profile == tuned
    assert (tmp_path / "run" / "report.html").exists()
    assert profile.lookup("allreduce", "64KiB", ranks=4).config == {"algorithm": "rabenseifner"}
    assert changed == environ
    assert Path(environ["OMPI_MCA_coll_tuned_dynamic_rules_filename"]).is_file()
    assert autotune.apply(profile, environ={"AUTOTUNE_DISABLE": "1"}) == {}


def test_a_misspelt_setting_is_named(tmp_path):
    with pytest.raises(autotune.InputError, match='Did you mean "budget"'):
        autotune.tune(tmp_path / "run", buget="1m")


def test_importing_the_package_needs_only_the_standard_library():
    root = Path(autotune.__file__).parents[1]
    subprocess.run([sys.executable, "-S", "-c", "import autotune.cli.run"], cwd=root, check=True)


def test_a_run_that_measures_nothing_fails_as_the_command_does(tmp_path):
    landscape = write_landscape(tmp_path / "l.csv", {"rabenseifner": 0.5})
    with pytest.raises(autotune.AutotuneError, match="nothing could be measured"):
        autotune.tune(tmp_path / "run", replay=landscape, budget="1ms", report=False)


@pytest.mark.parametrize("name", ["out", "spec", "cluster"])
def test_an_argument_that_is_no_path_is_named(tmp_path, name):
    with pytest.raises(autotune.InputError, match=f"{name}= takes a path, not a dict"):
        autotune.tune(**{"out": tmp_path, name: {"launcher": "local"}})


def test_a_run_of_another_library_is_no_starting_point(tmp_path):
    autotune.tune(
        tmp_path / "mpi", replay=write_landscape(tmp_path / "l.csv", {"a": 2}), report=False
    )
    nccl = ROOT / "examples/h100-loopback-nccl.csv"
    with pytest.raises(autotune.InputError, match="measured on openmpi, so it cannot guide"):
        autotune.tune(tmp_path / "nccl", replay=nccl, start_from=tmp_path / "mpi")
    assert not (tmp_path / "nccl").exists()
