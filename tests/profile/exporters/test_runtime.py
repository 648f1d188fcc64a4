"""A bundle's autotune.pyz, with no package in sight, on this Python and on a real 3.9."""

import io
import json
import os
import subprocess
import sys
import tomllib
import zipfile
from fnmatch import fnmatch

import pytest

from autotune.core.files import zipped
from autotune.core.library import LIBRARIES
from autotune.libraries.nccl import rules as nccl
from autotune.profile.bundles import RUNTIME_FILE
from autotune.profile.exporters.runtime import runtime_archive
from autotune.workloads.tracing.mpi_shim import SHIM
from tests.profile.samples import EVIDENCE, rule, write
from tests.release.test_interface import write_audit
from tests.support.cli import BIN, ROOT, assert_refused, autotune, invoke, strict_json
from tests.support.deploying import AWKWARD, make_bundle, nccl_document, sample
from tests.support.mpich import mocked_library

pytestmark = pytest.mark.heavy
OLDEST = BIN.parent / "python3.9" / "bin" / "python"
SHIM_FILE = f"autotune/workloads/{SHIM}"
IMPORT_ALL = """
import importlib, sys, zipfile
sys.path.insert(0, sys.argv[1])
for name in zipfile.ZipFile(sys.argv[1]).namelist():
    if "/tracer/" in name:  # These import torch or mpi4py, on the ranks.
        compile(zipfile.ZipFile(sys.argv[1]).read(name), name, "exec")
    elif name != "__main__.py" and name.endswith(".py"):
        importlib.import_module(name[:-3].replace("/__init__", "").replace("/", "."))
print(sys.version_info[:2])
"""
NCCL_LOG = (
    "n1:10:10 [0] NCCL INFO AllReduce: opCount 0 sendbuff 0x1 recvbuff 0x1 count 8 datatype 7"
)


@pytest.fixture
def oldest():
    return OLDEST if OLDEST.exists() else pytest.skip("no Python 3.9. Run: make oldest-python")


@pytest.fixture(params=["this", "oldest"])
def python(request):
    return sys.executable if request.param == "this" else request.getfixturevalue("oldest")


@pytest.fixture
def bundle(tmp_path):
    return make_bundle(tmp_path / "run", nccl_document()).rename(tmp_path / AWKWARD)


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def pyz(python, cache, tmp_path):
    def call(bundle, *arguments, env=None):
        command = [python, "-IS", bundle / RUNTIME_FILE, *map(str, arguments)]
        env = {**os.environ, "XDG_CACHE_HOME": str(cache), **(env or {})}
        return subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True)

    return call


def outcome(result):
    return result.returncode, result.stdout, result.stderr


def test_every_module_imports_on_python_3_9(oldest, bundle):
    said = subprocess.check_output([oldest, "-IS", "-c", IMPORT_ALL, bundle / RUNTIME_FILE])
    assert said == b"(3, 9)\n"


def test_ruff_holds_every_module_to_python_3_9(bundle):
    ruff = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["ruff"]
    patterns = []
    for pattern in ruff["per-file-target-version"]:
        folder, _, names = pattern.removesuffix(".py").rpartition("/")
        patterns += [f"{folder}/{name}.py" for name in names.strip("{}").split(",")]
    names = set(zipfile.ZipFile(bundle / RUNTIME_FILE).namelist()) - {"__main__.py", SHIM_FILE}
    assert [name for name in names if not any(fnmatch(name, p) for p in patterns)] == []


def test_run_uses_a_moved_bundle_in_place(pyz, bundle):
    before = sorted(bundle.rglob("*"))
    job = pyz(bundle, "run", "--", "sh", "-c", 'echo "$NCCL_TUNER_PLUGIN"; exit 7')
    assert (job.returncode, job.stdout) == (7, f"{bundle / nccl.PLUGIN_FILE}\n"), job.stderr
    assert sorted(bundle.rglob("*")) == before


