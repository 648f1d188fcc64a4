import pytest
from hypothesis import given
from hypothesis import strategies as st

import autotune
from autotune.core.errors import InputError
from autotune.launchers import slurm
from autotune.launchers.cluster import Cluster, load_cluster
from tests.support.cli import assert_refused, invoke


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("launcher: slrum", ["line 1", 'Did you mean "slurm"']),
        ("name: x\naccount: a", ["line 2", "launcher: slurm"]),
        ("launcher: slurm\nhosts: a,b", ["line 2", "launcher: mpiexec"]),
        ("launcher: mpiexec\ncontainer: {image: x}", ["line 2", "launcher: slurm"]),
        ("launcher: slurm\ncontainer:\n  runtime: docker\n  image: x", ["line 3", "apptainer"]),
        ("launcher: slurm\ncontainer: {runtime: pyxis}", ['"image" is missing']),
        ("launcher: slurm\ntime_limit: soon", ["line 2", "2:00:00"]),
        ('launcher: slurm\naccount: "a\\nrm x"', ["line 2", "one line"]),
        ("launcher: torchrun\nhosts: [-oOption]", ["line 2", "no host name"]),
    ],
)
def test_a_mistake_is_refused_with_its_line_and_remedy(tmp_path, text, words):
    (tmp_path / "c.yaml").write_text(text)
    with pytest.raises(InputError) as refusal:
        load_cluster(tmp_path / "c.yaml")
    assert all(word in str(refusal.value) for word in words), refusal.value


@pytest.mark.parametrize("text", ["120", "120:00", "2:00:00", "0-2", "0-1:60", "2h", "120 min"])
def test_a_time_limit_reads_as_in_slurm(text):
    assert Cluster(launcher="slurm", time_limit=text).time_limit_s() == 7200


@given(st.integers(0, 10**8))
def test_slurms_times_survive_a_round_trip(seconds):
    assert slurm.parse_time_s(slurm.format_time(seconds)) == seconds


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """Its Slurm has two nodes and refuses every job."""
    refusal = "echo 'sbatch: error: Invalid account' >&2; exit 1"
    for name, body in {"sinfo": "echo n1 n2", "sbatch": refusal}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:/usr/bin:/bin")
    (tmp_path / "c.yaml").write_text("launcher: sbatch\nranks_per_node: 2\n")
    return tmp_path / "c.yaml"


@pytest.mark.parametrize(
    ("options", "word"),
    [("", "--nodes"), ("--nodes 3", "reaches 2"), ("--nodes 2 --sizes 9GiB", "too large")],
)
def test_a_request_is_checked_before_it_is_queued(cluster, tmp_path, options, word):
    arguments = ["--backend", "openmpi", "--out", tmp_path / "run", *options.split()]
    assert_refused(invoke("tune", "--cluster", cluster, *arguments), word)
    assert not (tmp_path / "run").exists()


def test_slurms_refusal_is_passed_on(cluster, tmp_path):
    result = invoke("tune", "--cluster", cluster, "--nodes", 2, "--out", tmp_path / "run")
    assert_refused(result, "Invalid account", "job.sbatch")


def test_the_python_api_does_not_submit(cluster, tmp_path):
    with pytest.raises(InputError, match="inside salloc"):
        autotune.tune(tmp_path / "run", cluster=cluster, backend="openmpi", nodes=[2])
    assert not (tmp_path / "run").exists()
