"""Pack the runtime, which is `run`, `audit` and `trace`, as a bundle's `autotune.pyz`."""

import io
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

from autotune.core.files import zipped
from autotune.core.library import LIBRARIES

_ROOT = Path(__file__).parents[3]
_MAIN = "autotune/cli/archive_main.py"
_SHIMS = "autotune/workloads/shim"
# What the runtime imports by name, or copies. The rest is found through import statements.
_ENTRIES = (
    *(f"autotune.cli.{name}" for name in ("run", "audit", "trace", "bundled")),
    *(f"{package}.{part}" for package in LIBRARIES.values() for part in ("rules", "audit")),
    *(f"autotune.workloads.tracer.{name}" for name in ("mpi", "pytorch", "startup", "steps")),
)
_NEEDS_INSTALLING = ("autotune.api", "autotune.cli.app")
_IMPORT = re.compile(r"^ *from (autotune[\w.]*) import (\([^)]*|.*)", re.MULTILINE)


def runtime_archive(earlier: bytes = b"") -> bytes:
    """The same bytes for every profile, and on every machine but for the MPI shim.

    An `earlier` archive of this release passes on its shims for other architectures.
    """
    shims = {name: data for name, data in _unzipped(earlier).items() if name.endswith(".so")}
    own = {str(p.relative_to(_ROOT)): p.read_bytes() for p in (_ROOT / _SHIMS).glob("lib*.so")}
    files = _sources() | (shims if is_this_release(earlier) else {}) | own
    return b"#!/usr/bin/env python3\n" + zipped(files)


def is_this_release(archive: bytes) -> bool:
    return _sources() == {n: data for n, data in _unzipped(archive).items() if n.endswith(".py")}


def _unzipped(archive: bytes) -> dict[str, bytes]:
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(archive)) as files:
        return {name: files.read(name) for name in files.namelist()}
    return {}


@cache
def _sources() -> dict[str, bytes]:
    sources = {"__main__.py": (_ROOT / _MAIN).read_bytes()}
    waiting, seen = list(_ENTRIES), {"", *_NEEDS_INSTALLING}
    while waiting:
        if (module := waiting.pop()) in seen:
            continue
        seen.add(module)
        stem = module.replace(".", "/")
        for name in (f"{stem}.py", f"{stem}/__init__.py"):
            if (_ROOT / name).is_file():
                sources[name] = (_ROOT / name).read_bytes()
                waiting += [module.rpartition(".")[0], *_imports(sources[name].decode())]
    return sources


def _imports(source: str) -> Iterator[str]:
    """Each imported name, as if it were a module, and the module that it is from."""
    for module, names in _IMPORT.findall(source):
        if module not in _NEEDS_INSTALLING:
            yield from (module, *(f"{module}.{name}" for name in re.findall(r"\w+", names)))
