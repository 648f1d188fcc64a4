"""What every export format must do."""

import base64
import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest
import yaml

from autotune.core.library import LIBRARIES, traits_of
from autotune.libraries.nccl.rules import PLUGIN_FILE, plugin_path
from autotune.profile.exporters import exporters_for, format_names
from tests.profile.samples import write
from tests.support.cli import BIN, assert_refused, invoke
from tests.support.deploying import AWKWARD, after, exported, needs, sample
from tests.support.mpich import mocked_library

GOLDEN = Path(__file__).with_name("golden")
PAIRS = [(name, backend) for backend in LIBRARIES for name in exporters_for(backend)]
every_format = pytest.mark.parametrize(("name", "backend"), PAIRS)
every_format_with_rules = pytest.mark.parametrize(
    ("name", "backend"), [pair for pair in PAIRS if traits_of(pair[1]).takes_rules]
)


@pytest.fixture(autouse=True)
def library(tmp_path, monkeypatch):
    monkeypatch.setenv("AUTOTUNE_LIBMPI", str(mocked_library(tmp_path)))


def comparable(export, folder):
    """Without what depends on the compiler or on the folder."""
    text = "".join(
        f"==> {file} <==\n{content.decode()}"
        for file, content in export.files.items()
        if file not in (PLUGIN_FILE, "profile.json", "autotune.pyz")
        and not (file.startswith("mpich-") and "env.sh" in export.files)
    )
    text += "".join(f"warning: {warning}\n" for warning in export.warnings)
    text = text.replace(base64.b64encode(plugin_path().read_bytes()).decode(), "PLUGIN")
    text = re.sub(r"\b(x86_64|amd64|aarch64|arm64)\b", "ARCH", text)
    return re.sub(
        r"(autotune[-/]|bundle )[0-9a-f]{16}", r"\1ID", text.replace(str(folder), "/RUN")
    )


@pytest.mark.parametrize("path", sorted(GOLDEN.iterdir()), ids=lambda path: path.stem)
def test_golden(tmp_path, path):
    name, _, backend = path.stem.rpartition("-")
    text = comparable(exported(tmp_path, sample(backend), name), tmp_path)
    assert text == path.read_text()


@every_format
def test_out_writes_what_would_be_printed_and_may_be_repeated(tmp_path, name, backend):
    export = exported(tmp_path, sample(backend), name)
    for _ in range(2):
        result = invoke("export", tmp_path, "--format", name, "--out", tmp_path / "out")
        assert (result.returncode, result.stdout) == (0, f"{tmp_path / 'out'}\n")
        assert {f: (tmp_path / "out" / f).read_bytes() for f in export.files} == export.files
    if exporters_for(backend)[name].is_text:
        result = invoke("export", tmp_path, "--format", name.upper())
        assert result.stdout == export.text()
        assert result.stderr == "".join(f"warning: {w}\n" for w in export.warnings)


@every_format
def test_an_empty_replayed_profile_exports_and_says_what_it_is(tmp_path, name, backend):
    empty = {"format": 1, "backend": backend, "labels": ["replayed"]}
    export = exported(tmp_path, empty, name)
    assert "Replayed" in export.warnings[-1]
    assert PLUGIN_FILE not in export.files


@every_format_with_rules
@pytest.mark.parametrize(
    ("labels", "said"), [([], "unconfirmed"), (["imported"], "rules .*never verified")]
)
def test_rules_without_evidence_are_announced(tmp_path, name, backend, labels, said):
    content = sample(backend, labels=labels)
    assert not any(re.search(said, w) for w in exported(tmp_path, content, name).warnings)
    del content["rules"][0]["evidence"]
    (warning,) = (w for w in exported(tmp_path, content, name).warnings if "verify" in w)
    assert re.search(said, warning)


@every_format
def test_a_path_that_is_not_utf_8(tmp_path, name, backend):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    result = invoke(
        "export", write(folder, sample(backend)), "--format", name, "--out", folder / "o"
    )
    assert result.returncode == 0, result.stderr
    if name in ("bundle", "env", "modulefile"):
        paths = [value for value in READERS[name](folder / "o").values() if value[:1] == "/"]
        has_no_files = name == "env" or backend in ("ucc", "mpi")
        assert all(map(os.path.isfile, paths)) and (paths or has_no_files)


