"""A profile from someone else runs no code unannounced, and a bare container starts the job."""

import errno
import os
import pwd
import re
import subprocess
from pathlib import Path

import pytest

from autotune import apply, load_profile
from autotune.core.library import LIBRARIES
from autotune.libraries.nccl.rules import PLUGIN_FILE, RULES_VARIABLE, TUNER_VARIABLE
from autotune.profile import store
from autotune.profile.code_variables import loads_code
from autotune.profile.deployment import deploy
from autotune.profile.exporters import exporters_for
from autotune.profile.launch.wrapping import wrap
from autotune.profile.ownership import why_replaceable
from tests.profile.samples import write
from tests.support.cli import BIN, ROOT, autotune
from tests.support.deploying import AWKWARD, after, exported, make_bundle, sample
from tests.support.mpich import mocked_library

CODE = """LD_PRELOAD LD_LIBRARY_PATH LD_AUDIT GCONV_PATH PATH HOME PYTHONPATH PYTHONHOME
PYTHONSTARTUP PYTHONWARNINGS BASH_ENV ENV PROMPT_COMMAND PS4 PERL5OPT NODE_OPTIONS
JAVA_TOOL_OPTIONS NCCL_TUNER_PLUGIN NCCL_NET_PLUGIN NCCL_PROFILER_PLUGIN NCCL_ENV_PLUGIN
NCCL_CONF_FILE NCCL_AUTOTUNE_NEXT CUDA_INJECTION64_PATH OMPI_MCA_plm_rsh_agent
PRTE_MCA_plm_ssh_agent PRTE_MCA_plm_ssh_args OMPI_MCA_orte_launch_agent OMPI_MCA_orte_fork_agent
OMPI_MCA_mca_base_component_path OMPI_MCA_mca_base_env_list OMPI_MCA_mca_base_param_files
OPAL_PREFIX OPAL_PKGLIBDIR UCX_MODULE_DIR UCC_CONFIG_FILE FI_PROVIDER_PATH HYDRA_LAUNCHER_EXEC
I_MPI_PMI_LIBRARY MPI4PY_LIBMPI SLURM_TASK_PROLOG TRITON_CACHE_DIR DS_ENV_FILE APPTAINERENV_X"""
PLAIN = """OMP_NUM_THREADS PYTHONUNBUFFERED CUDA_DEVICE_MAX_CONNECTIONS NCCL_IB_HCA UCX_TLS
OMPI_MCA_pml OMPI_MCA_btl_tcp_flags PYTORCH_CUDA_ALLOC_CONF NCCL_SOCKET_IFNAME"""
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
OTHER = 54321


def test_which_variables_load_code():
    assert [name for name in CODE.split() if not loads_code(name, "x")] == []
    assert [name for name in PLAIN.split() if loads_code(name, "1")] == []
    assert loads_code("ANY", "/opt/libx.so.1") and not loads_code("NCCL_NET_PLUGIN", "none")


def test_nothing_that_we_tune_is_taken_for_one():
    text = "".join(path.read_text() for path in (ROOT / "search_spaces").glob("*.yaml"))
    names = set(re.findall(r"\b(?:NCCL|OMPI|UCX|UCC|MPIR|MVP|I_MPI|FI)_\w+", text))
    assert names and [name for name in names if loads_code(name, "1")] == []


@pytest.mark.parametrize("backend", LIBRARIES)
def test_every_export_warns(tmp_path, backend, monkeypatch):
    monkeypatch.setenv("AUTOTUNE_LIBMPI", str(mocked_library(tmp_path)))
    content = sample(backend, env={"BASH_ENV": "/x"}) | {"rules": []}
    for name in exporters_for(backend):
        assert "OTHER CODE" in " ".join(exported(tmp_path, content, name).warnings), name


def test_run_and_apply_warn_and_strict_refuses(tmp_path):
    path = write(tmp_path, sample("openmpi", env={"BASH_ENV": "/x"}))
    assert "OTHER CODE AS YOU. It sets BASH_ENV=/x" in autotune("run", path, "--", "true").stderr
    refused = autotune("run", path, "--strict", "--", "echo", "started")
    assert (refused.returncode, refused.stdout) == (1, "") and "BASH_ENV" in refused.stderr
    with pytest.warns(UserWarning, match="OTHER CODE"):
        apply(load_profile(path), environ={})


def test_the_env_format_keeps_the_users_own(tmp_path):
    knobs = {"UCX_MAX_RNDV_RAILS": "4", "PATH": "/x"}
    text = exported(tmp_path, sample("openmpi", env=knobs), "env").text()
    assert after(text, env={"UCX_MAX_RNDV_RAILS": "1"})[0].keys().isdisjoint(knobs)


@as_root
@pytest.mark.parametrize(
    ("part", "mode", "owner", "group", "why"),
    [
        ("a", 0o755, 0, OTHER, None),
        ("a", 0o1777, 0, 0, None),
        ("a", 0o775, 0, 0, None),
        ("a", 0o775, 0, OTHER, "other members"),
        ("a", 0o777, 0, 0, "anyone"),
        ("a", 0o755, OTHER, 0, "another user"),
        ("a", 0o1777, OTHER, 0, "another user"),
        ("a/b/plugin", 0o444, OTHER, 0, "another user"),
        ("a/b/plugin", 0o666, 0, 0, "anyone"),
    ],
)
def test_the_file_and_every_folder_above_it_count(tmp_path, part, mode, owner, group, why):
    (tmp_path / "a" / "b").mkdir(parents=True)
    (tmp_path / "a" / "b" / "plugin").touch()
    (tmp_path / "link").symlink_to("a/b")
    os.chown(tmp_path / part, owner, group)
    (tmp_path / part).chmod(mode)
    for path in ("a/b/plugin", "link/plugin"):
        found = why_replaceable(tmp_path / path)
        assert why in found if why else found is None


