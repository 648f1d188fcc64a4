"""A plugin that was built for another kind of node, which NCCL would ignore in silence."""

import os
import platform
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from autotune.backends.registry import backend_for
from autotune.core.errors import InputError
from autotune.core.spec import Spec
from autotune.launchers.cluster import Cluster
from autotune.libraries.nccl import rules
from autotune.profile.architecture import built_for
from autotune.profile.document import load_profile, save_profile
from autotune.profile.launch.wrapping import wrap
from autotune.profile.model import Profile
from hatch_build import compile_plugin
from tests.support.cli import ROOT, invoke
from tests.support.deploying import after, needs
from tests.support.nccl import rule

HERE = platform.machine()
OTHER, ELF_MACHINE, LABEL = ("x86_64", 62, "amd64")
if HERE == OTHER:
    OTHER, ELF_MACHINE, LABEL = ("aarch64", 183, "arm64")
OWN_PLUGIN = rules.plugin_path
WORDS = f"is {HERE}, but the plugin was built for {OTHER}. Use an autotune that was installed on"


@pytest.fixture
def foreign(tmp_path, monkeypatch):
    content = bytearray(rules.plugin_path().read_bytes())
    content[18:20] = ELF_MACHINE.to_bytes(2, "little")
    (tmp_path / "foreign.so").write_bytes(content)
    monkeypatch.setattr(rules, "plugin_path", lambda: tmp_path / "foreign.so")


@pytest.fixture
def profile(tmp_path):
    return save_profile(Profile(backend="nccl", rules=(rule(),)), tmp_path / "profile.json")


def start_rank(profile, nodes):
    """Run what srun would run on a node."""
    command = wrap(profile, ["srun", f"-N{nodes}", "echo", "started"], os.environ).command
    return subprocess.run(command[2:], capture_output=True, text=True)


def test_only_a_compiled_file_has_an_architecture():
    assert built_for([b"rules", rules.plugin_path().read_bytes()]) == HERE
    assert built_for([]) is built_for([b">" * 19 + b"\0"]) is None


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_rank_of_the_right_kind_starts(profile, nodes):
    assert start_rank(profile, nodes).stdout == "started\n"


@pytest.mark.parametrize("nodes", [1, 2])
def test_a_rank_of_another_kind_does_not(profile, foreign, nodes):
    rank = start_rank(profile, nodes)
    assert (rank.returncode, rank.stdout) == (1, "") and WORDS in rank.stderr


def test_run_warns_of_this_node_only_if_the_job_runs_on_it(profile, foreign):
    def warnings(*command):
        return " ".join(wrap(profile, command, os.environ).warnings)

    assert f"this node {WORDS}" in warnings("torchrun", "train.py")
    assert "built for" not in warnings("srun", "-N2", "true")


def test_a_bundle_fails(profile, foreign, tmp_path):
    invoke("export", profile.path, "--format", "bundle", "--out", tmp_path / "bundle")
    script = ". ./env.sh && echo started"
    job = subprocess.run(["sh", "-c", script], cwd=tmp_path / "bundle", capture_output=True)
    assert job.stdout == b"" and f"built for {OTHER}. To add one" in job.stderr.decode()


def export_bundle(profile):
    result = invoke("export", profile.path, "--format", "bundle")
    assert result.returncode == 0, result.stderr
    return profile.path.with_name("bundle"), result.stderr


def sourced_on(machine, bundle):
    return after(f'uname() {{ echo {machine}; }}; . "$1/env.sh"', bundle)[0]


@pytest.fixture
def two_kinds(profile, foreign, monkeypatch):
    """A bundle that was exported on a node of another kind, and then on this one."""
    export_bundle(profile)
    monkeypatch.setattr(rules, "plugin_path", OWN_PLUGIN)
    bundle, said = export_bundle(profile)
    assert "serves aarch64 and x86_64 nodes" in said
    return bundle


def test_each_node_picks_its_own_plugin_and_the_same_rules(profile, two_kinds):
    before = {path: path.read_bytes() for path in two_kinds.rglob("*") if path.is_file()}
    export_bundle(profile)
    assert before == {path: path.read_bytes() for path in two_kinds.rglob("*") if path.is_file()}
    envs = {machine: sourced_on(machine, two_kinds) for machine in (HERE, OTHER)}
    for machine, env in envs.items():
        assert built_for([Path(env[rules.TUNER_VARIABLE]).read_bytes()]) == machine
        assert Path(env[rules.RULES_VARIABLE]).read_text() == rules.rules_file(profile.rules)
        assert env[rules.HASH_VARIABLE] == rules.rules_hash(profile.rules)
    run = f'"{sys.executable}" "$1/autotune.pyz" run -- printenv {rules.TUNER_VARIABLE} >&2'
    assert after(run, two_kinds)[1].endswith(f"{envs[HERE][rules.TUNER_VARIABLE]}\n")


