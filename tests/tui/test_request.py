from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from autotune.core.spec import Spec, build_spec
from autotune.tui.request import TuneRequest, edited, spec_text


@given(milliseconds=st.integers(1, 10**9), ranks=st.lists(st.integers(2, 4096), max_size=3))
def test_a_saved_spec_reads_back_the_same(tmp_path_factory, milliseconds, ranks):
    path = tmp_path_factory.getbasetemp() / "round-trip.yaml"
    fields = {"budget": f"{milliseconds / 1000:.3f}s", "ranks": ",".join(map(str, ranks))}
    spec = edited(Spec(), fields | {"sizes": "1:30", "collectives": "MPI_Bcast"})
    path.write_text(spec_text(spec, path))
    assert build_spec(path, {}, str) == spec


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
