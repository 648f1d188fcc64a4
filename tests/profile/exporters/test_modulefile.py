"""Loaded and unloaded by Environment Modules and by Lmod."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

from autotune.libraries.nccl import rules as nccl
from autotune.libraries.openmpi import rules as openmpi
from tests.profile.samples import EVIDENCE, rule
from tests.support.cli import invoke
from tests.support.deploying import (
    AWKWARD,
    after,
    each_rivalry,
    exported,
    installed_nccl,
    installed_open_mpi,
    needs,
    sample,
)

LOAD = 'eval "$("$1" sh load "$2")"'
UNLOAD = 'eval "$("$1" sh unload "$2")"'
IN_A_JOB = {"SLURM_JOB_ID": "1", "SLURM_JOB_NUM_NODES": "1"}


@pytest.fixture(params=["modules", pytest.param("lmod", marks=pytest.mark.lmod)])
def module(request, tmp_path, tmp_path_factory):
    """Run a script, and give the variables that it changed and what was said."""
    if request.param == "modules":
        program = needs("modulecmd")
    else:
        program = os.environ.get("LMOD_CMD") or pytest.skip("no LMOD_CMD: see `make test-lmod`")
    (tmp_path / "modules").mkdir()

    def use(text, site, script=LOAD):
        (tmp_path / "modules" / "autotune").write_text(text)
        site = {"MODULEPATH": str(tmp_path / "modules"), "LC_ALL": "C.UTF-8", **site}
        site["XDG_CACHE_HOME"] = str(tmp_path_factory.getbasetemp() / "module-cache")
        env, said = after(script, program, "autotune", env=site)
        own = ("LOADEDMODULES", "MODULE", "_LMFILES_", "_Module", "__LMOD", "__MODULES", "LMOD_")
        if UNLOAD not in script:
            own += ("AUTOTUNE_MODULE_",)
        return {k: v for k, v in env.items() if not k.startswith(own)}, " ".join(said.split())

    return use


def text_of(folder, backend, **fields):
    return exported(folder, sample(backend, **fields), "modulefile").text()


@pytest.mark.parametrize("version", ["2.27.3", "2.28.9"])
def test_the_users_settings_win_and_return(module, tmp_path, version):
    site = {"NCCL_BUFFSIZE": "1", nccl.TUNER_VARIABLE: "site", **installed_nccl(tmp_path, version)}
    text = text_of(tmp_path, "nccl", env={"NCCL_BUFFSIZE": "8388608", "NCCL_NOTE": AWKWARD})
    env, said = module(text, site)
    assert env[nccl.NEXT_VARIABLE] == "site" and "NCCL_BUFFSIZE" not in env
    assert env[nccl.TUNER_VARIABLE].endswith(nccl.PLUGIN_FILE) and env["NCCL_NOTE"] == AWKWARD
    is_prepended = env.get("LD_LIBRARY_PATH", "").endswith(f":{site['LD_LIBRARY_PATH']}")
    assert is_prepended == ("but nccl-2.27.3 is here" in said) == (version == "2.27.3")
    still_set = "".join(f'\n: "${name}"' for name in site)
    assert module(text, site, f"{LOAD}; {UNLOAD}{still_set}")[0] == {}


@each_rivalry
def test_a_knob_is_not_mixed_with_the_users_own_of_its_family(
    module, tmp_path, name, value, users
):
    text = text_of(tmp_path, "nccl", env={name: value})
    assert module(text, {})[0][name] == value
    assert name not in module(text, users)[0]


def test_a_knob_that_would_corrupt_data_is_left_out(module, tmp_path):
    env, _ = module(text_of(tmp_path, "nccl", env={"NCCL_BUFFSIZE": "1048576"}), {})
    assert nccl.TUNER_VARIABLE in env and "NCCL_BUFFSIZE" not in env


def test_open_mpi(module, tmp_path):
    text = text_of(tmp_path, "openmpi")
    (tmp_path / "profile.json").unlink()
    knobs = {"UCX_RNDV_THRESH": "8192", openmpi.PASSED_ON: "OMPI_*,OPAL_*,UCX_RNDV_THRESH"}
    assert module(text, {})[0][openmpi.USE_RULES] == "1"
    assert module(text, {"OMPI_MCA_coll_tuned_allreduce_algorithm": "4"})[0] == knobs
    assert module(text, {"AUTOTUNE_DISABLE": "1"})[0] == {}


def test_rules_follow_the_node_count_and_the_system_is_checked(module, tmp_path):
    rules = [
        rule(nodes=1, evidence=EVIDENCE),
        rule(nodes=2, config={"algorithm": "ring"}, evidence=EVIDENCE),
    ]
    fingerprint = {"library": "openmpi-5.0.7", "partition": "cpu"}
    text = text_of(tmp_path, "openmpi", rules=rules, env={}, fingerprint=fingerprint)
    stored = set(tmp_path.glob(".autotune/*/*"))
    site = IN_A_JOB | installed_open_mpi(tmp_path, "4.1.6") | {"SLURM_JOB_PARTITION": "big"}
    one, two, three = (module(text, site | {"SLURM_JOB_NUM_NODES": n}) for n in "123")
    files = {Path(env[openmpi.RULES_PATH]) for env, _ in (one, two)}
    assert len(files) == 2 and files <= stored
    assert three[0] == {} and "3 nodes" in three[1]
    assert "but openmpi-4.1.6 is here" in one[1] and "partition cpu, but big" in one[1]


def test_one_module_serves_a_folder(module, tmp_path):
    folder = tmp_path / "library"
    folder.mkdir()
    for name, backend, library in [
        ("old", "openmpi", "openmpi-4.1.6"),
        ("new", "openmpi", "openmpi-5.0.7"),
        ("gpu", "nccl", "nccl-2.28.9"),
    ]:
        content = sample(backend, env={f"IS_{name}": "1"}, fingerprint={"library": library})
        (folder / f"{name}.json").write_text(json.dumps(content))
    text = invoke("export", folder, "--format", "modulefile").stdout

    def chosen(site):
        return {name for name in module(text, IN_A_JOB | site)[0] if name.startswith("IS_")}

    assert chosen(installed_open_mpi(tmp_path, "4.1.6")) == {"IS_old"}
    both = installed_open_mpi(tmp_path, "5.0.7") | installed_nccl(tmp_path, "2.28.9")
    assert chosen(both) == {"IS_new", "IS_gpu"}
    assert chosen(installed_open_mpi(tmp_path, "3.1.0")) == set()


def test_it_needs_no_installation(module, tmp_path, monkeypatch):
    (tmp_path / "python3").symlink_to(os.path.realpath(sys.executable))
    monkeypatch.setattr(sys, "executable", "/gone/python")
    env, _ = module(text_of(tmp_path, "nccl"), {"PATH": f"{tmp_path}:{os.defpath}"})
    assert os.path.isfile(env[nccl.TUNER_VARIABLE])


def test_a_plugin_that_was_opened_to_others_since_the_export_is_not_loaded(module, tmp_path):
    text = text_of(tmp_path, "nccl")
    used = Path(module(text, {})[0][nccl.TUNER_VARIABLE])
    used.chmod(0o666)
    assert Path(module(text, {})[0][nccl.TUNER_VARIABLE]) != used
    for plugin in tmp_path.glob(f".autotune/*/{nccl.PLUGIN_FILE}"):
        plugin.chmod(0o666)
    env, said = module(text, {})
    assert env == {} and "anyone can write" in said
    (tmp_path / ".autotune").chmod(0o777)
    env, said = module(text, {})
    assert "run other code as you" in said and ".autotune" not in env[nccl.TUNER_VARIABLE]


def test_a_node_that_cannot_choose_says_so(module, tmp_path):
    text = text_of(tmp_path, "nccl")
    shutil.rmtree(tmp_path / ".autotune")
    env, said = module(text, {})
    assert env == {} and "NO PROFILE APPLIES ON THIS NODE" in said
