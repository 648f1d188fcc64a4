"""The `__main__.py` of `autotune.pyz`: import the runtime from the archive, and run it.

Python compiles zipped sources at every start, and bytecode in the archive would fit only one
version. So bytecode is kept in the user's cache, where there is one, with other slow results.
"""

import importlib.util
import marshal
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any
from zipimport import zipimporter

# This file suits Python 3.6, which is RHEL 8's, so that it gets as far as this message.
if sys.version_info < (3, 9):  # noqa: UP036
    sys.exit("error: autotune.pyz needs Python 3.9 or later. Without one, source its env.sh.")


class Cache:
    """Results that depend only on their name and on this archive."""

    def __init__(self, archive: str) -> None:
        self._folder = _cache_folder()
        with open(archive, "rb") as file:  # The hash covers the version of the bytecode too.
            self._release = importlib.util.source_hash(file.read()).hex()

    def __call__(self, name: str, make: "Callable[[], Any]", codec: ModuleType) -> "Any":
        if not self._folder:
            return make()
        path = os.path.join(self._folder, name + "." + self._release)
        data = _load(path)
        if data:
            return codec.loads(data)
        result = make()
        if result:
            _save(codec.dumps(result), path)
        return result


class CachingImporter:
    def __init__(self, archive: str, cache: Cache) -> None:
        self._archive, self._cache = zipimporter(archive), cache
        self.get_data = self._archive.get_data

    def find_spec(
        self, name: str, path: object = None, target: object = None
    ) -> "ModuleSpec | None":
        if name.partition(".")[0] != "autotune":
            return None
        stem = name.replace(".", "/")
        try:
            is_package = self._archive.is_package(stem)
        except ImportError:
            return None
        stem = os.path.join(self._archive.archive, stem)
        file = stem + ("/__init__.py" if is_package else ".py")
        spec = ModuleSpec(name, self, origin=file)  # type: ignore[arg-type]
        spec.has_location, spec.submodule_search_locations = True, [stem] if is_package else None
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name, file = module.__name__, str(module.__file__)
        code = self._cache(
            name, lambda: compile(self.get_data(file), name, "exec", optimize=0), marshal
        )
        exec(code, vars(module))


def _cache_folder() -> "str | None":
    """The user's cache, unless someone else could put code there."""
    base = os.environ.get("XDG_CACHE_HOME", "")
    if not os.path.isabs(base):
        base = os.path.expanduser("~/.cache")
    folder = os.path.join(base, "autotune", "bytecode")
    if not os.path.isabs(folder):
        return None
    try:
        os.makedirs(folder, mode=0o700, exist_ok=True)
        found = os.stat(folder)
    except OSError:
        return None
    return folder if found.st_uid == os.geteuid() and not found.st_mode & 0o022 else None


def _load(path: str) -> "bytes | None":
    try:
        with open(path, "rb") as file:
            checksum, data = file.read(8), file.read()
    except OSError:
        return None
    return data if checksum == importlib.util.source_hash(data) else None


def _save(data: bytes, path: str) -> None:
    """Ranks may write at once, and a disk may be full. The checksum tells a file that is whole."""
    try:
        with open(path, "wb") as file:
            file.write(importlib.util.source_hash(data) + data)
    except OSError:
        return


def _speed_up_dataclasses() -> None:
    """Spare every start the import of `inspect`, and the compiling of some hundred methods."""
    from autotune.core.startup_cache import remembered

    def exec_cached(source: str, *scopes: Any) -> None:
        exec(remembered("method", source, lambda: compile(source, "", "exec")), *scopes)

    # Before Python 3.12 they need it only for a missing docstring.
    if sys.version_info < (3, 12) and "inspect" not in sys.modules:
        stand_in = sys.modules["inspect"] = ModuleType("inspect")
        vars(stand_in)["signature"] = lambda _: ""
        importlib.import_module("dataclasses")
        del sys.modules["inspect"]
    vars(importlib.import_module("dataclasses"))["exec"] = exec_cached


if __name__ == "__main__":
    own = os.path.realpath(sys.path[0])
    cache = Cache(own)
    sys.meta_path.insert(0, CachingImporter(own, cache))
    from autotune.cli import main
    from autotune.core import startup_cache

    startup_cache.cache = cache
    _speed_up_dataclasses()
    main()
