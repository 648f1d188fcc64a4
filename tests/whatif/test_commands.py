import json

import pytest

from tests.support.cli import assert_refused, invoke
from tests.support.kineto import Trace, blocking_pair, described, overlapped

CARD = """
workload:
  model:
    precision: bf16
    model_arch:
      {num_params: 2e7, num_params_embedding: 0, num_layers: 2, num_heads: 4, head_dim: 64}
  data: {batch_size: 4, seq_len: 512}
  hardware: {xpu_spec: {model: a100, total_count: 2}}
"""


def answer(*arguments):
    result = invoke(*arguments, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_json_has_one_entry_for_each_call_and_null_for_what_is_unknown(tmp_path):
    trace = Trace(backend="mpi").blocking(0, 10, 64).blocking(40, 50, 64, ranks=None)
    trace.event("cpu_op", "record_param_comms", 20, 30, args=described(64) | {"dtype": "Int"})
    found = answer("workload", trace.save(tmp_path))
    calls = [
        [call[key] for key in ("collective", "ranks", "bytes", "count")] for call in found["calls"]
    ]
    assert calls == [["allreduce", None, 64, 1], ["allreduce", 2, 64, 2]]
    assert found["waiting"] is None
    assert "all ranks" in found["unknown"]["waiting"]


def test_the_terminal_ends_in_the_verdict(tmp_path):
    paragraphs = invoke("workload", *blocking_pair(tmp_path)).stdout.split("\n\n")
    assert paragraphs[-1].startswith("Tuning could save at most 40.0% of a step.")
    assert "Unknown (SM share)" in paragraphs[-2]


def test_the_page_is_offline_and_keeps_text_as_text(tmp_path):
    trace = overlapped(deviceProperties=[{"name": "<script>x</script>"}]).save(tmp_path)
    card, page = tmp_path / "card.yaml", tmp_path / "job.html"
    card.write_text(CARD)
    assert invoke("workload", trace, "--card", card, "--html", page).returncode == 0
    text = page.read_text()
    assert "at most 30.0%" in text and "this job</text>" in text
    assert "&lt;script&gt;" in text and "<script" not in text and "://" not in text
    assert_refused(invoke("workload", trace, "--html", trace), "is no page")


def test_a_list_is_explained_but_cannot_be_simulated(tmp_path):
    calls = tmp_path / "calls.csv"
    calls.write_text("collective,ranks,bytes,count\nallreduce,2,1024,5\n")
    result = invoke("workload", calls, "--html", tmp_path / "job.html")
    assert "Share (guess)" in result.stdout and "could save is unknown" in result.stdout
    assert_refused(invoke("whatif", calls, "--bandwidth", 2), "no timeline", "autotune trace")


@pytest.mark.parametrize("factor", ["0", "-1", "nan", "inf"])
def test_a_bad_factor_is_refused(tmp_path, factor):
    assert_refused(
        invoke("whatif", *blocking_pair(tmp_path), "--bandwidth", factor), "--bandwidth"
    )


def test_whatif_takes_a_run_or_its_profile(tmp_path):
    landscape, run = tmp_path / "landscape.csv", tmp_path / "run"
    landscape.write_text(
        "system,library,collective,nodes,ranks,bytes,config,time_us\n"
        "s,openmpi,allreduce,1,2,1048576,default,400\n"
        "s,openmpi,allreduce,1,2,1048576,algorithm=ring,200\n"
    )
    tuned = invoke("tune", "--replay", landscape, "--seed", 1, "--no-report", "--out", run)
    assert tuned.returncode == 0, tuned.stderr
    traces = blocking_pair(tmp_path)
    for source, basis in ((run, "measured"), (run / "profile.json", "its rule's gain")):
        found = answer("whatif", *traces, source)
        assert found["projected_step_us"] == pytest.approx(800, rel=0.03)
        assert (found["label"], found["calls"][0]["basis"]) == ("projection", basis)
        assert any("Replayed from recorded times" in note for note in found["notes"])
    text = invoke("whatif", *blocking_pair(tmp_path, size=64), run).stdout
    assert "No measurement covers 2 calls" in text
    assert "Projection: a step stays the same" in text
    assert_refused(invoke("whatif", run / "profile.json"), "traces before it")