@pytest.mark.parametrize("nodes", [1, 2])
@pytest.mark.parametrize("machine", [HERE, OTHER, "ppc64le"])
def test_each_rank_behind_srun_picks_its_own_plugin(two_kinds, tmp_path, machine, nodes):
    (tmp_path / "uname").write_text(f"#!/bin/sh\necho {machine}\n")
    (tmp_path / "uname").chmod(0o755)
    job = ["srun", f"-N{nodes}", needs("printenv"), rules.TUNER_VARIABLE]
    wrapped = wrap(load_profile(two_kinds), job, os.environ)
    env = wrapped.env | {"PATH": str(tmp_path)}
    rank = subprocess.run(wrapped.command[2:], env=env, capture_output=True, text=True)
    if machine == "ppc64le":
        assert (rank.returncode, rank.stdout) == (1, "") and "is ppc64le" in rank.stderr
    else:
        assert built_for([Path(rank.stdout.strip()).read_bytes()]) == machine


def test_a_container_behind_srun_is_held_to_one_kind(two_kinds):
    job = ["srun", "-N2", "/usr/bin/apptainer", "exec", "--cleanenv", "image.sif", "app"]
    line = " ".join(wrap(load_profile(two_kinds), job, os.environ).command)
    assert f"built for {HERE}" in line and f"= {OTHER}; then" not in line


def test_new_rules_reach_both_kinds(profile, two_kinds):
    changed = save_profile(replace(profile, rules=(rule(max_bytes=77),)), profile.path)
    export_bundle(changed)
    texts = [path.read_text() for path in two_kinds.rglob(rules.RULES_FILE)]
    assert texts == [rules.rules_file(changed.rules)] * 2


def test_a_plugin_of_another_release_goes(profile, two_kinds, monkeypatch):
    monkeypatch.setattr("autotune.profile.exporters.runtime._sources", lambda: {"new.py": b""})
    assert f"Repeat this export on {OTHER}" in export_bundle(profile)[1]
    assert [built_for([path.read_bytes()]) for path in two_kinds.rglob("*.so")] == [HERE]


@pytest.mark.heavy
def test_a_plugin_from_a_bundle_decides_on_an_emulated_node(profile, tmp_path, monkeypatch):
    compiler, emulator = needs(f"{OTHER}-linux-gnu-gcc"), needs(f"qemu-{OTHER}")
    save_profile(replace(profile, rules=(rule(algorithm="tree", channels=5),)), profile.path)
    export_bundle(profile)
    monkeypatch.setenv("CC", compiler)
    compile_plugin(tmp_path / "cross.so")
    monkeypatch.setattr(rules, "plugin_path", lambda: tmp_path / "cross.so")
    env = sourced_on(OTHER, export_bundle(profile)[0])
    source, host = Path(__file__).with_name("one_call.c"), tmp_path / "one_call"
    headers = ROOT / "autotune/libraries/nccl/plugin"
    subprocess.run([compiler, source, f"-I{headers}", "-o", host], check=True)
    said = subprocess.check_output([emulator, "-L", f"/usr/{OTHER}-linux-gnu", host], env=env)
    assert said.split() == [b"5", b"0"]


def test_a_module_warns(profile, foreign):
    module = invoke("export", profile.path, "--format", "modulefile").stdout
    loader = "proc module-whatis args {}; proc setenv args {}; proc module-info args {return load}"
    script = f"{loader}\n{module}"
    loaded = subprocess.run([needs("tclsh")], input=script, capture_output=True, text=True)
    assert f"this node is {HERE}, but the plugin was built for {OTHER}" in loaded.stderr


def test_a_pod_is_held_to_nodes_of_the_plugins_kind(profile, foreign):
    _, patch = yaml.safe_load_all(invoke("export", profile.path, "--format", "kubernetes").stdout)
    assert patch["spec"]["template"]["spec"]["nodeSelector"] == {"kubernetes.io/arch": LABEL}


@pytest.mark.live
def test_tuning_stops_at_its_first_launch(foreign, tmp_path):
    pytest.importorskip("torch")
    spec = Spec(backend="nccl", device="cpu", ranks=2)
    with pytest.raises(InputError, match=WORDS), backend_for(spec, Cluster(), tmp_path).start():
        pass
