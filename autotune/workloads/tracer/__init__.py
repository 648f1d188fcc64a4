"""What `autotune trace` puts into a job.

This package is copied beside the trace and runs in the job's own Python, which may be older and
lack autotune. So it imports only itself, the standard library and the library that it traces.
"""

from __future__ import annotations

import contextlib
import importlib
import json
import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

_TRACERS = {"mpi4py.MPI": ".mpi", "torch.distributed.distributed_c10d": ".pytorch"}
ONLY_RANKS = "only-ranks"
"""If this file is there, a rank records only if the byte at its offset is `1`."""
STOP = "stop"
"""With --stop this file is there, and empty until the waiting ranks may exit."""
USES_TORCH = "uses-torch"
"""This file says that the ranks count their own steps, so repeated calls are no reason to stop."""
_LONGEST_WAIT_S = 900


def warn(problem: object) -> None:
    with contextlib.suppress(OSError, ValueError):  # The job's log may be on the full disk too.
        print(f"warning: autotune trace: {problem}. The job goes on.", file=sys.stderr, flush=True)


@contextlib.contextmanager
def never_failing(problem: str) -> Iterator[None]:
    """Turn an error of the tracer into a warning, so that it does not end the job."""
    try:
        yield
    except Exception as error:
        warn(f"{problem}: {error}")


def is_recorded(folder: Path, rank: int) -> bool:
    path = folder / ONLY_RANKS
    return not path.exists() or path.read_bytes()[rank : rank + 1] == b"1"


def exit_with_the_others(folder: Path, rank: int, world: int) -> None:
    """Wait until all ranks have saved their traces, since an exit fails the peers of a rank.

    The job's own clean-up is skipped, or it might save a checkpoint as if training were over.
    """
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stdout.flush()
        sys.stderr.flush()
    deadline = time.monotonic() + _LONGEST_WAIT_S
    with contextlib.suppress(OSError):
        (folder / f"{rank}.{world}.waiting").touch()
        # NFS may hide a new file for a minute, but it shows new content at each opening.
        while not (folder / STOP).read_bytes() and time.monotonic() < deadline:
            time.sleep(0.2)
    for child in importlib.import_module("multiprocessing").active_children():
        child.kill()  # Such as the workers of a data loader.
    os._exit(0)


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
            with never_failing(f"cannot trace {name}"):
                settings = json.loads((self._folder / "settings.json").read_text())
                if tracer := settings.get("tracers", _TRACERS).get(name):
                    importlib.import_module(tracer, __name__).attach(
                        module, self._folder, settings
                    )

        spec.loader.exec_module = execute_and_attach
        return spec


def install(folder: Path) -> None:
    sys.meta_path.insert(0, _AfterImport(folder))