def test_such_a_path_is_printed_as_it_is_or_else_refused(tmp_path, monkeypatch):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    command = [BIN / "autotune", "export", write(folder, sample("nccl")), "--format=bundle"]
    assert subprocess.check_output(command) == bytes(folder / "bundle") + b"\n"
    monkeypatch.setenv("AUTOTUNE_CACHE", str(folder))
    assert_refused(invoke("export", folder, "--format=modulefile"), "UTF-8", "AUTOTUNE_CACHE")


@every_format_with_rules
def test_a_rule_that_the_library_cannot_run_is_refused(tmp_path, name, backend):
    content = sample(backend, labels=["replayed"])
    content["rules"][0]["config"] = {"algorithm": 'x"; id'}
    assert_refused(invoke("export", write(tmp_path, content), "--format", name), "rule 1")


@pytest.mark.parametrize("name", format_names())
def test_another_backend_is_refused(tmp_path, name):
    path = write(tmp_path, {"format": 1, "backend": "other"})
    assert_refused(invoke("export", path, "--format", name), "does not fit")


def _from_tcl(folder):
    stubs = """proc module-whatis args {}; proc module-info args {return load}
        proc setenv {name value} {puts "$name=$value"}; source $env(FILE)"""
    env = {"FILE": str(folder / "autotune"), "XDG_CACHE_HOME": os.environ["XDG_CACHE_HOME"]}
    said = subprocess.check_output([needs("tclsh")], input=stubs, env=env, text=True)
    return dict(line.split("=", 1) for line in said.splitlines())


def _from_pod(folder):
    pod = yaml.safe_load((folder / "pod-patch.yaml").read_text())["spec"]["template"]["spec"]
    expand = lambda text: re.sub(r"\$\$|\$\(\w+\)", lambda m: "$" * (m[0] == "$$"), text)  # noqa: E731
    return {entry["name"]: expand(entry["value"]) for entry in pod["containers"][0]["env"]}


READERS = {
    "bundle": lambda folder: after(f". {shlex.quote(str(folder))}/env.sh")[0],
    "env": lambda folder: after(f". {shlex.quote(str(folder))}/profile.env")[0],
    "modulefile": _from_tcl,
    "kubernetes": _from_pod,
    "nccl-conf": lambda f: dict(re.findall(r"(\w+)=(.*)", (f / "nccl.conf").read_text())),
}


@every_format
def test_a_variable_arrives_as_written_or_is_said_to_be_left_out(tmp_path, name, backend):
    folder = tmp_path / AWKWARD
    path = write(folder, sample(backend, env={"NCCL_NOTE": AWKWARD, "NCCL_ON": "on"}))
    result = invoke("export", path, "--format", name, "--out", folder / "out")
    if name not in READERS:
        assert "cannot set NCCL_NOTE, NCCL_ON" in result.stderr
        return
    env = READERS[name](folder / "out")
    assert (env["NCCL_NOTE"], env["NCCL_ON"]) == (AWKWARD, "on")
    files = [
        value for key, value in env.items() if key.endswith(("_RULES", "_filename", "_JSON_FILE"))
    ]
    assert name == "kubernetes" or all(Path(file).is_file() for file in files)


@pytest.mark.parametrize("name", READERS)
@pytest.mark.parametrize("unsafe", [{"NCCL_PROTO": "^LL"}, {"NCCL_ALGO": "Tree"}])
def test_no_format_carries_an_unsafe_choice(tmp_path, name, unsafe):
    path = write(tmp_path, sample("nccl", env=unsafe | {"NCCL_A": "1"}))
    result = invoke("export", path, "--format", name, "--out", tmp_path / "out")
    assert "{}={} is left out".format(*next(iter(unsafe.items()))) in result.stderr
    assert not unsafe.keys() & READERS[name](tmp_path / "out").keys()