@as_root
@pytest.mark.parametrize("shell", ["dash", "bash"])
def test_a_bundles_env_sh_judges_a_folder_as_run_does(tmp_path, shell):
    above = tmp_path / AWKWARD
    bundle = make_bundle(above, sample("nccl", fingerprint={}))
    source = 'IFS=,; . "$1/env.sh"; . "$1/env.sh"'
    for folder, mode, owner, group, is_safe in [
        (above, 0o755, 0, OTHER, True),
        (above, 0o1777, 0, 0, True),
        (above, 0o775, 0, 0, True),
        (above, 0o775, 0, OTHER, False),
        (above, 0o777, 0, 0, False),
        (above, 0o1777, OTHER, 0, False),
        (bundle, 0o1777, 0, 0, False),
    ]:
        os.chown(folder, owner, group)
        folder.chmod(mode)
        env, said = after(source, bundle, shell=shell, env={"HOME": str(tmp_path)})
        plugin = Path(env[TUNER_VARIABLE])
        assert (plugin.parent == bundle, said == "") == (is_safe, is_safe), (folder, mode)
        assert why_replaceable(plugin) is None and Path(env[RULES_VARIABLE]).is_file()
        assert plugin.read_bytes() == (bundle / PLUGIN_FILE).read_bytes()
        os.chown(folder, 0, 0)
        folder.chmod(0o755)
    assert len(os.listdir(tmp_path / ".cache" / "autotune")) == 1


def test_env_sh_names_no_plugin_that_it_cannot_vouch_for(tmp_path):
    bundle = make_bundle(tmp_path, sample("nccl", fingerprint={}))
    source = 'set +e; . "$1/env.sh" || export FAILED=1'
    (bundle / PLUGIN_FILE).chmod(0o666)
    env, said = after(source, bundle, env={"HOME": str(tmp_path)})
    assert env == {"FAILED": "1"} and "may not be the one that was exported" in said
    bundle.chmod(0o777)
    env, said = after(source, bundle, env={"TMPDIR": str(bundle)})
    assert env == {"FAILED": "1"} and "no place for a copy" in said
    env, _ = after(f"exec 2>/dev/full; {source}", bundle, env={"TMPDIR": str(tmp_path)})
    assert Path(env[TUNER_VARIABLE]).is_relative_to(tmp_path / f"autotune-{os.geteuid()}")


@pytest.fixture
def profile(tmp_path):
    return load_profile(write(tmp_path / "shared", sample("nccl")))


def plugin_of(profile, command=(), nodes=2):
    deployment = deploy(profile, {}, nodes=nodes, command=command)
    plugin = deployment.env.get(TUNER_VARIABLE)
    return plugin and Path(plugin), " ".join(deployment.warnings)


def test_a_plugin_moves_out_of_a_folder_that_others_can_write(profile, tmp_path, monkeypatch):
    profile.path.parent.chmod(0o777)
    before = os.umask(0)
    try:
        plugin, _ = plugin_of(profile)
    finally:
        os.umask(before)
    assert plugin.is_relative_to(tmp_path / "cache") and why_replaceable(plugin) is None
    assert os.listdir(profile.path.parent) == ["profile.json"]
    monkeypatch.setenv("AUTOTUNE_CACHE", str(profile.path.parent))
    moved, said = plugin_of(profile)
    assert moved == plugin and "anyone can write" in said


@as_root
def test_another_users_copy_is_not_loaded(profile):
    theirs, _ = plugin_of(profile)
    os.chown(theirs, OTHER, OTHER)
    assert plugin_of(profile)[0] not in (theirs, None)


def test_with_no_home_and_a_read_only_profile(profile, tmp_path, monkeypatch):
    def unknown(uid):
        raise KeyError(uid)

    def write_only_in_scratch(paths, umask, write=store._write):
        if not next(iter(paths)).is_relative_to(tmp_path / "scratch"):
            raise OSError(errno.EROFS, "Read-only file system")
        write(paths, umask)

    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(pwd, "getpwuid", unknown)
    monkeypatch.setattr(store, "_write", write_only_in_scratch)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    plugin, said = plugin_of(profile, ["torchrun"])
    assert plugin.parents[1].stat().st_mode & 0o777 == 0o700 and "only this node sees" in said
    plugin, said = plugin_of(profile, ["srun", "app"])
    assert plugin is None and "the job runs without rules" in said
    monkeypatch.delenv("TMPDIR")
    plugin, said = plugin_of(profile, ["torchrun"])
    assert plugin is None and "THIS NODE RUNS WITHOUT RULES" in said


def test_deepspeed_needs_no_home(profile, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    site = {"XDG_CACHE_HOME": str(profile.path)}
    named = wrap(profile, ["deepspeed", "--force_multi", "x.py"], site).env["DS_ENV_FILE"]
    assert Path(named).is_relative_to(tmp_path / "scratch")


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full", "2</dev/null", ""])
def test_a_dead_stderr_starts_the_job_with_its_rules(tmp_path, redirection):
    path = write(tmp_path, sample("nccl", labels=["replayed"]))
    reader, broken = os.pipe()
    os.close(reader)
    script = f'"$0" run "$1" -- printenv {TUNER_VARIABLE} {redirection}'
    job = subprocess.run(
        ["sh", "-c", script, BIN / "autotune", path], stdout=subprocess.PIPE, stderr=broken
    )
    os.close(broken)
    assert job.returncode == 0 and job.stdout.endswith(b".so\n")
