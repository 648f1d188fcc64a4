"""The size and element type of an mpi4py buffer argument, in the PyTorch profiler's words."""

from __future__ import annotations

import functools
import operator
from typing import Any

# By the profiler's name: an element's bytes, and what numpy, `struct` and MPI call it.
_TYPES = {
    "Float": (4, "float32 f mpi_float"),
    "Double": (8, "float64 d mpi_double"),
    "Half": (2, "float16 e"),
    "BFloat16": (2, "bfloat16"),
    "Short": (2, "int16 h mpi_short mpi_int16_t"),
    "Int": (4, "int32 i mpi_int mpi_int32_t"),
    "Long": (8, "int64 l q mpi_long mpi_long_long_int mpi_int64_t"),
}
ELEMENT_BYTES = {name: size for name, (size, _) in _TYPES.items()}
_TORCH_NAMES = {other: name for name, (_, others) in _TYPES.items() for other in others.split()}


@functools.lru_cache(maxsize=64)
def _torch_name(dtype: object) -> str:
    return _TORCH_NAMES.get(str(dtype).lower().rpartition(".")[2], "Byte")


def in_elements(size_in: int, size_out: int, dtype: str) -> tuple[int, int, str]:
    """Convert bytes to elements. An unknown type stays in bytes, which keeps the size right."""
    each = ELEMENT_BYTES.get(dtype, 1)
    if size_in % each or size_out % each:
        return size_in, size_out, "Byte"
    return size_in // each, size_out // each, dtype


def measure(mpi: Any, spec: Any, blocks: int = 1, varied: bool = False) -> tuple[int, str]:
    """Bytes and type of `data` or `[data, count, displacement, type]`, whose parts are optional.

    A count is of one of `blocks` blocks. With `varied` there may be a count for each.
    """
    if not isinstance(spec, (list, tuple)):
        if not hasattr(spec, "dtype"):
            spec = memoryview(spec)
            return spec.nbytes, _torch_name(spec.format)
        return spec.nbytes, _torch_name(spec.dtype)
    data, *rest = spec
    datatype = rest.pop() if rest and isinstance(rest[-1], (mpi.Datatype, str)) else None
    if isinstance(datatype, str):
        datatype = mpi.Datatype.fromcode(datatype)
    count = rest[0] if rest else None
    if isinstance(count, tuple if varied else (list, tuple)) and len(rest) == 1:
        count = count[0]
    if count is None:
        size, dtype = measure(mpi, data)
        return size, dtype if datatype is None else _torch_name(datatype.name)
    elements = (
        sum(map(int, count)) if hasattr(count, "__len__") else operator.index(count) * blocks
    )
    if datatype is not None:
        return elements * datatype.size, _torch_name(datatype.name)
    item = data.itemsize if hasattr(data, "itemsize") else memoryview(data).itemsize
    return elements * item, measure(mpi, data)[1]
