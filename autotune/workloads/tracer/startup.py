"""Copied to `sitecustomize.py`, which Python imports before the job's first line."""

import importlib
import importlib.machinery
import importlib.util
import os
import sys
from pathlib import Path


def _start() -> None:
    folder = Path(__file__).parent
    importlib.import_module("autotune_tracer").install(folder)
    # This file hides the site's own, which the job may depend on.
    sys.path[:] = [entry for entry in sys.path if os.path.abspath(entry) != str(folder)]
    spec = importlib.machinery.PathFinder.find_spec(__name__)
    if spec and spec.loader:
        sys.modules[__name__] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[__name__])


if __name__ == "sitecustomize":
    _start()
