import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from autotune.core.spec import Spec, build_spec
from autotune.tui.request import TuneRequest, edited, spec_text
from autotune.tui.tuner import Tuner


@given(milliseconds=st.integers(1, 10**9), ranks=st.lists(st.integers(2, 4096), max_size=3))
def test_a_saved_spec_reads_back_the_same(tmp_path_factory, milliseconds, ranks):
    path = tmp_path_factory.getbasetemp() / "round-trip.yaml"
    fields = {"budget": f"{milliseconds / 1000:.3f}s", "ranks": ",".join(map(str, ranks))}
    spec = edited(Spec(), fields | {"sizes": "1:30", "collectives": "MPI_Bcast"})
    path.write_text(spec_text(spec, path))
    assert build_spec(path, {}, str) == spec


@pytest.mark.parametrize("cost", ["0s", "30s", "2m"])
def test_ranges_and_the_keys_that_the_form_lacks_read_back_the_same(tmp_path, cost):
    base = Spec(ranks="2:48", launch_cost=cost, one_at_a_time=True)
    path = tmp_path / "spec.yaml"
    path.write_text(spec_text(edited(base, {"nodes": "1:30"}), path))
    assert build_spec(path, {}, str) == base.model_copy(update={"nodes": range(1, 31)})
    assert f"launch_cost: {cost}\n" in path.read_text()


def test_a_failed_tuner_gives_its_status_and_last_line(tmp_path):
    tuner = Tuner(TuneRequest(spec=Spec(), cluster=tmp_path / "absent.yaml", out=tmp_path))
    while tuner.is_running:
        time.sleep(0.05)
    said = tuner.error()
    tuner.close()
    assert said.startswith("Status 2, after: error: ") and "absent.yaml" in said


def test_paths_name_the_same_file_wherever_the_spec_is_saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    spec = edited(Spec(), {"replay": "data/a: b.csv"})
    for path in (Path("spec.yaml"), Path("data/spec.yaml"), Path("elsewhere/spec.yaml")):
        path.parent.mkdir(exist_ok=True)
        path.write_text(spec_text(spec, path))
        assert build_spec(path, {}, str).replay.resolve() == tmp_path / "data/a: b.csv"


def test_a_spec_in_the_run_folder_is_reused_but_never_replaced(tmp_path):
    def kept(budget):
        return Path(
            TuneRequest(spec=Spec(budget=budget), cluster=None, out=tmp_path).arguments()[-1]
        )

    assert [kept(b).name for b in ("1m", "2m", "1m")] == ["spec.yaml", "spec-2.yaml", "spec.yaml"]
    assert "budget: 1m" in (tmp_path / "spec.yaml").read_text()
