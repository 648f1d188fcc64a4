import pytest

from autotune.backends.base import Trial
from tests.support.launching import measure, started
from tests.support.mpi import open_mpi

# Counts the load's matrix products on the ranks, without changing them.
SPY = """
import concurrent.futures as futures, os
submit = futures.ThreadPoolExecutor.submit
def counted(self, work):
    open(os.environ["LOAD_LOG"], "a").write(".")
    return submit(self, work)
futures.ThreadPoolExecutor.submit = counted
"""


@pytest.mark.parametrize(
    "settings", [{"backend": "openmpi"}, {"device": "cpu"}], ids=["mpi", "torch"]
)
def test_compute_runs_beside_every_timed_call(tmp_path, settings):
    (tmp_path / "sitecustomize.py").write_text(SPY)
    spy = {
        "PYTHONPATH": str(tmp_path),
        "LOAD_LOG": str(tmp_path / "log"),
        "GLOO_SOCKET_IFNAME": "lo",
    }
    what = {"ranks": 2, "collectives": "allreduce", "sizes": "256KiB", "under_load": True}
    with started(tmp_path, open_mpi().cluster(**spy), **settings, **what) as runner:
        (result,) = measure(runner, [Trial(cell=cell) for cell in runner.backend.cells()])

    assert len((tmp_path / "log").read_text()) >= 2 * result.n_samples > 0
    assert "concurrent compute" in runner.notes[-1]
