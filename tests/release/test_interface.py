"""What the first release offers must stay. Additions pass; removals and renames fail.

Only the command and `import autotune` are used, so these hold wherever modules move. The keys of
`phases --json` need ranks, and are checked in tests/live/test_released_keys.py.
"""

import json
import shutil
from collections.abc import Mapping
from itertools import combinations
from operator import attrgetter

import pytest

import autotune
from tests.release.surface import command_line, json_keys, key_paths, released, signature
from tests.support import cli
from tests.support.cli import ROOT, invoke
from tests.support.kineto import overlapped
from tests.support.logs import nccl_log

COMMANDS, PYTHON, KEYS = released("commands"), released("python"), released("json_keys")
SAMPLES = ROOT / "tests" / "formats" / "v1"
LIBMPICH = cli.BIN.parent / "mpich" / "lib" / "libmpi.so.12"
MIB = 2**20
CARD = """
workload:
  model:
    precision: bf16
    model_arch:
      {num_params: 2e7, num_params_embedding: 0, num_layers: 2, num_heads: 4, head_dim: 64}
  data: {batch_size: 4, seq_len: 512}
  hardware: {xpu_spec: {model: a100, total_count: 2}}
"""
# Writes the record that the NCCL plugin leaves on each rank of a job.
NCCL_JOB = """
[ "$NCCL_AUTOTUNE_AUDIT" ] && mkdir -p "$NCCL_AUTOTUNE_AUDIT" && cp "$0"/* "$NCCL_AUTOTUNE_AUDIT"
echo "time: 1.00"
"""


def assert_compatible(now, then):
    assert set(then["accepts"]) - set(now["accepts"]) == set(), "no longer accepted"
    assert set(now["requires"]) - set(then["requires"]) == set(), "newly required"


def sample(folder, name):
    return shutil.copytree(SAMPLES / name, folder / name)


def write_profile(folder, backend, algorithm="ring", **changes):
    place = {"collective": "allreduce", "nodes": 1, "ranks": 2, "min_bytes": 0, "max_bytes": MIB}
    rules = [place | {"config": {"algorithm": algorithm}}]
    path = folder / f"{backend}.json"
    path.write_text(json.dumps({"format": 1, "backend": backend, "rules": rules} | changes))
    return path


def write_traces(folder):
    """Two GPU ranks with a copy in each step. Rank 1 is the straggler."""
    paths = []
    for rank in (0, 1):
        trace = overlapped(rank, late_us=200 * rank, deviceProperties=[{"name": "NVIDIA A100"}])
        for t in (0, 1000):
            copy = {"name": "Memcpy HtoD (Pinned -> Device)", "args": {"bytes": MIB}}
            trace.kernel(t + 5, t + 100, t + 150, stream=9, cat="gpu_memcpy", **copy)
        paths.append(trace.save(folder))
    return paths


def write_audit(folder):
    folder.mkdir()
    rule = {"collective": "allreduce", "min_bytes": 0, "max_bytes": MIB, "hits": 3}
    rule |= {"algorithm": "ring", "protocol": "ll", "channels": 4, "not_offered": 0}
    for rank in (0, 1):
        who = {"host": "n1", "pid": 10 + rank, "rank": rank, "world": 2, "nodes": 1, "ranks": 2}
        events = (
            {"event": "start", **who, "hash": "0123456789abcdef", "site_tuner": ""},
            {"event": "end", **who, "calls": 4, "rules": [rule]},
        )
        path = folder / f"n1.{10 + rank}.{rank}.audit.jsonl"
        path.write_text("".join(json.dumps(event) + "\n" for event in events))
    return folder


def write_bench(folder, rows):
    """The sample bench, with these measurements in place of its own."""
    run = shutil.copytree(SAMPLES / "bench-finished", folder)
    record = json.loads((run / "run.json").read_text())
    record["system"] |= {"labels": [], "metadata": {"link_gbps": 400}}
    (run / "run.json").write_text(json.dumps(record))
    usual = {"launch": 1, "phase": "confirm", "collective": "allreduce", "nodes": 2, "ranks": 4}
    usual |= {"bytes": 1024, "config": "default", "status": "ok"}
    (run / "measurements.jsonl").write_text("".join(json.dumps(usual | r) + "\n" for r in rows))
    return run


