"""Rules that need matching datatypes, by every route that makes or uses a rule."""

import json

import pytest

import autotune
from autotune.profile.document import load_profile
from tests.profile.samples import document, rule, write
from tests.support.cli import assert_refused, invoke
from tests.support.landscapes import write_landscape
from tests.support.logs import TIMES, osu_log

FLAG = "--assume-matching-types"
RATIOS = {"scatter_allgather": 0.3, "binomial": 0.6}


def broadcast(**config):
    return rule(collective="broadcast", config=config)


def algorithms(path):
    return {r.config["algorithm"] for r in load_profile(path).rules}


@pytest.mark.parametrize(
    "command", [("show",), ("export", "--format=env"), ("run", "--dry-run", "--", "true")]
)
def test_a_profile_with_such_a_rule_is_used_with_a_warning(tmp_path, command):
    def warnings(name, *rules, **changes):
        result = invoke(
            command[0], write(tmp_path / name, document(*rules, **changes)), *command[1:]
        )
        assert result.returncode == 0 and result.stdout
        return result.stderr

    segmented = broadcast(algorithm="pipeline", segment_bytes=1024)
    older = warnings("older", segmented)
    assert "one datatype" in older and "tune again" in older
    assumed = warnings("assumed", segmented, assumptions=["assume_matching_types"])
    assert "one datatype" in assumed and FLAG in assumed and "tune again" not in assumed
    assert "one datatype" not in warnings("whole", broadcast(algorithm="pipeline"))


@pytest.mark.parametrize(("version", "warns"), [("4.1.4", True), ("5.0.7", False), (None, True)])
def test_a_flaw_of_one_series_is_warned_of_unless_another_was_tuned(tmp_path, version, warns):
    bruck = rule(collective="alltoall", config={"algorithm": "modified_bruck"})
    fingerprint = {"library": f"openmpi-{version}"} if version else {}
    result = invoke("show", write(tmp_path, document(bruck, fingerprint=fingerprint)))
    assert ("one datatype" in result.stderr) == warns


def test_a_merged_profile_keeps_only_what_all_assumed(tmp_path):
    both = ["assume_commutative", "assume_matching_types"]
    first = write(tmp_path / "a", document(assumptions=both))
    second = write(tmp_path / "b", document(rule(ranks=8), assumptions=both[1:]))
    invoke("merge", first, second, "--out", tmp_path / "merged.json")
    assert load_profile(tmp_path / "merged.json").assumptions == ("assume_matching_types",)


@pytest.mark.parametrize(("flags", "best"), [([], "binomial"), ([FLAG], "scatter_allgather")])
def test_import_suggests_the_best_that_is_allowed(tmp_path, flags, best):
    files = []
    for name, ratio in {"default": 1, **RATIOS}.items():
        path = tmp_path / f"{name}.log"
        path.write_text(osu_log("Broadcast", {size: t * ratio for size, t in TIMES.items()}))
        files.append(f"{path}=algorithm={name}" if name in RATIOS else path)
    out, where = tmp_path / "run", ["--ranks=4", "--nodes=1", "--library=openmpi-5.0.7"]
    result = invoke("import", *files, *where, *flags, "--no-report", "--out", out)
    assert algorithms(out) == {best}
    assert (FLAG in result.stdout + result.stderr) == (not flags)


def replayed(folder, **settings):
    path = write_landscape(folder / "l.csv", RATIOS, collectives=["broadcast"], ranks=(4, 8))
    autotune.tune(folder / "run", replay=path, budget="20s", report=False, **settings)
    return folder / "run"


def add_rule(run, out):
    return invoke("predict", run, "broadcast", "48KiB", "--ranks=16", "--add-rule", "--out", out)


def test_a_replay_holds_nothing_back_but_predict_does(tmp_path):
    run, out = replayed(tmp_path), tmp_path / "new.json"
    assert algorithms(run) == {"scatter_allgather"}
    assert_refused(add_rule(run, out), FLAG)
    record = json.loads((run / "run.json").read_text())
    del record["spec"]["replay"]
    (run / "run.json").write_text(json.dumps(record))
    add_rule(run, out)
    assert load_profile(out).lookup("broadcast", "48KiB", ranks=16).config == {
        "algorithm": "binomial"
    }


def test_the_assumption_allows_the_rule_and_stays_in_the_profile(tmp_path):
    add_rule(replayed(tmp_path, assume_matching_types=True), tmp_path / "new.json")
    profile = load_profile(tmp_path / "new.json")
    assert (
        profile.lookup("broadcast", "48KiB", ranks=16).config["algorithm"] == "scatter_allgather"
    )
    assert profile.assumptions == ("assume_matching_types",)
