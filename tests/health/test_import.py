import csv
import json
from pathlib import Path

import pytest

from autotune.core.landscape import load_landscape
from autotune.profile.document import load_profile
from autotune.runs.folder import RunFolder
from tests.support.cli import assert_refused, invoke
from tests.support.logs import TIMES, landscape_csv, nccl_json, nccl_log, osu_log

RUN = RunFolder(Path("run"))


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(**texts):
    for name, text in texts.items():
        Path(name).write_text(text)


def imports(*arguments, out="run"):
    return invoke("import", *arguments, "--no-report", "--out", out)


def scaled(*factors):
    return {size: round(t * f, 2) for (size, t), f in zip(TIMES.items(), factors, strict=True)}


def exported(folder="run"):
    return invoke("export", folder, "--format", "landscape").stdout


def rules():
    return [(str(r.config), r.min_bytes, r.max_bytes, r.gain) for r in load_profile("run").rules]


def test_an_import_is_an_ordinary_run_folder():
    write(a=nccl_log() + nccl_log("reduce", times={0: 1.0} | TIMES), b=nccl_json())
    result = invoke("import", "a", "b", "--out", "run")
    assert (result.returncode, result.stderr) == (0, "")
    assert "12 rows of 3 runs from 2 files" in result.stdout
    assert "Skipped 1 row of size zero" in result.stdout
    record = RUN.read_record()
    assert (record.kind, record.finished, record.system.labels) == ("import", True, ("imported",))
    assert {(m.source, m.launch) for m in RUN.read_measurements()} == {
        ("a: allreduce", 1),
        ("a: reduce", 1),
        ("b", 2),
    }
    assert [source.name for source in record.sources] == ["a: allreduce", "a: reduce", "b"]
    assert RUN.report_path.exists()
    assert not any(b"hunter2" in path.read_bytes() for path in RUN.path.iterdir())


def test_a_bad_file_is_named_and_the_others_are_kept():
    write(good=nccl_log(), empty="", notes="hello", mpi=osu_log())
    result = imports("good", "empty", "notes", "absent", "mpi=ranks=4")
    assert result.returncode == 0
    for cause in ("empty is empty", "notes is no bench", "absent: no such", "mpi is of mpi, but"):
        assert cause in result.stderr
    assert len(RUN.read_measurements()) == len(TIMES)


def test_nothing_to_import_leaves_nothing():
    write(mpi=osu_log(), notes="hello")
    assert_refused(imports("mpi", "notes"), "--ranks", "notes is no")
    assert_refused(imports("mpi=tree"), "mpi", "knob=value")
    assert_refused(imports("mpi=ranks=many"), "whole number")
    assert not RUN.path.exists()


def test_a_failed_run_with_no_rows_imports():
    write(died=nccl_log().partition("        1024")[0] + "node-b: Test NCCL failure a.cu:1 'x'\n")
    assert invoke("import", "died", "--out", "run").returncode == 0
    (source,) = RUN.read_record().sources
    assert (source.hosts, source.ranks) == (("7f3a", "node-b"), 4)
    assert source.failure == "node-b: Test NCCL failure a.cu:1 'x'"


def test_a_run_is_never_overwritten():
    write(a=nccl_log(), b=nccl_log("reduce"))
    imports("a")
    before = exported()
    assert_refused(imports("b"), "never overwritten")
    assert exported() == before


def test_folders_patterns_and_names_with_an_equals_sign():
    for folder in ("n=2", "n=4"):
        Path(folder).mkdir()
        Path(folder, "osu.txt").write_text(osu_log())
    imports("n=2", "n=4/*.txt=ranks=4;nodes=4", "n=2/osu.txt", "--ranks", 2, "--nodes", 2)
    assert {(m.source, m.cell.nodes, m.cell.ranks, m.launch) for m in RUN.read_measurements()} == {
        ("n=2/osu.txt", 2, 2, 1),
        ("n=4/osu.txt", 4, 4, 1),
    }


