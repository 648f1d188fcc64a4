"""What `autotune trace` puts into a job.

This package is copied beside the trace and runs in the job's own Python, which may be older and
lack autotune. So it imports only itself, the standard library and the library that it traces.
"""

from __future__ import annotations

import importlib
import json
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

_TRACERS = {"mpi4py.MPI": ".mpi", "torch.distributed.distributed_c10d": ".pytorch"}


def warn(problem: object) -> None:
    print(f"warning: autotune trace: {problem}. The job goes on.", file=sys.stderr, flush=True)


class _AfterImport:
    """Attaches a tracer once the job imports its library, so that nothing is imported early."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _TRACERS:
            return None
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (f.find_spec(name, path, target) for f in later if hasattr(f, "find_spec"))
        spec: Any = next(filter(None, specs), None)
        if spec is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_attach(module: ModuleType) -> None:
            execute(module)
            if module.__name__ != name:
                return
            try:
                settings = json.loads((self._folder / "settings.json").read_text())
                tracer = importlib.import_module(_TRACERS[name], __name__)
                tracer.attach(module, self._folder, settings)
            except Exception as error:
                warn(f"cannot trace {name}: {error}")

        spec.loader.exec_module = execute_and_attach
        return spec


def install(folder: Path) -> None:
    sys.meta_path.insert(0, _AfterImport(folder))
