"""Switching MPICH's algorithms inside one launch.

Its control variables act at once and on every communicator. So a candidate's are set only
around its own calls.
"""

from __future__ import annotations

import ctypes
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_int, c_void_p
from typing import Any

from mpi4py import MPI

from autotune.worker import machine
from autotune.worker.library import Setting, Times
from autotune.worker.mpi import Mpi, MpiOperation

_LIBRARY = ctypes.CDLL(MPI.__file__)  # Resolves to the libmpi that mpi4py loaded.
_TEXT_BYTES = 8192
_FALLBACK = "MPIR_CVAR_COLLECTIVE_FALLBACK"


class _Variable:
    """A control variable, through MPI_T. A name that this build lacks raises `KeyError`."""

    def __init__(self, name: str) -> None:
        index, self._handle = c_int(), c_void_p()
        if _LIBRARY.MPI_T_cvar_get_index(name.encode(), byref(index)):
            raise KeyError(name)
        _LIBRARY.MPI_T_cvar_handle_alloc(index, None, byref(self._handle), byref(c_int()))
        text, unused = ctypes.create_string_buffer(_TEXT_BYTES), (None,) * 5
        _LIBRARY.MPI_T_cvar_get_info(index, *unused, text, byref(c_int(_TEXT_BYTES)), None, None)
        # MPICH gives no enumeration. It numbers the values in the order of their description.
        self.choices: list[str] = re.findall(r"^(\w+)\s+-", text.value.decode(), re.MULTILINE)

    def number(self) -> int:
        value = c_int()
        _LIBRARY.MPI_T_cvar_read(self._handle, byref(value))
        return value.value

    def write(self, value: int | str) -> None:
        number = self.choices.index(value) if isinstance(value, str) else value
        if code := _LIBRARY.MPI_T_cvar_write(self._handle, byref(c_int(number))):
            raise RuntimeError(f"MPI_T_cvar_write failed with code {code}")


class _Variables(dict[str, _Variable]):
    def __missing__(self, name: str) -> _Variable:
        return self.setdefault(name, _Variable(name))

    def has(self, name: str) -> bool:
        return not _LIBRARY.MPI_T_cvar_get_index(name.encode(), byref(c_int()))

    @contextmanager
    def set_to(self, values: dict[str, int | str]) -> Iterator[None]:
        before = {name: self[name].number() for name in values}
        try:
            for name, value in values.items():
                self[name].write(value)
            yield
        finally:
            for name, value in before.items():
                self[name].write(value)


class _Operation(MpiOperation):
    def __init__(self, library: Mpich, collective: str, size: int) -> None:
        super().__init__(library, collective, size)
        self._variables = library.variables

    def select(self, setting: Setting) -> None:
        super().select(setting)
        self._forced = {} if "use" in setting else setting

    def is_correct(self) -> bool:
        # Where an algorithm does not apply, MPICH would otherwise run another without a word.
        with self._variables.set_to(self._forced and {**self._forced, _FALLBACK: "error"}):
            return super().is_correct()

    def time_us(self, calls: int, warm_up: bool) -> Times:
        with self._variables.set_to(self._forced):
            return super().time_us(calls, warm_up)


class Mpich(Mpi):
    def __init__(self) -> None:
        super().__init__()
        _LIBRARY.MPI_T_init_thread(MPI.THREAD_SINGLE, byref(c_int()))
        self.variables = _Variables()

    def untuned_communicator(self) -> MPI.Intracomm:
        return MPI.COMM_WORLD.Dup()

    def switch_to(self, collective: str, setting: Setting) -> MPI.Intracomm:
        return MPI.COMM_WORLD

    def prepare(self, collective: str, size: int) -> MpiOperation:
        return _Operation(self, collective, size)

    def version(self) -> str:
        text = MPI.Get_library_version().strip("\0")
        match = re.match(r"MPICH Version:\s*(\S+)", text)
        return f"mpich-{match[1]}" if match else text.splitlines()[0].split(",")[0]

    def configure(self, options: dict[str, Any]) -> None:
        self._options = options
        # The device's barrier has a broadcast in it, which would follow the candidate.
        if self.variables.has(barrier := "MPIR_CVAR_BARRIER_DEVICE_COLLECTIVE"):
            self.variables[barrier].write(0)

    def facts(self) -> dict[str, Any]:
        variables, text = self.variables, MPI.Get_library_version().strip("\0")
        device = re.search(r"^MPICH Device:\s*(.*\S)", text, re.MULTILINE)
        choosing = list(filter(variables.has, self._options["choosing_variables"]))
        return {
            "device": device[1] if device else "unknown",
            "path": machine.loaded_library("libmpi.so") or machine.loaded_library("libmpich.so"),
            "site_files": {n: os.environ[n] for n in self._options["files"] if os.environ.get(n)},
            "numbers": {name: variables[name].number() for name in choosing},
            "choices": {name: variables[name].choices for name in choosing},
            "version_text": text,
        }


connect = Mpich