def test_export_gives_every_row_back_and_round_trips():
    slow, tree = scaled(3, 3, 3, 3), scaled(0.5, 0.5, 2, 2)
    write(a=nccl_log(), b=nccl_log(times=slow), tree=nccl_log(times=tree, wrong=[1024]))
    imports("a", "b", "tree=algorithm=tree")
    rows = list(csv.DictReader(exported().splitlines()))
    assert sorted((r["config"], int(r["bytes"]), float(r["time_us"])) for r in rows) == sorted(
        (config, *row)
        for config, times in (("default", TIMES), ("default", slow), ("algorithm=tree", tree))
        for row in times.items()
    )
    write(back=exported())
    imports("back", out="again")
    assert exported("again") == exported()
    # A replay takes the repeats' median, and never a time with wrong data.
    smallest = min(load_landscape(Path("back")).times.items())[1]
    assert {str(config): t.time_us for config, t in smallest.items()} == {"default": 43}


def test_a_landscape_comes_back_letter_for_letter():
    write(table=landscape_csv())
    imports("table")
    assert exported() == landscape_csv()


def test_a_sweep_gives_unconfirmed_rules_that_verify_confirms():
    write(auto=nccl_log(), tree=nccl_log(times=scaled(0.5, 0.5, 0.99, 2)))
    assert "1 rule, unconfirmed" in imports("auto", "tree=algorithm=Tree;protocol=LL").stdout
    assert rules() == [("algorithm=tree;protocol=ll", 512, 8191, None)]
    assert "unconfirmed" in invoke("show", "run").stdout
    write(truth=exported())
    assert invoke("verify", "run", "--replay", "truth", "--prune", "sure.json").returncode == 0
    confirmed = json.loads(Path("sure.json").read_text())
    assert confirmed["rules"][0]["evidence"]["speedup"] == pytest.approx(2, rel=0.1)
    assert "imported" not in confirmed["labels"]


FAST = nccl_log(times=scaled(0.5, 0.5, 0.5, 0.5))


@pytest.mark.parametrize(
    ("text", "label", "reason"),
    [
        (FAST, "algorithm=spiral", '"spiral" is not known'),
        (nccl_log(times=scaled(0.5, 0.5, 0.5, 0.5), wrong=[1024]), "algorithm=tree", "wrong data"),
        (FAST.partition("       16384")[0], "algorithm=tree", "failed"),
    ],
    ids=["unknown", "wrong", "died"],
)
def test_no_rule_for_what_cannot_run_or_be_trusted(text, label, reason):
    write(auto=nccl_log(), fast=text)
    assert reason in imports("auto", f"fast={label}").stderr
    assert rules() == []


def test_no_rule_for_what_died_elsewhere_before_its_first_row():
    write(auto=nccl_log(), fast=FAST, died=FAST.partition("        1024")[0])
    imports("auto=default", "fast", "died", "--config", "algorithm=tree")
    assert rules() == []


def test_no_rule_where_repeats_disagree():
    write(a=nccl_log() * 2, b=FAST + nccl_log(times=scaled(1.1, 1.1, 1.1, 1.1)))
    imports("a", "b=algorithm=tree")
    assert rules() == []


def test_a_sweep_with_no_default_says_so():
    write(fast=FAST)
    assert "FILE=default" in imports("fast", "--config", "algorithm=tree").stderr


def test_an_osu_sweep_deploys_once_its_library_is_named():
    write(auto=osu_log(), ring=osu_log(times=scaled(1, 1, 1, 0.5)))
    arguments = ("auto", "ring=algorithm=ring", "--ranks", 4, "--nodes", 1)
    assert "--library" in imports(*arguments, out="unnamed").stderr
    imports(*arguments, "--library", "openmpi-5.0.7")
    assert rules() == [("algorithm=ring", 32768, 131071, None)]
    assert invoke("export", "run", "--format", "ompi-rules").returncode == 0
