import os
import pickle
import shutil
from importlib import metadata

import pytest

import autotune
from autotune.core.cell import Cell
from autotune.core.config import Config
from autotune.core.measurement_set import Comparisons, PairedRatio
from autotune.model import cache, cost_model
from tests.support.cli import invoke
from tests.support.landscapes import write_landscape

RING = Config({"algorithm": "ring"})
CELLS = [Cell(collective="allreduce", nodes=1, ranks=4, bytes=4**n) for n in range(3, 9)]


def predicted(log_ratio=-0.4):
    comparisons = Comparisons([PairedRatio(cell, RING, 1, log_ratio) for cell in CELLS[1:]])
    return cache.fitted_model(comparisons).predict([(CELLS[0], RING)])


@pytest.fixture
def fits(monkeypatch):
    calls, learn = [], cost_model.learn_kernel
    monkeypatch.setattr(cost_model, "learn_kernel", lambda *a: calls.append(a) or learn(*a))
    return calls


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "cache" / "autotune" / "models"


class Trap:
    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return os.mkdir, (str(self.marker),)


def test_only_new_measurements_are_fitted(fits):
    assert predicted() == predicted()
    assert len(fits) == 1
    assert predicted(0.2) != predicted()
    assert len(fits) == 2


@pytest.mark.parametrize("package", ["scikit-learn", "collective-autotune"])
def test_another_version_refits(fits, monkeypatch, package):
    first = predicted()
    real = metadata.version
    monkeypatch.setattr(metadata, "version", lambda name: "0" if name == package else real(name))
    assert predicted() == first
    assert len(fits) == 2


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-40], lambda b: b[:900] + bytes([b[900] ^ 1]) + b[901:]]
)
def test_a_damaged_file_is_refitted_and_replaced(fits, folder, damage):
    first = predicted()
    [saved] = folder.iterdir()
    saved.write_bytes(damage(saved.read_bytes()))
    assert predicted() == predicted() == first
    assert len(fits) == 2


def test_a_cache_that_others_can_write_is_not_read(fits, folder):
    predicted()
    folder.chmod(0o777)
    predicted()
    assert len(fits) == 2


def test_a_cache_that_cannot_be_made_is_no_error(tmp_path):
    (tmp_path / "cache").touch()
    assert predicted()[CELLS[0], RING].log_ratio < -0.2


def test_a_pickle_in_a_run_folder_is_never_loaded(tmp_path, folder, monkeypatch):
    run, marker = tmp_path / "run", tmp_path / "marker"
    landscape = write_landscape(tmp_path / "l.csv", {"rabenseifner": 0.5})
    autotune.tune(run, replay=landscape, budget="3s", report=False)
    command = ("predict", run, "allreduce", "3KiB", "--ranks", 4)
    honest = invoke(*command).stdout
    [saved] = folder.iterdir()
    trap = pickle.dumps(Trap(marker))
    (run / "autotune" / "models").mkdir(parents=True, mode=0o700)
    (run / "autotune" / "models" / saved.name).write_bytes(cache._checksum(saved, trap) + trap)
    for name in (saved.name, "model.joblib", "model.pkl"):
        (run / name).write_bytes(trap)
    shutil.rmtree(folder)
    monkeypatch.chdir(run)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("XDG_CACHE_HOME", ".")
    assert invoke(*command).stdout == honest
    assert not marker.exists()
    pickle.loads(trap)
    assert marker.exists()
