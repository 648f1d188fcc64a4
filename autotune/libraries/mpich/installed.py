"""The MPICH that a job would load, and the selection trees that are compiled into it."""

from __future__ import annotations

import json
import mmap
import os
import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from autotune.core.compat import dataclass
from autotune.core.errors import InputError
from autotune.core.programs import ask
from autotune.profile.launch.command_line import read_launch
from autotune.profile.precedence import Environment

LIBRARY_VARIABLE = "AUTOTUNE_LIBMPI"
_NAMES = ("libmpi.so.12", "libmpich.so.12", "libmpi.so.0")  # The last is MVAPICH's.
_REMEDY = f"Load the job's MPICH module, or set {LIBRARY_VARIABLE} to its libmpi.so.12."
_SINGLE_COPY = {"cma": b"\0process_vm_readv\0", "xpmem": b"\0xpmem_attach\0"}

Tree = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class BuiltIn:
    path: Path
    algorithms: Tree
    """Chooses an algorithm for every collective."""
    device: Tree | None
    """ch4 asks this first, and may serve a call through shared memory instead."""
    leaves: frozenset[str]
    """What a tree may end in. Any other name aborts the job."""
    single_copy: frozenset[str]
    """The ways to read another rank's memory that it was built with."""


def find_library(command: Sequence[str], site: Environment) -> Path | None:
    """Find the library that a variable names, or else the first in `_folders`."""
    if named := site.get(LIBRARY_VARIABLE) or site.get("MPI4PY_LIBMPI"):
        listed = [Path(entry) for entry in named.split(os.pathsep) if entry]
        paths = [path for entry in listed for path in (entry, *(entry / n for n in _NAMES))]
        return next(filter(os.path.isfile, paths), listed[0] if listed else None)
    paths = [folder / name for folder in _folders(command, site) for name in _NAMES]
    return next(filter(os.path.isfile, paths), None)


def _folders(command: Sequence[str], site: Environment) -> Iterator[Path]:
    """LD_LIBRARY_PATH, then beside the command's mpiexec, beside mpichversion, and Python's."""
    yield from (Path(entry) for entry in site.get("LD_LIBRARY_PATH", "").split(":") if entry)
    launch = read_launch(command)
    own = [command[launch.programs[0].start - 1]] if launch.launcher == "mpiexec" else []
    programs = (shutil.which(name, path=site.get("PATH")) for name in (*own, "mpichversion"))
    prefixes = [Path(program).resolve().parent.parent for program in programs if program]
    for prefix in (*prefixes, Path(sys.prefix)):
        yield from (prefix / "lib", prefix / "lib64", *prefix.glob("lib/*-linux-gnu"))


def read_built_in(path: Path | None) -> BuiltIn:
    if path is None:
        raise InputError(f"MPICH's library was not found, and its rules build on it. {_REMEDY}")
    try:
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as image:
            texts = list(_strings(image, b'{"collective='))
            leaves = [
                *_strings(image, b"algorithm=MPIR_"),
                *_strings(image, b"composition=MPIDI_"),
            ]
            single_copy = [name for name, call in _SINGLE_COPY.items() if image.find(call) >= 0]
        algorithms = [json.loads(text) for text in texts if '"collective=ibcast"' in text]
        device = [json.loads(text) for text in texts if '"composition=' in text]
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. {_REMEDY}") from None
    except ValueError:
        algorithms = []
    if len(algorithms) != 1 or len(device) > 1:
        raise InputError(
            f"{path} holds no selection tree like that of MPICH 4 or 5. {_REMEDY} "
            "For launch knobs alone, tune with --backend mpi."
        )
    return BuiltIn(
        path=path,
        algorithms=algorithms[0],
        device=device[0] if device else None,
        leaves=frozenset(leaves),
        single_copy=frozenset(single_copy),
    )


def _strings(image: mmap.mmap, prefix: bytes) -> Iterator[str]:
    """The C strings that hold a prefix, from there to their end."""
    end = 0
    while (start := image.find(prefix, end)) >= 0 and (end := image.find(b"\0", start)) >= 0:
        yield image[start:end].decode()


def version_of(library: Path) -> str | None:
    """Ask the `mpichversion` that was installed with the library."""
    programs = (folder / "bin" / "mpichversion" for folder in list(library.resolve().parents)[1:3])
    program = next(filter(os.path.isfile, programs), None)
    said = ask([program], limit_s=2).stdout if program else ""
    match = re.match(r"(MPICH|MVAPICH) Version:\s*(\S+)", said)
    return f"{match[1].lower()}-{match[2]}" if match else None
