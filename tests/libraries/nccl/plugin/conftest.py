import functools
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from autotune.libraries.nccl.rules import rules_file
from tests.support.nccl import plugin_under_test


@pytest.fixture(autouse=True)
def plain_site(monkeypatch, tmp_path):
    for name in list(os.environ):
        if name.startswith(("NCCL_", "SLURM_", "PMI_", "OMPI_")) or name in ("RANK", "WORLD_SIZE"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))


@pytest.fixture
def use_rules(tmp_path, monkeypatch):
    def write(*rules):
        path = tmp_path / "rules.conf"
        path.write_text(rules_file(rules))
        monkeypatch.setenv("NCCL_AUTOTUNE_RULES", str(path))
        return path

    return write


@pytest.fixture
def own_plugin(tmp_path):
    """A copy whose controls no other test has switched."""
    return shutil.copy(plugin_under_test(), tmp_path / "copy.so")


@pytest.fixture(scope="session")
def site_tuner(tmp_path_factory):
    """Gives the path of a second tuner that has the given ABI versions."""

    @functools.cache
    def build(oldest=2, newest=6, linked_with=()):
        path = tmp_path_factory.mktemp("site") / "site.so"
        source = Path(__file__).with_name("site_tuner.c")
        versions = [f"-DOLDEST={oldest}", f"-DNEWEST={newest}"]
        command = ["cc", "-shared", "-fPIC", "-w", *versions, source, *linked_with, "-o", path]
        subprocess.run(command, check=True, env={"PATH": os.environ["PATH"]})
        return str(path)

    return build
