"""Fitted models, kept in the user's own cache folder. Any of them is safe to delete.

Loading a pickle runs code, so none is ever read from a run folder, which may be someone else's.
"""

import hashlib
import io
import os
import stat
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import joblib

from autotune.core.files import user_cache, write_atomically
from autotune.core.measurement_set import Comparisons
from autotune.model.cost_model import CostModel

_DISTRIBUTIONS = ("collective-autotune", "scikit-learn", "numpy")
_MOST_KEPT = 16
_CHECKSUM_BYTES = 32


def fitted_model(comparisons: Comparisons) -> CostModel:
    """Fit a model, or load the one that the same versions fitted to the same measurements."""
    versions = [metadata.version(name) for name in _DISTRIBUTIONS]
    content = (versions, comparisons)
    key = hashlib.sha256(repr(content).encode()).hexdigest()
    path = user_cache() / "models" / f"{key}.joblib"
    model = _load(path)
    if model is None:
        model = CostModel(comparisons, ())
        with suppress(OSError):
            _save(model, path)
    return model


def _checksum(path: Path, pickled: bytes) -> bytes:
    """Hash a file's name and content, to detect damage or a rename before unpickling."""
    return hashlib.sha256(path.name.encode() + pickled).digest()


def _is_private(path: Path) -> bool:
    status = path.stat()
    return status.st_uid == os.getuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _load(path: Path) -> CostModel | None:
    # Unpickling fails in many ways, and the answer to each is to fit again.
    with suppress(Exception):
        if _is_private(path.parent):
            saved = path.read_bytes()
            if saved[:_CHECKSUM_BYTES] == _checksum(path, saved[_CHECKSUM_BYTES:]):
                model = joblib.load(io.BytesIO(saved[_CHECKSUM_BYTES:]))
                return model if isinstance(model, CostModel) else None
    return None


def _save(model: CostModel, path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not _is_private(path.parent):
        return
    pickled = io.BytesIO()
    joblib.dump(model, pickled)
    write_atomically(path, _checksum(path, pickled.getvalue()) + pickled.getvalue())
    saved = sorted(path.parent.glob("*.joblib"), key=lambda file: file.stat().st_mtime)
    for old in saved[:-_MOST_KEPT]:
        old.unlink()
