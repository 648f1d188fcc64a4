import json

import pytest

from autotune.core.spec import Spec
from autotune.health.bench import ROUNDS, run_bench
from autotune.health.diagnosis.tails import tails
from autotune.launchers.cluster import Cluster
from autotune.runs.folder import RunFolder
from tests.support.cli import assert_refused, invoke
from tests.support.formula import stop_when
from tests.support.landscapes import SIZES, write_landscape
from tests.support.mpi import open_mpi


@pytest.fixture
def landscape(tmp_path):
    return write_landscape(tmp_path / "landscape.csv", {"ring": 0.5})


def test_a_replay_measures_only_the_default_and_writes_a_report(tmp_path, landscape):
    folder = RunFolder(tmp_path / "run")
    result = invoke("bench", "--replay", landscape, "--check", "--out", folder.path)
    assert result.returncode == 0, result.stderr
    assert all(word in result.stdout for word in ("Bus GB/s", "No alarms", "Replayed"))
    measurements = folder.read_measurements()
    assert len(measurements) == ROUNDS * len(SIZES)
    assert not any(m.config for m in measurements)
    assert folder.read_record().kind == "bench"
    assert folder.report_path.exists()
    assert not folder.profile_path.exists()


def test_a_small_budget_is_kept_and_its_gaps_are_named(tmp_path, landscape):
    options = ("bench", "--replay", landscape, "--no-report", "--out", tmp_path / "run")
    assert "4 cells unmeasured" in invoke(*options, "--budget", "0.11s").stderr
    assert RunFolder(tmp_path / "run").read_record().spent_s <= 0.11 + 1e-9
    assert "warning" not in invoke(*options, "--budget", "10s").stderr


def test_a_stopped_run_continues(tmp_path, landscape):
    folder, spec = RunFolder(tmp_path / "run"), Spec(replay=landscape)
    after_two_rounds = stop_when(lambda progress: progress.measurements > 2 * len(SIZES))

    run_bench(spec, Cluster(), folder.path, after_two_rounds)
    assert not folder.read_record().finished
    run_bench(spec, Cluster(), folder.path)
    assert folder.read_record().finished
    assert len(folder.read_measurements()) == ROUNDS * len(SIZES) + 1


@pytest.mark.parametrize(
    ("first", "second"),
    [("bench", "tune"), ("tune", "bench"), ("import", "tune"), ("import", "bench")],
)
def test_a_folder_is_continued_only_by_its_own_command(tmp_path, landscape, first, second):
    out = tmp_path / "run"
    options = ("--replay", landscape, "--budget", "0.5s", "--no-report", "--out", out)
    own = (landscape, "--out", out) if first == "import" else options
    assert invoke(first, *own).returncode == 0
    before = RunFolder(out).journal_path.read_bytes()
    assert_refused(invoke(second, *options), f"`autotune {first}`", "another --out")
    assert RunFolder(out).journal_path.read_bytes() == before


@pytest.mark.live
def test_real_ranks_give_enough_calls_for_tails(tmp_path, monkeypatch):
    monkeypatch.setattr("autotune.health.bench.ROUNDS", 2)  # Each launch costs a second or two.
    cluster, folder = tmp_path / "cluster.yaml", RunFolder(tmp_path / "run")
    cluster.write_text(json.dumps(open_mpi().cluster()))
    result = invoke(
        *("bench", "--backend", "openmpi", "--cluster", cluster, "--ranks", 2, "--budget", "2m"),
        *("--collectives", "allreduce", "--sizes", "1KiB,16KiB", "--no-report"),
        *("--out", folder.path),
    )
    assert result.returncode == 0, result.stderr
    assert "P99" in result.stdout
    measurements = folder.read_measurements(with_raw=True)
    assert len({m.launch for m in measurements}) == 2
    assert not any(m.config for m in measurements)
    assert [tail.p50_us <= tail.p99_us for tail in tails(measurements).values()] == [True, True]
