import os
import stat
from pathlib import Path

import pytest

from autotune.core.errors import InputError
from autotune.libraries.nccl import installed as nccl_installed
from autotune.libraries.nccl import rules as nccl
from autotune.profile.document import load_profile
from autotune.profile.launch.command import reassigning
from autotune.profile.launch.wrapping import wrap
from tests.profile.samples import write
from tests.support.deploying import nccl_document


@pytest.fixture
def profile(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "hosts").write_text("a slots=4\nb slots=4\n")
    return load_profile(write(tmp_path, nccl_document(env={"NCCL_BUFFSIZE": 8, "FI_X": 1})))


@pytest.fixture
def site(tmp_path):
    (tmp_path / "home").mkdir()
    return {"HOME": str(tmp_path / "home"), "XDG_CACHE_HOME": str(tmp_path / "cache")}


@pytest.mark.parametrize(
    "command",
    [
        "env A={} app A=old",
        "mpirun -x A={} -x BA=old app -x A=old",
        "mpirun -n 1 env A={} one : -x A={} two",
        "mpiexec -genv A {} app A old",
        "mpirun --mca mca_base_env_list B;A={};C app",
        "srun --export=ALL,A={},B=old app",
    ],
)
def test_a_command_cannot_undo_a_variable_that_the_profile_builds_on(command):
    before, expected = (command.replace("{}", value).split() for value in ("old", r"new\1:old"))
    assert reassigning(before, {"A": r"new\1:old"}) == expected


def test_a_tuner_named_in_the_command_is_chained(profile, site):
    wrapped = wrap(profile, ["env", "NCCL_TUNER_PLUGIN=site", "torchrun", "x.py"], site)
    assert wrapped.command[1] == f"NCCL_TUNER_PLUGIN={wrapped.env[nccl.TUNER_VARIABLE]}"
    assert wrapped.command[1].endswith(nccl.PLUGIN_FILE)
    assert wrapped.env[nccl.NEXT_VARIABLE] == "site"


def test_srun_is_given_every_variable_where_it_would_drop_them(profile, site):
    wrapped = wrap(profile, ["srun", "--export=NONE", "torchrun", "x.py"], site)
    assert wrapped.command[1] == f"--export={','.join(wrapped.env)}"


def test_every_node_of_a_torchrun_tuning_reaches_the_same_settings(profile, site, monkeypatch):
    found = []
    for node, gpu in enumerate(["NVIDIA H100", "NVIDIA A100", None]):
        monkeypatch.setattr(nccl_installed, "gpu_model", lambda gpu=gpu: gpu)
        command = ["torchrun", "--nnodes=3", f"--node-rank={node}", "x.py"]
        wrapped = wrap(profile, command, site | {"SLURM_NODEID": str(node)})
        assert wrapped.command == command
        found.append(wrapped.env)
    assert found[0] == found[1] == found[2] and nccl.HASH_VARIABLE in found[0]


def test_deepspeed_gets_a_private_file_with_the_users_lines_and_ours(profile, site, tmp_path):
    (tmp_path / "home" / ".deepspeed_env").write_text("HF_TOKEN=secret\nFI_X=home\n")
    own = '\ufeffNCCL_BUFFSIZE = 4\r\n\r\nNCCL_TUNER_PLUGIN="site"\r\nFI_X=1'
    (tmp_path / ".deepspeed_env").write_text(own)
    wrapped = wrap(profile, ["deepspeed", "--module", "-H", "hosts", "train"], site)
    path = Path(wrapped.env.pop("DS_ENV_FILE"))
    lines = dict(line.split("=", 1) for line in path.read_text().splitlines())
    assert lines == wrapped.env | {"HF_TOKEN": "secret", "NCCL_BUFFSIZE": "4"}
    assert lines[nccl.NEXT_VARIABLE] == "site" and "NCCL_BUFFSIZE=4" in wrapped.conflicts[0]
    assert stat.S_IMODE(path.parent.stat().st_mode) == 0o700


@pytest.mark.parametrize(
    "command", ["deepspeed -H absent x.py -H hosts", "deepspeed --no_ssh --hostfile=hosts x.py"]
)
def test_deepspeed_needs_no_file_where_ranks_inherit(profile, site, command):
    assert "DS_ENV_FILE" not in wrap(profile, command.split(), site).env


def test_a_value_that_deepspeed_would_mangle_is_refused(site, profile, tmp_path):
    spaced = load_profile(write(tmp_path / "a b", nccl_document()))
    assert "DS_ENV_FILE" in wrap(spaced, ["deepspeed", "-H", "hosts", "x.py"], site).env
    with pytest.raises(InputError, match="AUTOTUNE_CACHE"):
        wrap(spaced, ["deepspeed", "-H", "hosts", "--launcher", "OpenMPI", "x.py"], site)
    latin_1 = load_profile(write(tmp_path / os.fsdecode(b"caf\xe9"), nccl_document()))
    with pytest.raises(InputError, match="AUTOTUNE_CACHE"):
        wrap(latin_1, ["deepspeed", "-H", "hosts", "x.py"], site)