def curve(slowed=lambda size: 1):
    return {size: (10 + size / 20_000) * slowed(size) for size in (4**n for n in range(3, 15))}


def rows_of(times, **fields):
    return [{"bytes": size, "time_us": time_us, **fields} for size, time_us in times.items()]


def audit_calls(folder):
    yield [write_audit(folder / "audit")]


def compare_calls(folder):
    profile = write_profile(folder, "nccl", env={"NCCL_BUFFSIZE": "8388608"})
    options = ["--pairs=2", "--metric", r"time: (\S+)", "--vary=ranks=2,4"]
    job = ["sh", "-c", NCCL_JOB, write_audit(folder / "audit"), "{ranks}"]
    yield [profile, *options, "--", *job]


def diagnose_calls(folder):
    """Between them, these runs have every kind of finding."""
    heavy_tail = {"raw": {"max_us": [10.0] * 180 + [80.0] * 20}, "n_samples": 200}
    rows = [
        *rows_of(curve(lambda size: 4 if size == MIB else 1)),
        *rows_of(curve(), nodes=4, ranks=8),
        *rows_of(curve(lambda size: 5), nodes=8, ranks=16),
        *rows_of(curve(lambda size: 3 if size >= 4 * MIB else 1), nodes=1, ranks=2),
        {"collective": "broadcast", "time_us": 10.0, **heavy_tail},
        {"collective": "reduce", "status": "wrong"},
        {"collective": "gather", "status": "hung"},
        {"config": "algorithm=ring", "status": "crashed"},
    ]
    yield [write_bench(folder / "bench", rows)]

    (logs := folder / "logs").mkdir()
    for hosts in combinations("abcd", 2):
        times = curve(lambda size, hosts=hosts: 2 if "c" in hosts else 1)
        (logs / f"{''.join(hosts)}.log").write_text(nccl_log(times=times, hosts=hosts))
    cut = nccl_log("all_gather").partition("# Out of bounds")[0]
    (logs / "cut.log").write_text(f"{cut}node-b: Test NCCL failure common.cu:1 'internal error'\n")
    assert invoke("import", logs, "--no-report", "--out", folder / "imported").returncode == 0
    yield [folder / "imported"]


def diff_calls(folder):
    yield [sample(folder, "knobs-skipped"), sample(folder, "knobs-finished")]
    before = write_bench(folder / "before", [{"time_us": 10.0}])
    yield [before, write_bench(folder / "after", [{"status": "crashed"}])]
    other = write_profile(folder, "openmpi", fingerprint={"library": "openmpi-4.1.4"})
    yield [other, sample(folder, "tune-finished")]


def predict_calls(folder):
    rule = ["--add-rule", "--out", folder / "new.json"]
    run = sample(folder, "tune-finished")
    yield [run, "allreduce", "1KiB", "--ranks", 8, *rule]
    yield [run, "allreduce", "64KiB", "--ranks", 4]


def status_calls(folder):
    yield [sample(folder, "tune-finished")]


def traffic_calls(folder):
    yield ["allreduce", "--algorithm", "ring", "--placement", ROOT / "examples/placement.csv"]


def verify_calls(folder):
    document = json.loads((SAMPLES / "tune-finished/profile.json").read_text())
    document |= {"fingerprint": {"library": "openmpi-4.1.4"}, "env": {"UCX_TLS": "sm"}}
    (folder / "profile.json").write_text(json.dumps(document))
    yield [folder / "profile.json", "--replay", SAMPLES / "landscape.csv"]


def whatif_calls(folder):
    yield [*write_traces(folder), write_profile(folder, "nccl"), "--bandwidth", 2]


def workload_calls(folder):
    (folder / "card.yaml").write_text(CARD)
    yield [*write_traces(folder), "--card", folder / "card.yaml"]
    (folder / "calls.csv").write_text("collective,ranks,bytes,count\nallreduce,2,1024,5\n")
    yield [folder / "calls.csv"]


CALLS = {
    "audit": audit_calls,
    "compare": compare_calls,
    "diagnose": diagnose_calls,
    "diff": diff_calls,
    "predict": predict_calls,
    "status": status_calls,
    "traffic": traffic_calls,
    "verify": verify_calls,
    "whatif": whatif_calls,
    "workload": workload_calls,
}


