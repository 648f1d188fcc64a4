"""Preloading the MPI shim into a job, and reading what it records. shim/log.h has the layouts."""

from __future__ import annotations

import os
import pkgutil
import re
import struct
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

from autotune.workloads.tracing.mpi_records import (
    MOST_MPI_CALLS,
    RankCalls,
    TimedCall,
    Unusual,
    read_mpi4py_record,
)

SHIM = f"shim/libautotune-mpi-{os.uname().machine}.so"
_NAME = SHIM.rpartition("/")[2]
NOT_BUILT = (
    f"This autotune has no MPI shim for {os.uname().machine}, so only mpi4py's calls are seen. "
    "Install it, or export its bundle, on such a machine with a C compiler."
)
_HEADER = struct.Struct("=4q4i256s2048s2048s64s")
_ENTRY = struct.Struct("=4qI4B")
_NAME_BYTES = 32
_RENAMED = {"bcast": "broadcast", "ibcast": "ibroadcast", "alltoallw": "alltoallv"}
# By a pattern for MPI's names, the profiler's name for each size. The rest stay in bytes.
_TYPES = {
    r"FLOAT|DOUBLE|REAL\d*|DOUBLE_PRECISION": {2: "Half", 4: "Float", 8: "Double"},
    r"SHORT|INT|LONG|LONG_LONG(_INT)?|INT\d+_T|INTEGER\d*": {2: "Short", 4: "Int", 8: "Long"},
    r"(C_|CXX_)?(FLOAT_|DOUBLE_)?COMPLEX\d*": {8: "ComplexFloat", 16: "ComplexDouble"},
}


@cache
def built_shim() -> bytes | None:
    """None if there was no compiler, or if a bundle was exported on another architecture."""
    try:
        return pkgutil.get_data("autotune.workloads", SHIM)
    except OSError:
        return None


def preloading(folder: Path) -> dict[str, str]:
    """By variable, what goes in front of the user's own value to load the shim from a folder."""
    if not built_shim():
        return {}
    # A program built with AddressSanitizer would refuse to start behind another library.
    first = {"LD_PRELOAD": str(folder / _NAME), "ASAN_OPTIONS": "verify_asan_link_order=0"}
    if " " in str(folder):  # LD_PRELOAD is split at spaces.
        first |= {"LD_PRELOAD": _NAME, "LD_LIBRARY_PATH": str(folder)}
    return first


def install_shim(folder: Path, expected: Mapping[str, str]) -> None:
    """Each rank will note whether it has the `expected` variables."""
    numbers = struct.pack("=i", MOST_MPI_CALLS)
    variables = "".join(f"{name}\0{value}\0" for name, value in expected.items())
    (folder / "mpi-shim.settings").write_bytes(numbers + os.fsencode(variables))
    (folder / _NAME).write_bytes(built_shim() or b"")


def read_records(folder: Path, expected: Sequence[str] = ()) -> list[RankCalls]:
    """The ranks that made calls, by the shim's records or else by those of the mpi4py tracer."""
    found = (_read_record(path, expected) for path in folder.glob("*.calls"))
    if records := [record for record in found if record and record.calls]:
        _retype_as_bytes(records)
        return records
    return [r for r in map(read_mpi4py_record, folder.glob("*.mpi")) if r and r.calls]


def _retype_as_bytes(records: Sequence[RankCalls]) -> None:
    """Where one rank passes a row and another its elements, they still make the same call."""
    derived = Unusual.DERIVED_TYPE.value
    mixed = {(c.name, c.bytes) for record in records for c in record.calls if c.unusual & derived}
    for record in records if mixed else ():
        for position, call in enumerate(record.calls):
            if call.dtype != "Byte" and (call.name, call.bytes) in mixed:
                given, taken = _sides(call.name, call.bytes, len(record.groups[call.group].ranks))
                retyped = call._replace(elements_in=given, elements_out=taken, dtype="Byte")
                record.calls[position] = retyped


def _read_record(path: Path, expected: Sequence[str]) -> RankCalls | None:
    data = path.read_bytes()
    if len(data) < _HEADER.size:
        return None
    used, lost, start_ns, offset_ns, rank, world, has_finalized, lacking, *tables = (
        _HEADER.unpack_from(data)
    )
    if not world:  # It was killed as it began, or its node's pages never arrived.
        return None
    host, functions, types = _texts(tables[0], 256)[0], _texts(tables[1]), _texts(tables[2])
    record = RankCalls(
        rank=rank,
        world=world,
        host=host,
        clock_offset_ns=offset_ns,
        start_ns=start_ns,
        has_finalized=bool(has_finalized),
        unusual={name: flags for name, flags in zip(functions, tables[3]) if name},
        lacking=expected[lacking - 1] if lacking else None,
    )
    names = [_RENAMED.get(name, name) for name in map(str.lower, functions)]
    dtypes = [
        next((sizes for pattern, sizes in _TYPES.items() if re.fullmatch(pattern, name[4:])), {})
        for name in types
    ]
    position, end = _HEADER.size, min(_HEADER.size + used, len(data))
    while position + _ENTRY.size <= end:
        begun, ended, size, each, group, function, kind, unusual, thread = _ENTRY.unpack_from(
            data, position
        )
        position += _ENTRY.size
        is_inter = bool(unusual & Unusual.BETWEEN_GROUPS.value)
        if function:
            name = f"intercomm_{names[function]}" if is_inter else names[function]
            dtype = dtypes[kind].get(each, "Byte")
            elements = size if dtype == "Byte" else size // each
            sides = _sides(name, elements, len(record.groups[group].ranks))
            record.calls.append(
                TimedCall(name, group, *sides, dtype, begun, ended, thread, each, unusual)
            )
        elif size and position + size <= end:
            record.add_group(list(struct.unpack_from(f"={size // 4}i", data, position)), is_inter)
            position += size + -size % _ENTRY.size
        else:  # A page that has not come from its node, or not yet.
            record.has_finalized = False
            break
    record.is_cut = bool(lost)
    return record


def _texts(table: bytes, width: int = _NAME_BYTES) -> list[str]:
    fields = (table[start : start + width] for start in range(0, len(table), width))
    return [field.partition(b"\0")[0].decode(errors="replace") for field in fields]


def _sides(name: str, whole: int, ranks: int) -> tuple[int, int]:
    """The elements that go in and come out, as the profiler counts them."""
    block = -(-whole // ranks)
    return block if "gather" in name else whole, block if "scatter" in name else whole
