"""`autotune trace` on programs that are not torch, against NCCL's own log."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from autotune.workloads.reading import read_workload
from tests.support.cli import BIN, ROOT, autotune, invoke
from tests.support.deploying import make_bundle, nccl_document
from tests.support.tuning_log import logged_calls
from tests.support.workload_files import counts

THREADED = sys.executable, Path(__file__).with_name("threaded_job.py")
CALLS = [
    [collective, size]
    for collective in ("allreduce", "allgather", "reduce_scatter", "broadcast", "reduce")
    for size in (1024, 2**20, 2**20, 2**28)
]


def trace_threads(nccl, *options, steps=(), **env):
    env = nccl.env | {"PYTHONPATH": f"{ROOT}:{nccl.env['PYTHONPATH']}"} | env
    done = autotune("trace", *options, "--", *THREADED, *steps, env=env, cwd=nccl.folder)
    assert done.returncode == 0, done.stderr
    return done.stderr


def test_a_bundle_records_what_nccl_logs_and_changes_no_choice(nccl):
    nccl.needs(2, 27)
    bundle, out = make_bundle(nccl.folder / "run", nccl_document()), nccl.folder / "trace"
    tracing = BIN / "python", "-S", bundle / "autotune.pyz", "trace", "--out", out
    traced = nccl.job(CALLS, nodes=2, wrapper=[*tracing, "--only-ranks=0,3", "--"])
    assert "Traced 2 ranks (nccl-profiler)" in traced.stderr and "warning" not in traced.stderr
    assert traced.calls == nccl.job(CALLS, nodes=2).calls

    logged = logged_calls("".join(path.read_text() for path in traced.logs), 4)
    expected = Counter((name, 4, size, 2, *choice) for name, size, *choice in logged)
    assert expected.total() == len(CALLS) and len({each[4:] for each in expected}) > 3
    workload = read_workload([out])
    if (2, 29) <= nccl.version < (2, 32):  # These tell no profiler how a broadcast ran.
        expected = Counter({each: n for each, n in expected.items() if each[0] != "broadcast"})
    assert [(each.rank, each.ran) for each in workload.traces] == [(0, expected), (3, expected)]
    assert counts(out) == Counter((name, 4, size) for name, size in CALLS)

    shown = json.loads(invoke("workload", out, "--json").stdout)["choices"]
    assert {tuple(each.values())[:-1] for each in shown} == set(expected)


def test_threads_lose_no_call_and_a_sites_profiler_is_named(nccl):
    nccl.needs(2, 27)
    theirs = nccl.folder / "libnccl-profiler.so"
    compiling = ["cc", "-shared", "-xc", "-", "-o", theirs]
    subprocess.run(compiling, input=b"char ncclProfiler_v5[48];", check=True)
    said = trace_threads(nccl, steps=[300], LD_LIBRARY_PATH=str(nccl.folder))
    assert "Traced 4 ranks" in said and f"trace with NCCL_PROFILER_PLUGIN={theirs}\n" in said
    traces = read_workload([nccl.folder / "trace"]).traces
    assert [trace.rank for trace in traces] == [0, 1, 2, 3]
    for trace in traces:
        found = {call[:4]: usage.count for call, usage in trace.calls.items()}
        assert found == {("allreduce", 4, 4096, 1): 300, ("allgather", 2, 2**20, 1): 300}


def test_an_endless_job_is_ended_and_its_record_is_bounded(nccl):
    nccl.needs(2, 27)
    said = trace_threads(nccl, "--stop", "--steps=1000000")
    assert "first 100,000 calls" in said
    [record] = (nccl.folder / "trace").iterdir()
    assert len(record.read_bytes().splitlines()) == 100_001


@pytest.mark.parametrize("cause", ["an old version", "nccl.conf"])
def test_where_the_profiler_cannot_run_the_log_is_the_trace(nccl, cause):
    if (cause == "an old version") != (nccl.version < (2, 27)):
        pytest.skip("this version has the other cause")
    (conf := nccl.folder / "nccl.conf").write_text("NCCL_PROFILER_PLUGIN=theirs\n")
    file = str(conf) if cause == "nccl.conf" else os.devnull
    said = trace_threads(nccl, steps=[3], NCCL_CONF_FILE=file)
    assert ("is theirs, and that stays" if cause == "nccl.conf" else "2.27 or later") in said
    assert counts(nccl.folder / "trace") == {("allreduce", 4, 4096): 3, ("allgather", 2, 2**20): 3}
