"""`autotune run` with an NCCL profile, in front of real launchers."""

import re
import sys

import pytest

from autotune.libraries.nccl import rules as nccl
from tests.profile.samples import write
from tests.support.cli import autotune
from tests.support.deploying import nccl_document
from tests.support.mpi import open_mpi

# What ssh does, on this machine: run a command line in an empty environment.
FAKE_SSH = '#!/bin/sh\nshift\nexec env -i PATH="$PATH" HOME="$HOME" REMOTE=yes sh -c "$*"\n'


@pytest.fixture
def profile(tmp_path):
    return write(tmp_path, nccl_document())


def installed_nccl(folder, version):
    """The file names by which an installation of NCCL is known. Nothing loads it."""
    (folder / "lib").mkdir()
    (folder / "lib" / f"libnccl.so.{version}").touch()
    (folder / "lib" / "libnccl.so.2").symlink_to(f"libnccl.so.{version}")
    return {"LD_LIBRARY_PATH": str(folder / "lib"), "PYTHONPATH": str(folder)}


def test_a_rank_behind_mpiexecs_ssh_gets_the_settings(profile, tmp_path):
    mpi = open_mpi("4.1")  # 5.0 will not talk to another host over loopback.
    (tmp_path / "ssh-here").write_text(FAKE_SSH)
    (tmp_path / "ssh-here").chmod(0o755)
    env = mpi.env | installed_nccl(tmp_path, "2.27.3")
    show = "echo $REMOTE $NCCL_BUFFSIZE $NCCL_TUNER_PLUGIN $NCCL_AUTOTUNE_RULES $LD_LIBRARY_PATH"
    result = autotune(
        *("run", profile, "--", mpi.mpiexec, "--mca", "plm_rsh_agent", tmp_path / "ssh-here"),
        *("--mca", "oob_tcp_if_include", "lo", "-H", "127.0.0.2", "-n", 1, "sh", "-c", show),
        env=env,
        timeout=60,
    )
    assert result.returncode == 0, result.stderr
    remote, buffer, plugin, rules, libraries = result.stdout.split()
    assert (remote, buffer, plugin) == ("yes", "8388608", nccl.PLUGIN_FILE)
    assert rules.removesuffix(f"/{nccl.RULES_FILE}") in libraries.split(":")


def test_local_ranks_of_mpiexec_chain_a_tuner_given_with_x(mpi, profile):
    show = "import os; print(os.environ['NCCL_TUNER_PLUGIN'], os.environ['NCCL_AUTOTUNE_NEXT'])"
    mpiexec, *rest = mpi.command(1, "-c", show)
    command = [mpiexec, "-x", "NCCL_TUNER_PLUGIN=site", *rest]
    result = autotune("run", profile, "--", *command, env=mpi.env)
    assert result.stdout.endswith(f"/{nccl.PLUGIN_FILE} site\n"), result.stderr


def test_dry_run_prints_every_change_and_conflict_and_runs_nothing(profile, tmp_path):
    site = {"NCCL_BUFFSIZE": "1", nccl.TUNER_VARIABLE: "site"}
    said = autotune("run", profile, "--dry-run", "--", "touch", tmp_path / "ran", env=site).stdout
    assert re.search(rf"set +NCCL_TUNER_PLUGIN=\S+{nccl.PLUGIN_FILE} \(was site\)", said)
    assert re.search("conflict +NCCL_BUFFSIZE=1", said) and not (tmp_path / "ran").exists()
    real = autotune("run", profile, "--", "env", env=site).stdout
    changed = set(real.splitlines()) - set(
        autotune(
            "run", profile, "--", "env", env=site | {"AUTOTUNE_DISABLE": "1"}
        ).stdout.splitlines()
    )
    assert changed == set(re.findall(r"^set +(\S+)", said, re.MULTILINE))


def test_the_off_switch(profile):
    result = autotune("run", profile, "--", "env", env={"AUTOTUNE_DISABLE": "1"})
    assert result.returncode == 0 and "NCCL_" not in result.stdout


def test_another_nccl_is_a_warning_unless_strict(profile, tmp_path):
    env, command = installed_nccl(tmp_path, "2.30.7"), ("--", "printenv", "NCCL_BUFFSIZE")
    warned = autotune("run", profile, *command, env=env)
    assert warned.stdout == "8388608\n" and "nccl-2.28.9, but nccl-2.30.7" in warned.stderr
    refused = autotune("run", profile, "--strict", *command, env=env)
    assert (refused.returncode, refused.stdout) == (1, "") and "--strict" in refused.stderr


def test_it_imports_only_the_standard_library(profile):
    said = autotune("run", profile, "--", "true", env={"PYTHONPROFILEIMPORTTIME": "1"}).stderr
    names = re.findall(r"^import time: +\d.*\| +(\w+)", said, re.MULTILINE)
    imported = set(names[names.index("autotune") :]) - sys.stdlib_module_names
    assert imported <= {"autotune", "org"}  # The copy module tries Jython's org.python.
