"""Compile the NCCL plugin and the MPI shim. Run this file to rebuild them in the checkout."""

import os
import platform
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

if __name__ == "__main__":  # Rebuilding in a checkout needs only a compiler.
    BuildHookInterface = object
else:
    from hatchling.builders.hooks.plugin.interface import BuildHookInterface

ROOT = Path(__file__).parent
PLUGIN = Path("autotune/libraries/nccl/plugin/libnccl-tuner-autotune.so")
SHIM = Path(f"autotune/workloads/shim/libautotune-mpi-{platform.machine()}.so")
_FLAGS = (
    *("-std=gnu11", "-O2", "-Wall", "-Wextra", "-fPIC", "-fvisibility=hidden", "-shared"),
    # NCCL unloads a tuner with its last communicator, which would reset the worker's controls.
    "-Wl,-z,nodelete",
)
# Before glibc 2.34 dlopen is in libdl, so both name it even where it is empty.
_LIBRARIES = (
    ("-Wl,--no-as-needed", "-l:libdl.so.2") if platform.libc_ver()[0] == "glibc" else ("-ldl",)
)


class CompileError(Exception):
    pass


def compile_library(library: Path, output: Path, flags: Sequence[str] = ()) -> None:
    compiler = shlex.split(os.environ.get("CC") or "cc")
    sources = sorted(path.name for path in (ROOT / library.parent).glob("*.c"))
    # A running job may have the old file mapped, so it is replaced and never overwritten.
    draft = output.absolute().with_name(f".{os.getpid()}.{output.name}")
    command = [*compiler, *_FLAGS, *flags, *sources, *_LIBRARIES, "-o", str(draft)]
    command.append(f"-Wl,-soname,{library.name}")
    try:
        result = subprocess.run(command, cwd=ROOT / library.parent, capture_output=True, text=True)
    except OSError as error:
        raise CompileError(f"cannot run {compiler[0]}: {error.strerror}") from None
    if result.returncode:
        raise CompileError(result.stderr.strip() or f"{compiler[0]} failed")
    draft.replace(output)


def compile_plugin(output: Path, flags: Sequence[str] = ()) -> None:
    compile_library(PLUGIN, output, flags)


class PluginHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self._scratch = tempfile.TemporaryDirectory()
        is_editable = version == "editable"
        for library, use in ((PLUGIN, "NCCL's rules"), (SHIM, "tracing compiled MPI programs")):
            output = ROOT / library if is_editable else Path(self._scratch.name, library.name)
            try:
                compile_library(library, output)
            except CompileError as error:
                self.app.display_warning(f"Building without {library.name}, for {use}. {error}")
                continue
            if not is_editable:
                system = sysconfig.get_platform().replace("-", "_").replace(".", "_")
                build_data["force_include"][str(output)] = str(library)
                build_data.update(pure_python=False, tag=f"py3-none-{system}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()


if __name__ == "__main__":
    for library in (PLUGIN, SHIM):
        try:
            compile_library(library, ROOT / library)
        except CompileError as error:
            sys.exit(f"error: {library.name} was not built: {error}")
