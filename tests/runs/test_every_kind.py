"""Every kind of run folder, against every command that reads one."""

import json
import re
import shlex
import shutil

import pytest

from autotune.runs.record import RunKind
from tests.support.cli import ROOT, assert_refused, invoke
from tests.support.kineto import overlapped
from tests.support.landscapes import write_landscape

KINDS = [kind.value for kind in RunKind]
WITH_PROFILE = {"tune", "import"}
CELL = "allreduce 4KiB --ranks 4"
# Each command, and the kinds that it can use. It must refuse the others in plain words.
READERS = {
    "status {run}": KINDS,
    "report {run}": KINDS,
    "report {run} --format csv": KINDS,
    "diagnose {run}": KINDS,
    "diff {run} {run}": KINDS,
    "export {run} --format landscape": KINDS,
    "traffic allreduce --algorithm ring --placement {placement} --out {run}": KINDS,
    "tune --replay {landscape} --budget 1s --no-report --from {run} --out {run}/next": KINDS,
    f"predict {{run}} {CELL}": {*WITH_PROFILE, "verify"},
    "show {run}": WITH_PROFILE,
    f"explain {{run}} {CELL}": WITH_PROFILE,
    "merge {run} {run}": WITH_PROFILE,
    "export {run} --format ompi-rules": WITH_PROFILE,
    "run {run} --dry-run -- true": WITH_PROFILE,
    "verify {run} --replay {landscape} --budget 2s": WITH_PROFILE,
    "whatif {trace} {run}": WITH_PROFILE,
}
HEADLINES = {
    "tune": r"x faster on average in \d+ of \d+ cells",
    "bench": "No problem found",
    "verify": "Verification passed",
    "phases": "problems? found",
    "import": "Unconfirmed: ",
}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    root = tmp_path_factory.mktemp("kinds")
    landscape = write_landscape(root / "l.csv", {"rabenseifner": 0.5})
    overlapped().save(root)
    replay = ("--replay", landscape, "--budget", "5s")
    for kind, *arguments in (
        ("tune", *replay, "--no-report"),
        ("bench", *replay, "--no-report"),
        ("verify", root / "tune", *replay),
        ("import", landscape, "--no-report"),
    ):
        assert invoke(kind, *arguments, "--out", root / kind).returncode == 0
    shutil.copytree(ROOT / "tests/formats/v2/phases", root / "phases")  # It needs real ranks.
    return root


@pytest.fixture
def run(made, tmp_path, kind):
    return shutil.copytree(made / kind, tmp_path / kind)


def headline(run):
    assert invoke("report", run).returncode == 0
    return re.search(r"<h1[^>]*>(.*?)</h1>", (run / "report.html").read_text(), re.DOTALL)[1]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("command", READERS)
def test_a_command_reads_it_or_says_why_not(made, run, kind, command):
    files = {"landscape": made / "l.csv", "trace": made / "rank0.json", "run": run}
    files["placement"] = ROOT / "examples/placement.csv"
    result = invoke(*(word.format(**files) for word in command.split()))

    if kind in READERS[command]:
        assert result.returncode == 0 and result.stdout, result.stderr
    else:
        assert_refused(result, str(run))


@pytest.mark.parametrize("kind", KINDS)
def test_it_says_what_it_is(run, kind):
    status = json.loads(invoke("status", run, "--json").stdout)

    assert json.loads((run / "run.json").read_text())["kind"] == kind
    assert re.search(HEADLINES[kind], headline(run))
    assert status["state"] == "finished"
    assert invoke(*shlex.split(status["next"])[1:]).returncode == 0
    assert (run / "profile.json").exists() == (kind in WITH_PROFILE)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("command", ["tune", "bench", "verify", "import"])
def test_only_its_own_command_may_continue_it(made, run, kind, command):
    replay = ("--replay", made / "l.csv", "--budget", "5s")
    arguments = {"verify": (made / "tune", *replay), "import": (made / "l.csv",)}
    before = (run / "measurements.jsonl").read_bytes()
    result = invoke(command, *arguments.get(command, replay), "--out", run)

    if command == kind and RunKind(kind).can_resume:
        assert result.returncode == 0 and "already finished" in result.stderr
    else:
        assert_refused(result, "Choose another --out")
    assert (run / "measurements.jsonl").read_bytes() == before


@pytest.mark.parametrize("kind", sorted(WITH_PROFILE))
def test_a_lost_profile_is_rebuilt_by_the_command_that_status_names(run, kind):
    profile = (run / "profile.json").read_text()
    (run / "profile.json").unlink()
    advised = json.loads(invoke("status", run, "--json").stdout)["next"]

    assert invoke(*shlex.split(advised)[1:]).returncode == 0
    assert (run / "profile.json").read_text() == profile
    assert re.search(HEADLINES[kind], headline(run))


@pytest.mark.parametrize("kind", ["tune"])
def test_tune_rebuilds_a_lost_profile_too(made, run):
    (run / "profile.json").unlink()
    result = invoke("tune", "--replay", made / "l.csv", "--budget", "5s", "--out", run)

    assert result.returncode == 0, result.stderr
    assert (run / "profile.json").read_text() == (made / "tune/profile.json").read_text()


def cut_in_half(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize("kind", KINDS)
def test_lost_measurements_are_announced(run, kind):
    cut_in_half(run / "measurements.jsonl")

    assert "Measurements are missing" in headline(run)
    for command in ("report", "diagnose", "export --format landscape"):
        assert "measurements that the run stored" in invoke(*command.split(), run).stderr


@pytest.mark.parametrize("kind", ["tune"])
def test_no_profile_is_made_from_half_of_the_measurements(run):
    cut_in_half(run / "measurements.jsonl")
    (run / "profile.json").unlink()

    assert_refused(invoke("report", run), "cannot be rebuilt")
    assert not (run / "profile.json").exists()


@pytest.mark.parametrize("kind", ["tune"])
@pytest.mark.parametrize(
    "change",
    [
        {"time_us": -1},
        {"time_us": "12"},
        {"time_us": 0},
        {"cost_s": None},
        {"ranks": 0},
        {"bytes": "4096"},
        {"collective": "nope"},
        {"config": "a;b"},
        {"env": ["A"]},
        {"raw": {"max_us": ["x"]}},
    ],
    ids=str,
)
def test_a_bad_value_in_the_journal_is_named_by_line(run, change):
    first, *rest = (run / "measurements.jsonl").read_text().splitlines(keepends=True)
    (run / "measurements.jsonl").write_text(
        json.dumps(json.loads(first) | change) + "\n" + "".join(rest)
    )
    assert_refused(invoke("report", run), "line 1 is damaged")


@pytest.mark.parametrize("sample", ["v1/tune-finished", "v2/tune-finished"])
def test_no_key_of_a_record_can_be_lost_or_spoilt_for_a_traceback(tmp_path, sample):
    def spoilt(part):
        for key, value in part.items():
            yield {k: v for k, v in part.items() if k != key}
            yield part | {key: "?"}
            if isinstance(value, dict) and key != "system":
                yield from (part | {key: inner} for inner in spoilt(value))

    run = shutil.copytree(ROOT / "tests/formats" / sample, tmp_path / "run")
    replay = ("--replay", ROOT / "tests/formats/v1/landscape.csv", "--no-report", "--budget", "2s")
    for record in spoilt(json.loads((run / "run.json").read_text())):
        for command in (("status", run), ("tune", *replay, "--out", run)):
            (run / "run.json").write_text(json.dumps(record))
            result = invoke(*command)
            if result.returncode == 2:
                assert_refused(result, str(run))
