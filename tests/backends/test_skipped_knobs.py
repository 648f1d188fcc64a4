"""Every knob is either searched or listed with a reason."""

import re

from autotune.backends.registry import backend_for
from autotune.core.spec import Spec
from autotune.launchers.cluster import Cluster
from autotune.report.html import report_page
from autotune.report.skipped import skipped_in_brief
from autotune.report.verdict import verdict
from autotune.report.view.summary import summarise
from autotune.runs.folder import RunFolder
from tests.support.formula import Formula, tune
from tests.support.nccl_probe import probe_facts

SPACE = """library: nccl
per_call: {allreduce: [{algorithm: ring, protocol: simple, channels: [0, 4]}]}
launch:
  - {name: OPEN, values: [1, 2], also: {2: {OWN: 1}}}
  - {name: OWN, values: 1}
  - {name: LOCKED, values: 1}
  - {name: NEW, values: 1, since: "9.0"}
  - {name: FAR, values: 1, when: network}
  - {name: FAST, values: 1, when: infiniband}
  - {name: MISSPELT, values: 1, when: netwrok}
  - {name: NCCL_MAX_CTAS, values: [2, 8, 16]}
"""


def runner(tmp_path, version="2.28.9", **settings):
    (tmp_path / "space.yaml").write_text(SPACE)
    spec = Spec(backend="nccl", ranks=2, **{"space": tmp_path / "space.yaml", **settings})
    cluster = Cluster(env={"CUDA_VISIBLE_DEVICES": "0,1", "OWN": "3"}, locked=["locked"])
    return backend_for(spec, cluster, tmp_path).runner(None, probe_facts(f"nccl-{version}"))


def test_each_skipped_knob_or_value_has_its_reason(tmp_path):
    found = runner(tmp_path, max_channels=4)

    assert {k.name: k.values for k in found.launch_knobs()} == {
        "OPEN": ["1"],
        "NCCL_MAX_CTAS": ["2"],
    }
    assert found.skipped_knobs() == {
        "The site sets OWN": ["OPEN=2"],
        "Set by the site": ["OWN"],
        "Locked in the cluster file": ["LOCKED"],
        "Not in nccl-2.28.9": ["NEW"],
        "The run is on one node": ["FAR", "FAST"],
        '"when: netwrok" means nothing for nccl': ["MISSPELT"],
        "Above --max-channels": ["NCCL_MAX_CTAS=8,16"],
    }


def test_knobs_that_were_not_asked_for_or_do_not_exist_are_listed(tmp_path):
    skipped = runner(tmp_path, knobs="channels,nccl_max_ctas,far,typo").skipped_knobs()

    assert skipped == {
        "Not in --knobs": ["algorithm", "protocol", "OPEN", "OWN", "NEW", "FAST", "MISSPELT"],
        "Searched only with the algorithm": ["channels"],
        "Locked in the cluster file": ["LOCKED"],
        "The run is on one node": ["FAR"],
        "Not in the search space": ["typo"],
    }
    assert skipped_in_brief(skipped).startswith(
        "Locked in the cluster file: LOCKED. Not in the search space: typo. "
    )


def test_they_reach_the_record_the_verdict_and_the_report(tmp_path):
    backend = Formula(lambda *_: 1.0, sizes=[64])
    backend.skipped_knobs = lambda: {"UCX is not in use": ["A", "B"], "Set by the site": ["C"]}
    tune(tmp_path, backend)
    summary = summarise(RunFolder(tmp_path))

    assert verdict(summary).facts["Skipped"] == "Set by the site: C. UCX is not in use (2)."
    assert re.search(r"UCX is not in use</dt><dd>\s*A, B", report_page(summary))


def test_chunks_are_searched_only_where_nccl_asks_about_them(tmp_path):
    def chunks(found):
        (cell,) = found.backend.cells()
        asked = (found.choice(cell, config) for config in found.candidates(cell))
        return {choice["chunk_percent"] for choice in asked}

    settings = {"space": None, "collectives": "allreduce", "sizes": "64MiB"}
    old, new = (runner(tmp_path, library, **settings) for library in ("2.29.7", "2.30.3"))

    assert (chunks(old), chunks(new)) == ({0}, {0, 25, 50})
    assert "chunk_percent" in old.skipped_knobs()["Not in nccl-2.29.7"]
    assert not any("chunk_percent" in names for names in new.skipped_knobs().values())
