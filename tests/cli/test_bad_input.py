"""Bad input gets one message and status 2, and changes nothing on the disk."""

from pathlib import Path

import pytest

from tests.profile.samples import document, write
from tests.support.cli import assert_refused, autotune, invoke

LANDSCAPE = """collective,nodes,ranks,bytes,config,time_us
allreduce,1,4,1024,default,20
allreduce,1,4,1024,algorithm=ring,10
"""
TUNE = "tune --replay times.csv --no-report --strategy exhaustive --out out"


@pytest.fixture(autouse=True)
def user_s_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("times.csv").write_text(LANDSCAPE)
    Path("bad.yaml").write_text("# mine\ncolour: red\n")
    write(Path("good"), document())


def everything():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("tuen", "tuen"),
        (f"{TUNE} --bugdet 9s", "--budget"),
        (f"{TUNE} --budget soon", "--budget"),
        (f"{TUNE} --sizes 4XB", "--sizes"),
        (f"{TUNE} --sizes 1MiB:1KiB", "backwards"),
        (f"{TUNE} --sizes 8B", "no cell"),
        (f"{TUNE} --ranks 1", "--ranks"),
        (f"{TUNE} --ranks 2,x", "--ranks"),
        (f"{TUNE} --seed -1", "--seed"),
        (f"{TUNE} --collectives alreduce", 'Did you mean "allreduce"'),
        (f"{TUNE} --backend gloo", "--backend"),
        (f"{TUNE} bad.yaml", "bad.yaml, line 2"),
        (f"{TUNE} absent.yaml", "no such spec"),
        (f"{TUNE} --cluster bad.yaml", "bad.yaml, line 2"),
        ("tune --space bad.yaml", "bad.yaml, line 2"),
        ("tune --replay bad.yaml", "no column"),
        ("tune --replay good", "is a folder"),
        (f"{TUNE} --out times.csv", "is a file"),
        (f"{TUNE} --out good", "already has a profile.json"),
        ("show absent", "no such profile"),
        ("show bad.yaml", "not valid JSON"),
        ("explain good allreduce big --ranks 4", "not a size"),
        ("explain good allreduce 1K", "--ranks"),
        ("explain good allreduce 1K --ranks 2 --nodes 4", "--nodes 4"),
        ("export good --format ompi", "ompi-rules"),
        ("export good --format landscape", "not a run folder"),
        ("report good", "not a run folder"),
    ],
)
def test_refused(command, words):
    before = everything()
    assert_refused(result := invoke(*command.split()), words)
    assert result.stdout == ""
    assert everything() == before


def test_a_bad_profile_starts_nothing():
    assert_refused(autotune("run", "bad.yaml", "--", "touch", "started"), "bad.yaml")
    assert not Path("started").exists()


def test_a_run_folder_is_never_overwritten():
    assert invoke(*TUNE.split()).returncode == 0
    records = [Path("out", name) for name in ("profile.json", "measurements.jsonl", "run.json")]
    before = [path.read_bytes() for path in records]
    assert "already finished" in invoke(*TUNE.split()).stderr
    assert_refused(invoke(*TUNE.split(), "--seed", 1), "--out")
    Path("times.csv").write_text(LANDSCAPE.replace(",10", ",30"))
    assert_refused(invoke(*TUNE.split()), "--out")
    assert [path.read_bytes() for path in records] == before
