"""Put glibc's heap in a known state: warm, or as a new process has it.

MPI libraries allocate their temporaries in every call. glibc maps blocks from 128 KiB up. When it
frees one, it raises that threshold to the block's size, and from then on returns the top of the
heap to the kernel whenever twice as much is free (see M_MMAP_THRESHOLD in mallopt(3)). So whether
a call faults its temporaries in anew depends on the largest block that the process ever freed.

A real process escapes these faults if a small block happens to stay above the temporaries and
keeps the heap from shrinking. `fresh` shows the case in which none does.

It gives about the page faults of a new C process. With Open MPI 5.0.11, glibc 2.36 and 2 ranks, a
butterfly reduce_scatter_block has 66 a call in both at 256 KiB, and 1,530 against C's 1,506 at
4 MiB. In a warm heap it has none.
"""

from __future__ import annotations

import ctypes
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from mmap import PAGESIZE

_M_TRIM_THRESHOLD, _M_TOP_PAD, _M_MMAP_THRESHOLD = -1, -2, -3
_TOP_PAD = _LEAST_THRESHOLD = 128 * 2**10
_MOST_THRESHOLD = 32 * 2**20
_NEVER = 2**31 - 1
# From 16 MiB to 32 KiB. Smaller holes stay open for small blocks, which would pin the heap's top.
_PLUG_BYTES = [2**power for power in range(24, 14, -1)]
_SITE_SETTINGS = ("MMAP_THRESHOLD", "MMAP_MAX", "TRIM_THRESHOLD", "TOP_PAD")


class _Mallinfo(ctypes.Structure):
    _fields_ = (("arena", ctypes.c_uint), ("others", ctypes.c_int * 9))


@cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL("libc.so.6")
    libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
    libc.mallinfo.restype = _Mallinfo
    return libc


@cache
def has_glibc_defaults() -> bool:
    """Whether malloc is glibc's, untuned. A site's own allocator or settings are left alone."""
    try:
        mallocs = (_libc().malloc, ctypes.CDLL(None).malloc)
    except (OSError, AttributeError):
        return False
    own, used = (ctypes.cast(malloc, ctypes.c_void_p).value for malloc in mallocs)
    tunables = os.environ.get("GLIBC_TUNABLES", "")
    return own == used and not any(
        f"MALLOC_{name}_" in os.environ or f"malloc.{name.lower()}" in tunables
        for name in _SITE_SETTINGS
    )


def keep_warm() -> None:
    """Keep freed memory, so that temporaries below 32 MiB fault only once."""
    if has_glibc_defaults():
        _set(_MOST_THRESHOLD, _NEVER, _TOP_PAD)


@contextmanager
def fresh(threshold: int) -> Iterator[None]:
    """Allocate as a new process does once its mmap threshold has settled at this value."""
    with _without_free_space():
        _set(threshold, 2 * threshold, _TOP_PAD)
        yield


def settled_threshold(call: Callable[[], object], anywhere: Callable[[bool], bool]) -> int:
    """Find the mmap threshold of a new process that repeats a collective call.

    That is the size of the largest temporary. glibc cannot be told to adapt again, so this bisects
    for the lowest threshold at which all temporaries come from the heap. All ranks call in step.
    """
    peak = _growth(call, _MOST_THRESHOLD)
    low, high = _LEAST_THRESHOLD // PAGESIZE - 1, min(peak + PAGESIZE, _MOST_THRESHOLD) // PAGESIZE
    high = max(high, low + 1)
    while anywhere(high - low > 1):
        middle = (low + high + 1) // 2
        is_mapped = _growth(call, middle * PAGESIZE) < peak - _LEAST_THRESHOLD // 2
        low, high = (middle, high) if is_mapped else (low, middle)
    return high * PAGESIZE


def _growth(call: Callable[[], object], threshold: int) -> int:
    """How many bytes a call adds to a full heap."""
    with _without_free_space():
        _set(threshold, _NEVER, 0)
        before = _heap_bytes()
        call()
        return (_heap_bytes() - before) % 2**32


@contextmanager
def _without_free_space() -> Iterator[None]:
    """Fill the holes that earlier work left in the heap. They would serve calls without faults."""
    libc, plugs = _libc(), []
    _set(_MOST_THRESHOLD, _NEVER, 0)
    libc.malloc_trim(0)
    for size in _PLUG_BYTES:
        before = _heap_bytes()
        while (plug := libc.malloc(size)) and _heap_bytes() == before:
            plugs.append(plug)
        libc.free(plug)  # No hole had room for this one, so the heap grew.
        libc.malloc_trim(0)
    try:
        yield
    finally:
        keep_warm()
        for plug in plugs:
            libc.free(plug)


def _heap_bytes() -> int:
    """The heap's size modulo 4 GiB. mallinfo2 would need glibc 2.33."""
    return int(_libc().mallinfo().arena)


def _set(mmap_threshold: int, trim_threshold: int, top_pad: int) -> None:
    _libc().mallopt(_M_MMAP_THRESHOLD, mmap_threshold)
    _libc().mallopt(_M_TRIM_THRESHOLD, trim_threshold)
    _libc().mallopt(_M_TOP_PAD, top_pad)
