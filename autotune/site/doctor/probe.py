"""Run by the job's own Python: load one library as a rank would, and print what was loaded.

That Python may be older than ours and lack autotune, so this file stands alone.
"""

from __future__ import annotations

import ctypes
import importlib
import importlib.util
import json
import os
import re
import sys
from pathlib import Path


def _loaded(pattern: str) -> str:
    with open("/proc/self/maps") as maps:
        paths = (line.split(None, 5)[-1].strip() for line in maps)
        return next((path for path in paths if re.match(pattern, os.path.basename(path))), "")


def nccl() -> dict[str, str]:
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        return {}
    # Importing torch takes seconds, which a build for the CPU is not worth.
    build = Path(spec.origin).with_name("version.py").read_text()
    version = re.search(r"__version__ = '(.+)'", build)
    if version and re.search(r"^cuda\b.*= None$", build, re.MULTILINE):
        return {"torch": version[1]}
    torch = importlib.import_module("torch")
    found = {"torch": str(torch.__version__)}
    if not torch.distributed.is_nccl_available():
        return found
    if path := _loaded(r"libnccl\.so"):
        code = ctypes.c_int()
        ctypes.CDLL(path).ncclGetVersion(ctypes.byref(code))
        parts = (code.value // 10000, code.value // 100 % 100, code.value % 100)
    else:
        path, parts = "built into torch", torch.cuda.nccl.version()[:3]
    found.update(version=".".join(map(str, parts)), path=path)
    return {**found, "gpus": str(torch.cuda.device_count())}


def mpi() -> dict[str, str]:
    if importlib.util.find_spec("mpi4py") is None:
        return {}
    importlib.import_module("mpi4py").rc.initialize = False
    name, version = importlib.import_module("mpi4py.MPI").get_vendor()
    return {
        "name": name,
        "version": ".".join(map(str, version)),
        "path": _loaded(r"libmpi(ch)?\.so"),
    }


def ucx() -> dict[str, str]:
    try:
        get_version = ctypes.CDLL("libucp.so.0").ucp_get_version_string
    except OSError:
        return {}
    get_version.restype = ctypes.c_char_p
    return {"version": get_version().decode(), "path": _loaded(r"libucp\.so")}


if __name__ == "__main__":
    try:
        facts = {"nccl": nccl, "mpi": mpi, "ucx": ucx}[sys.argv[1]]()
    except Exception as error:
        facts = {"error": (str(error) or repr(error)).splitlines()[0]}
    print("\nprobed:", json.dumps(facts), flush=True)
    os._exit(0)  # Unloading torch takes a second.
