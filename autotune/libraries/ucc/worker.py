"""Time UCC beside a communicator without it, and ask UCC's log what served each call."""

from __future__ import annotations

import ctypes
import re
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int, c_uint, c_void_p
from typing import Any, TypedDict

from mpi4py import MPI

from autotune.worker import machine
from autotune.worker.library import UnavailableError
from autotune.worker.mpi import ELEMENT_BYTES, MpiCollective, MpiWorker
from autotune.worker.protocol import Arm, Variant

_OPEN_MPI = ctypes.CDLL(MPI.__file__)  # Resolves to the libmpi that mpi4py loaded.
_LIBC = ctypes.CDLL(None)
_LogHandler = ctypes.CFUNCTYPE(
    c_int, c_char_p, c_uint, c_char_p, c_int, c_void_p, c_char_p, c_void_p
)
# By log component, the level at which it tells of a fallback, and of each call's layer.
_LEVELS = {b"UCC\0": 5, b"UCC_COLL\0": 4}
_TUNED_LAYER = "TL_UCP"


class UccFacts(TypedDict):
    mpi: str
    libmpi: str | None
    libucc: str | None
    served: list[str]
    refusal: str


class _Log:
    """UCC's messages. It has no other way to say what it ran."""

    def __init__(self, path: str) -> None:
        self._ucc = ctypes.CDLL(path)
        # Each component of this structure is a level followed by a name.
        config = (ctypes.c_char * 128).in_dll(self._ucc, "ucc_global_config")
        self._levels = [
            (c_int.from_buffer(config, config.raw.index(name) - 4), level)
            for name, level in _LEVELS.items()
        ]
        # Older versions log through UCX.
        self._prefix = "ucc" if hasattr(self._ucc, "ucc_log_push_handler") else "ucs"

    def version(self) -> str:
        self._ucc.ucc_get_version_string.restype = c_char_p
        return f"ucc-{self._ucc.ucc_get_version_string().decode()}"

    @contextmanager
    def captured(self) -> Iterator[list[str]]:
        lines, text = list[str](), ctypes.create_string_buffer(1024)

        def handle(*arguments: Any) -> int:
            _LIBC.vsnprintf(text, ctypes.c_size_t(1024), arguments[-2], c_void_p(arguments[-1]))
            lines.append(text.value.decode(errors="replace"))
            return 0  # No other handler prints it.

        handler, before = _LogHandler(handle), [(own, own.value) for own, _ in self._levels]
        getattr(self._ucc, f"{self._prefix}_log_push_handler")(handler)
        for own, level in self._levels:
            own.value = level
        try:
            yield lines
        finally:
            for own, level in before:
                own.value = level
            getattr(self._ucc, f"{self._prefix}_log_pop_handler")()


def _without_ucc() -> MPI.Intracomm:
    """Make a communicator without UCC. It keeps the components that were on at its creation."""
    index, address = c_int(), c_void_p()
    find = getattr(_OPEN_MPI, "mca_base_var_find_by_name", None)
    if not find or find(b"coll_ucc_enable", byref(index)):
        return MPI.COMM_WORLD.Dup()
    # MPI_T would load every component of Open MPI first.
    _OPEN_MPI.mca_base_var_get_value(index, byref(address), None, None)
    enabled = c_int.from_address(address.value or 0) if address else c_int()
    before, enabled.value = enabled.value, 0
    communicator = MPI.COMM_WORLD.Dup()
    enabled.value = before
    return communicator


class _WatchedCollective(MpiCollective):
    def __init__(self, library: UccWorker, collective: str, size: int, variant: Variant) -> None:
        super().__init__(library, collective, size, variant)
        self._worker, self._ran, self._has_rule = library, dict[str, Any](), False

    def select(self, arm: Arm) -> None:
        super().select(arm)
        self._has_rule = arm["kind"] == "deployed"

    def is_correct(self) -> bool:
        assert self._worker.log
        with self._worker.log.captured() as lines:
            is_correct = super().is_correct()
        # Only rank 0 is told the layers.
        layers = self._worker.broadcast(re.findall(r"; (CL_\w+) \{([^}]*)\}", "\n".join(lines)))
        layer = next((tl if cl == "CL_BASIC" else cl for cl, tl in layers), "Open MPI")
        fell_back = self._worker.anywhere(any(", fallback " in line for line in lines))
        self._ran = {"layer": layer, **({"algorithm": "fallback"} if fell_back else {})}
        if self._has_rule and self._worker.refusal:
            raise UnavailableError(f"UCC refused the rules: {self._worker.refusal}")
        # A job's unusual call falls back in the same way, so that is the time to check.
        if self._has_rule and not self._variant and self._ran != {"layer": _TUNED_LAYER}:
            why = "UCC fell back to another algorithm" if fell_back else f"{layer} serves it"
            raise UnavailableError(why)
        return is_correct

    def ran(self) -> dict[str, Any]:
        return self._ran


class UccWorker(MpiWorker):
    def __init__(self) -> None:
        super().__init__(_without_ucc())
        path = machine.loaded_library("libucc.so")
        self.log = _Log(path) if path else None
        self.refusal = ""

    def version(self) -> str:
        return self.log.version() if self.log else super().version()

    def configure(self, options: dict[str, list[str]]) -> None:
        self._collectives, self._yardstick = options["collectives"], _without_ucc()
        if self.log:
            # UCC reads TUNE for each new team, and goes on without it after an error.
            with self.log.captured() as lines:
                MPI.COMM_WORLD.Dup().Free()
            self.refusal = next((line for line in lines if "_TUNE parameter" in line), "")

    def facts(self) -> UccFacts:
        return {
            "mpi": super().version(),
            "libmpi": machine.loaded_library("libmpi.so"),
            "libucc": machine.loaded_library("libucc.so"),
            "served": list(filter(self._is_served, self._collectives)) if self.log else [],
            "refusal": self.refusal,
        }

    def _is_served(self, collective: str) -> bool:
        call = self.prepare(collective, self.size * ELEMENT_BYTES)
        call.select({"kind": "default"})
        call.is_correct()
        return bool(call.ran()["layer"] != "Open MPI")

    def prepare(self, collective: str, size: int, variant: Variant = "") -> MpiCollective:
        return _WatchedCollective(self, collective, size, variant)

    def switch_to(self, collective: str, arm: Arm) -> MPI.Intracomm:
        return self._yardstick if arm["kind"] == "forced" else MPI.COMM_WORLD


connect = UccWorker