def printed_keys(command, folder):
    return set().union(*(json_keys(command, *call) for call in CALLS[command](folder)))


@pytest.fixture(scope="module")
def commands():
    return command_line()


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_keeps_its_arguments_and_options(commands, name):
    assert_compatible(commands[name], COMMANDS[name])


def test_run_takes_its_options_and_then_a_command(tmp_path):
    options = ["--dry-run", "--strict", "--nodes", 1, "--audit", tmp_path / "audit"]
    result = cli.autotune("run", write_profile(tmp_path, "nccl"), *options, "--", "echo", "job")
    assert result.returncode == 0, result.stderr
    assert "echo job" in result.stdout


def test_one_workload_option_takes_several_files(tmp_path):
    files = [tmp_path / "a.csv", tmp_path / "b.csv"]
    for path, size in zip(files, (1024, 4096), strict=True):
        path.write_text(f"collective,ranks,nodes,bytes,count\nallreduce,4,1,{size},5\n")
    result = invoke("plan", "--replay", SAMPLES / "landscape.csv", "--workload", *files)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(("name", "source"), released("export_formats").items())
def test_an_export_format_is_still_written(tmp_path, monkeypatch, name, source):
    if source == "mpich":
        if not LIBMPICH.exists():
            pytest.skip(f"no {LIBMPICH}: run make test")
        monkeypatch.setenv("AUTOTUNE_LIBMPI", str(LIBMPICH))
    if source == "run":
        paths = [sample(tmp_path, "tune-finished")]
    elif source == "traces":
        paths = write_traces(tmp_path)
    else:
        paths = [write_profile(tmp_path, source, uniform={"allreduce": {"algorithm": "ring"}})]
    out = [] if name == "workload" else ["--out", f"{tmp_path}/out/"]
    result = invoke("export", *paths, "--format", name, *out)

    assert result.returncode == 0, result.stderr
    assert any((tmp_path / "out").iterdir()) if out else result.stdout


@pytest.mark.parametrize("command", CALLS)
def test_json_keeps_its_keys(tmp_path, command):
    assert set(KEYS[command]) - printed_keys(command, tmp_path) == set()


def test_every_released_json_option_has_its_keys_checked():
    with_json = {name for name, command in COMMANDS.items() if "--json" in command["accepts"]}
    assert with_json == set(KEYS) == {*CALLS, "phases"}


def test_key_paths_reach_into_lists_and_tell_findings_apart():
    document = {"a": [{"b": {"c": None}}], "findings": [{"kind": "cliff"}]}
    assert key_paths(document) == {"a", "a[].b", "a[].b.c", "findings", "findings[cliff].kind"}


def test_python_keeps_its_names():
    assert set(PYTHON["names"]) <= set(autotune.__all__) <= set(dir(autotune))
    assert isinstance(autotune.__version__, str)
    assert issubclass(autotune.InputError, autotune.AutotuneError)
    assert issubclass(autotune.AutotuneError, Exception)


@pytest.mark.parametrize("name", PYTHON["signatures"])
def test_a_python_function_keeps_its_signature(name):
    assert_compatible(signature(attrgetter(name)(autotune)), PYTHON["signatures"][name])


def test_a_profile_and_its_rules_keep_their_attributes():
    profile = autotune.load_profile(SAMPLES / "tuned")
    rule = profile.lookup("allreduce", "1KiB", ranks=4, nodes=2)
    objects = {"Profile": profile, "Rule": rule, "Rule.gain": rule.gain}

    assert isinstance(profile, autotune.Profile) and isinstance(rule, autotune.Rule)
    assert isinstance(rule.config, Mapping)
    for owner, names in PYTHON["attributes"].items():
        assert [name for name in names if not hasattr(objects[owner], name)] == [], owner


def test_tune_keeps_its_settings():
    """They are the spec's keys. tests/test_schemas.py keeps the schema equal to the reader."""
    schema = json.loads((ROOT / "schemas" / "spec.schema.json").read_text())
    assert set(PYTHON["settings"]) - set(schema["properties"]) == set()
