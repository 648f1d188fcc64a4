import json
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autotune.core.spec import build_spec
from autotune.core.units import Sizes
from autotune.launchers.cluster import load_cluster
from autotune.site.starter.draft import Draft
from tests.support.cli import assert_refused, invoke

ODD = 'it\'s "odd": #1 `id` $(id) é'
TEST = {
    "environment": {"name": ODD, "slurm": False, "other_var": {"UCX_IB_SL": 1, "HF_TOKEN": "s3"}},
    "test": {
        "number_of_nodes": 2,
        "output_level": "summary",
        "compress": True,
        "dimensions": {"dtype": "double", "sizes_elements": [128, 1001]},
    },
    "libraries": [
        {"name": "Cray", "lib_type": "Cray-MPICH"},
        {
            "name": "Mine",
            "lib_type": "Open-MPI",
            "tests": {"cpu": [2, 4]},
            "lib_load": {"type": "set_env", "env_var": {"PLACE": f"{ODD}:$PLACE"}},
            "algorithms": {"bcast": [{"name": "bine"}], "barrier": []},
        },
    ],
}
SLURM = {
    "PARTITIONS": {
        "gpu": {"is_gpu": True, "gpus_per_node": 4},
        "cpu": {
            "cpus_per_node": 64,
            "QOS": {
                "default": {"required": False, "nodes_limit": {"min": 1, "max": 1}},
                "wide": {"required": True, "nodes_limit": {"min": 2, "max": 8}},
            },
        },
    }
}


def loaded(folder):
    return build_spec(folder / "spec.yaml", {}, str), load_cluster(folder / "cluster.yaml")


def convert(folder, *descriptors):
    paths = [folder / f"{number}.json" for number in range(len(descriptors))]
    for path, descriptor in zip(paths, descriptors, strict=True):
        path.write_text(json.dumps(descriptor))
    return invoke("init", *paths, "--out", folder / "new")


@pytest.fixture
def programs(tmp_path, monkeypatch):
    """The only programs on the path are those that a test writes."""
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in ("LOADEDMODULES", "SLURM_JOB_PARTITION", "SLURM_JOB_ACCOUNT", "SBATCH_ACCOUNT"):
        monkeypatch.delenv(name, raising=False)

    def write(name, body):
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)

    return write


def test_a_slurm_site_is_detected_without_its_secrets(tmp_path, programs, monkeypatch):
    programs("sinfo", "echo 'cpu*|(null)|90'; echo 'big|gpu:h100:8(S:0,1),shard:64|12'")
    programs("sacctmgr", "echo 0123")
    monkeypatch.setenv("LOADEDMODULES", "gcc/13:my lib;1")
    monkeypatch.setenv("NCCL_AUTH_TOKEN", "hunter2")
    found = SimpleNamespace(usable=lambda: ["nccl", "openmpi"])
    monkeypatch.setattr("autotune.site.starter.detection.examine", lambda cluster: found)

    result = invoke("init", "--out", tmp_path)
    spec, cluster = loaded(tmp_path)

    assert (spec.backend, spec.nodes) == ("nccl", [2])
    assert (cluster.launcher, cluster.partition, cluster.account) == ("slurm", "big", "0123")
    assert cluster.gpus_per_node == 8 and "The others are: cpu" in result.stdout
    assert cluster.modules == ["module load gcc/13", "module load 'my lib;1'"]
    assert not any("hunter2" in path.read_text() for path in tmp_path.glob("*.yaml"))


def test_a_machine_whose_slurm_is_down_runs_locally_and_nothing_is_overwritten(tmp_path, programs):
    programs("sinfo", "exit 1")
    assert "lists no partition" in invoke("init", "--out", tmp_path).stdout
    assert loaded(tmp_path)[1].launcher == "local"

    (tmp_path / "spec.yaml").unlink()
    assert_refused(invoke("init", "--out", tmp_path), "cluster.yaml exists")
    assert not (tmp_path / "spec.yaml").exists()


def test_a_pico_test_is_converted_with_notes_for_the_rest(tmp_path, monkeypatch):
    result = convert(tmp_path, TEST, SLURM)
    spec, cluster = loaded(tmp_path / "new")

    assert (spec.backend, spec.collectives, spec.keep) == ("openmpi", ["broadcast"], "summary")
    assert (spec.nodes, spec.ranks, Sizes(spec.sizes).points) == ([2], [4, 8], [1024, 8008])
    assert (cluster.partition, cluster.qos, cluster.ranks_per_node) == ("cpu", "wide", 4)
    assert (cluster.name, cluster.env) == (ODD, {"UCX_IB_SL": "1"})
    monkeypatch.setenv("PLACE", "before")
    assert cluster.environment()["PLACE"] == f"{ODD}:before"
    for left_out in ("HF_TOKEN", "Cray", "barrier", "bine", "test.compress", "float64"):
        assert left_out in result.stdout


@pytest.mark.parametrize(
    ("descriptors", "words"),
    [
        ([{"format": 1}], "no PICO descriptor"),
        ([TEST, TEST], "both test descriptors"),
        ([{"test": {"number_of_nodes": "many"}}], "test.number_of_nodes"),
        ([{"test": {}, "libraries": ["x"]}], "libraries[0]"),
        ([{"PARTITIONS": {"a\nb": {}}}], "line break"),
    ],
)
def test_a_bad_descriptor_is_refused_and_nothing_is_written(tmp_path, descriptors, words):
    assert_refused(convert(tmp_path, *descriptors), "0.json", words)
    assert not (tmp_path / "new").exists()


def test_picos_own_descriptors_convert(tmp_path, public_data):
    site = sorted((public_data / "pico").glob("env-*.json"))
    invoke("init", *site, "--out", tmp_path / "site")
    invoke(
        "init", public_data / "pico" / "test-current-allreduce.json", "--out", tmp_path / "test"
    )
    (site_spec, cluster), (spec, _) = loaded(tmp_path / "site"), loaded(tmp_path / "test")

    assert (site_spec.backend, cluster.launcher, cluster.name) == ("openmpi", "slurm", "leonardo")
    assert cluster.env == {"UCX_IB_SL": "1"} and "module load openmpi/4.1.6" in cluster.modules[1]
    assert (spec.backend, spec.collectives) == ("mpich", ["allreduce"])
    assert Sizes(spec.sizes).points == [32 * 8**power for power in range(9)]


@given(text=st.text().filter(lambda text: "\0" not in text) | st.sampled_from(["null", "~", "no"]))
def test_any_text_loads_back_as_itself(tmp_path_factory, text):
    folder = tmp_path_factory.mktemp("odd")
    draft = Draft(cluster={"name": text, "env": {"A": text}, "modules": [text]})
    draft.note(f"{text}\nseed: 7")
    for name, content in draft.files("test").items():
        (folder / name).write_text(content)
    spec, cluster = loaded(folder)

    assert (cluster.name, cluster.env, cluster.modules, spec.seed) == (
        text,
        {"A": text},
        [text],
        0,
    )
