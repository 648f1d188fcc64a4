import subprocess
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import pytest

import autotune
from autotune.core.config import Config
from tests.release.test_interface import write_profile, write_traces
from tests.support.cli import ROOT, invoke, strict_json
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


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    """A run's folder, its landscape, and what `tune --json` said."""
    folder = tmp_path_factory.mktemp("tuned")
    landscape = write_landscape(folder / "l.csv", {"ring": 0.5}, sizes=(1024, 4096))
    said = invoke("tune", "--replay", landscape, "--no-report", "--out", folder / "run", "--json")
    return folder / "run", landscape, strict_json(said)


def test_a_run_is_flat_records_and_a_picture(tuned):
    folder, _, said = tuned
    run = autotune.load_run(str(folder))

    assert run.cells == said["cells"] and run.profile == autotune.load_profile(folder)
    assert len(run.measurements) == said["cost"]["measurements"]
    for records in (run.cells, run.measurements):
        assert len({tuple(record) for record in records}) == 1
        kinds = {type(value) for record in records for value in record.values()}
        assert kinds <= {str, int, float, bool, type(None)}
    words = " ".join(ElementTree.fromstring(run._repr_svg_()).itertext())
    assert f"{1 / run.cells[0]['speedup']:.2f}" in words and "Replayed" in words
    assert said["headline"] in repr(run)


def test_verify_gives_what_the_command_prints_and_prunes_what_loses(tuned, tmp_path):
    folder, landscape, _ = tuned
    said = strict_json(invoke("verify", folder, "--replay", landscape, "--json"))
    assert autotune.verify(folder, replay=landscape) == said and said["passed"]

    slower = write_landscape(tmp_path / "l.csv", {"ring": 2}, sizes=(1024, 4096))
    found = autotune.verify(
        autotune.load_profile(folder), replay=slower, prune=tmp_path / "p.json"
    )
    assert not found["passed"] and not autotune.load_profile(tmp_path / "p.json").rules


def test_verify_refuses_what_the_command_refuses(tuned, tmp_path):
    folder, landscape, _ = tuned
    with pytest.raises(autotune.InputError, match='ranks=: option "ranks" is not known'):
        autotune.verify(folder, ranks=2)
    with pytest.raises(autotune.InputError, match="never overwritten"):
        autotune.verify(folder, prune=landscape)
    elsewhere = write_landscape(tmp_path / "l.csv", {"ring": 0.5}, ranks=[8])
    with pytest.raises(autotune.AutotuneError, match=r"nothing could be checked: \w"):
        autotune.verify(folder, replay=elsewhere, prune=tmp_path / "p.json")
    assert not (tmp_path / "p.json").exists()


def test_a_workload_is_what_the_command_prints(tmp_path):
    traces = write_traces(tmp_path)
    said = strict_json(invoke("workload", *traces, "--json"))
    assert autotune.load_workload(traces) == autotune.load_workload(str(tmp_path)) == said


def test_lookup_finds_the_nodes_as_explain_does():
    path = ROOT / "profiles/h100-loopback-replayed.json"
    profile = autotune.load_profile(path)
    said = strict_json(invoke("explain", path, "allreduce", "64KiB", "--ranks", 8, "--json"))
    rule = profile.lookup("allreduce", "64KiB", ranks=8)
    assert rule.nodes == 8 and rule.document().items() <= said["rule"].items()
    assert profile.lookup("allreduce", "64KiB", ranks=8, nodes=1) is None

    def with_twin(nodes):
        twin = replace(rule, nodes=nodes, config=Config({"algorithm": "ring"}))
        return replace(profile, rules=(rule, twin)).lookup("allreduce", "64KiB", ranks=8)

    assert with_twin(1).nodes == 1
    with pytest.raises(autotune.InputError, match="Choose with nodes="):
        with_twin(2)


@pytest.mark.parametrize("count", [-1, 2.5, "4"])
def test_an_argument_that_is_no_count_is_named(tmp_path, count):
    profile = write_profile(tmp_path, "nccl", rules=[], env={"NCCL_NTHREADS": "128"})
    calls = {
        partial(autotune.apply, profile, environ={}): ["nodes"],
        partial(autotune.load_workload, tmp_path): ["ranks", "nodes", "ranks_per_node"],
        partial(autotune.compare, profile, ["true"]): ["pairs", "warmup", "nodes"],
    }
    for call, names in calls.items():
        for name in names:
            with pytest.raises(autotune.InputError, match=f"^{name}= takes a whole number"):
                call(**{name: count})


def test_apply_takes_a_path_as_verify_and_compare_do(tmp_path):
    profile = write_profile(tmp_path, "nccl", rules=[], env={"NCCL_NTHREADS": "128"})
    assert autotune.apply(profile, environ={})["NCCL_NTHREADS"] == "128"


def test_compare_gives_what_the_command_prints(tmp_path):
    profile = write_profile(tmp_path, "nccl", rules=[], env={"NCCL_NTHREADS": "128"})
    job, metric = ["sh", "-c", 'echo "took ${NCCL_NTHREADS:-256}.00"'], r"took (\S+)"
    said = invoke("compare", profile, "--pairs", 2, "--metric", metric, "--json", "--", *job)
    found = autotune.compare(profile, job, pairs=2, metric=metric)

    assert found == strict_json(said) and found["results"][0]["speedup"] == pytest.approx(2)
    with pytest.raises(autotune.InputError, match="a list of words"):
        autotune.compare(profile, "sh job.sh")