@pytest.mark.parametrize(
    "launch", ["srun -N2 -n8 --export=NONE", f"{BIN}/mpiexec -n 4"], ids=["srun", "mpiexec"]
)
@pytest.mark.parametrize("backend", LIBRARIES)
def test_run_says_what_the_installed_command_says(
    oldest, cache, tmp_path, monkeypatch, backend, launch
):
    monkeypatch.setenv("AUTOTUNE_LIBMPI", str(mocked_library(tmp_path)))
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
    content = sample(backend, fingerprint={"library": f"{backend}-0.1"})
    content["cost"] = {"measured_s": 1.5, "launches": 3, "measurements": 9}
    bundle = make_bundle(tmp_path, content)
    words = ["--dry-run", "--", *launch.split(), "/bin/true"]
    bundled = subprocess.run(
        [oldest, "-IS", bundle / RUNTIME_FILE, "run", *words], capture_output=True, text=True
    )
    installed = invoke("run", bundle, *words)
    # The remedy for a node of another architecture differs.
    assert bundled.returncode == 0 and bundled.stderr == installed.stderr
    assert bundled.stdout.split("built for")[0] == installed.stdout.split("built for")[0]


def test_a_dry_run_prints_json(pyz, bundle):
    found = strict_json(pyz(bundle, "run", "--dry-run", "--json", "--", "true"))
    assert found["profile"] == str(bundle) and found["command"][-1] == "true"
    assert found["env"]["NCCL_AUTOTUNE_RULES"].startswith(str(bundle))


def test_audit_holds_a_job_to_the_bundles_profile(pyz, bundle, tmp_path):
    records = write_audit(tmp_path / "audit")
    bundled = pyz(bundle, "audit", records)
    assert outcome(bundled) == outcome(invoke("audit", records, "--profile", bundle))
    assert bundled.returncode == 1 and "0123456789abcdef" in bundled.stderr
    assert "not on offer" in bundled.stdout


def test_audit_can_require_rules(tmp_path):
    records = write_audit(tmp_path / "audit")
    assert invoke("audit", records, "--require-rules").returncode == 0
    for path in records.iterdir():
        path.write_text(path.read_text().replace('"hits": 3', '"hits": 0'))
    assert invoke("audit", records).returncode == 0
    failed = invoke("audit", records, "--require-rules")
    assert failed.returncode == 1 and "no rule decided" in failed.stderr


def test_a_plugin_that_others_could_replace_is_not_used_in_place(pyz, bundle):
    (bundle / nccl.PLUGIN_FILE).chmod(0o666)
    assert_refused(pyz(bundle, "run", "--", "true"), "anyone can write", "may not be the one")
    bundle.chmod(0o777)
    job = pyz(bundle, "run", "--", "printenv", nccl.TUNER_VARIABLE)
    assert job.stdout.endswith(".so\n") and not job.stdout.startswith(str(bundle))


def test_trace(pyz, bundle, tmp_path):
    job = f'cd "${{PYTHONPATH%%:*}}"; ls autotune_tracer; echo "{NCCL_LOG}" >nccl.a.1.log'
    traced = pyz(bundle, "trace", "--steps", 3, "--", "sh", "-c", job)
    assert traced.returncode == 0 and "Traced 1 rank (nccl-log)" in traced.stderr
    sources = {path.name for path in (ROOT / "autotune/workloads/tracer").glob("*.py")}
    assert set(traced.stdout.split()) == sources - {"startup.py", "agreement.py", "switching.py"}
    assert (tmp_path / "trace" / "nccl.a.1.log").is_file()


def test_trace_preloads_the_archives_shim_in_front_of_the_users_own(pyz, bundle):
    job = 'echo "${LD_PRELOAD##*:}"; grep -o "libautotune-mpi.*" /proc/self/maps | uniq'
    traced = pyz(bundle, "trace", "--", "sh", "-c", job, env={"LD_PRELOAD": "libm.so.6"})
    assert traced.stdout.split() == ["libm.so.6", SHIM.removeprefix("shim/")]
    assert traced.stderr.startswith("error: the job left no trace")


