import subprocess
from pathlib import Path

import pytest

from autotune.libraries.openmpi.rules import RULES_PATH
from tests.profile.samples import EVIDENCE, document, rule, write
from tests.support.cli import assert_refused, invoke


@pytest.fixture
def path(tmp_path):
    confirmed = rule(evidence=EVIDENCE | {"measured_bytes": [1024, 4096]})
    by_hand = rule(nodes=2, ranks=8, config={"algorithm": "ring"})
    return write(tmp_path, document(confirmed, by_hand, labels=["oversubscribed"]))


def test_show(path):
    text = " ".join(invoke("show", path.parent).stdout.split())
    assert "allreduce 1 4 1 KiB to <64 KiB rabenseifner 1.50x (1.25 to 1.75)" in text
    assert "allreduce 2 8 1 KiB to <64 KiB ring unconfirmed" in text
    assert "Oversubscribed" in text


@pytest.mark.parametrize(
    ("call", "verdict", "reason"),
    [
        (
            "allreduce 1KiB --ranks 4",
            "rabenseifner",
            "in 3 fresh launches, measured at 1 KiB, 4 KiB",
        ),
        ("all_reduce 65535 --ranks 8", "ring", "Evidence: none"),
        ("allreduce 64KiB --ranks 4", "default", "No rule covers this size"),
        ("allreduce 1KiB --ranks 8 --nodes 1", "default", "No rule covers this scale"),
        ("bcast 1KiB --ranks 4", "default", "No rule covers broadcast"),
    ],
)
def test_explain(path, call, verdict, reason):
    result = invoke("explain", path, *call.split())
    assert result.returncode == 0
    assert result.stdout.splitlines()[0].endswith(f": {verdict}") and reason in result.stdout


def test_the_reach_of_a_rules_evidence_is_shown(tmp_path):
    reach = {"checked_bytes": [2048], "gains_only_in": "a warm heap"}
    path = write(tmp_path, document(rule(evidence=EVIDENCE | reach)))
    explained = invoke("explain", path, "allreduce", "1K", "--ranks", 4).stdout
    assert "no slower at 2 KiB" in explained and "gains only in a warm heap" in explained
    assert "(1.25 to 1.75), only in a warm heap" in invoke("show", path).stdout


def test_two_layouts_need_nodes(tmp_path):
    path = write(tmp_path, document(rule(), rule(nodes=2)))
    assert_refused(invoke("explain", path, "allreduce", "1K", "--ranks", 4), "--nodes")
    assert_refused(invoke("export", path, "--format", "ompi-rules"), "--nodes")


def test_exported_variables_survive_a_shell(tmp_path):
    awkward = 'it\'s "a" $HOME `echo b` \\; c'
    path = write(tmp_path / awkward, document(env={"NOTE": awkward}))
    exports = invoke("export", path, "--format", "env").stdout
    script = f"{exports}printenv NOTE; printenv {RULES_PATH}"
    note, rules = subprocess.check_output(["sh", "-c", script], text=True).splitlines()
    assert note == awkward
    assert Path(rules).read_text() == invoke("export", path, "--format", "ompi-rules").stdout


def test_an_export_warns_as_run_does(path, tmp_path):
    result = invoke("export", path, "--format", "ompi-rules")
    assert "non-commutative" in result.stderr and "warning" not in result.stdout
    assert "no rule is for 3 nodes" in invoke("export", path, "--format=env", "--nodes=3").stderr
    replayed = write(tmp_path / "replay", document(labels=["replayed"]))
    assert "Replayed" in invoke("export", replayed, "--format", "env").stderr