def test_an_export_keeps_the_shims_of_other_architectures_from_the_same_release():
    members = zipfile.ZipFile(io.BytesIO(runtime_archive()))
    files = {name: members.read(name) for name in members.namelist() if name != SHIM_FILE}
    files[other := "autotune/workloads/shim/libautotune-mpi-other.so"] = b"theirs"

    def shims(earlier):
        archive = zipfile.ZipFile(io.BytesIO(runtime_archive(zipped(earlier))))
        return {name for name in archive.namelist() if name.endswith(".so")}

    assert shims(files) == {SHIM_FILE, other}
    assert shims(files | {"__main__.py": b"older"}) == {SHIM_FILE}


def test_bad_input(pyz, bundle):
    assert_refused(pyz(bundle, "tune"), "run, audit, trace", "installed")
    assert_refused(pyz(bundle, "trace", "--steps=0", "--", "true"), "number of steps")
    (bundle / nccl.PLUGIN_FILE).unlink()
    assert_refused(pyz(bundle, "run", "--", "true"), "Copy the whole bundle")


def test_a_link_to_it_is_a_command(bundle, cache, tmp_path):
    (tmp_path / "autotune").symlink_to(bundle / RUNTIME_FILE)
    env = {"PATH": str(BIN), "XDG_CACHE_HOME": str(cache)}
    assert str(bundle) in subprocess.check_output(
        [tmp_path / "autotune", "-h"], env=env, text=True
    )


def test_it_needs_no_cache_and_trusts_no_damaged_or_open_one(bundle, tmp_path):
    def start(**env):
        command = [sys.executable, "-IS", bundle / RUNTIME_FILE, "--version"]
        assert subprocess.check_output(command, env=env).startswith(b"autotune ")

    start(HOME="/dev/null")
    start(HOME=str(tmp_path))
    folder = tmp_path / ".cache" / "autotune" / "bytecode"
    (entry,) = folder.glob("autotune.core.version.*")
    whole = entry.read_bytes()
    entry.write_bytes(whole[:-9])
    folder.chmod(0o777)
    start(HOME=str(tmp_path))
    assert entry.read_bytes() == whole[:-9]
    folder.chmod(0o700)
    start(HOME=str(tmp_path))
    assert len(entry.read_bytes()) == len(whole)


def test_a_second_start_gives_the_same_and_notices_what_changed(python, tmp_path):
    rules = [rule(min_bytes=size, max_bytes=size, evidence=EVIDENCE) for size in range(200)]
    content = sample("openmpi", rules=rules, fingerprint={"library": "openmpi-1.0"})
    bundle, launcher = make_bundle(tmp_path, content), tmp_path / "mpiexec"
    (tmp_path / "ompi_info").touch()

    def start(version=None):
        if version:
            launcher.write_text(f"#!/bin/sh\necho mpiexec {version}\n")
            launcher.chmod(0o755)
        command = [python, "-IS", bundle / RUNTIME_FILE, "run", "--dry-run", "--", launcher, "app"]
        env = {"XDG_CACHE_HOME": str(tmp_path / "cache")}
        return outcome(subprocess.run(command, env=env, capture_output=True, text=True))

    first = start("1.0")
    assert list((tmp_path / "cache").rglob("profile-*")) and start() == first
    assert "200 rules" in first[2] and "is here" not in first[2]
    (bundle / "profile.json").write_text(json.dumps(content | {"rules": rules[1:]}))
    assert "199 rules" in (said := start("2.0")[2]) and "openmpi-2.0 is here" in said


def test_a_bundle_is_reproducible(tmp_path):
    def contents(name, **env):
        profile = write(tmp_path / name, nccl_document())
        assert autotune("export", profile, "--format=bundle", env=env).returncode == 0
        return {path.name: path.read_bytes() for path in (tmp_path / name / "bundle").iterdir()}

    first = contents("a", PYTHONHASHSEED="1", TZ="UTC")
    assert RUNTIME_FILE in first and first == contents("b", PYTHONHASHSEED="2", TZ="UTC-9")
