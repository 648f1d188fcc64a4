"""What each rank sends, and what it must then receive."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

# Data repeats with a prime period that does not divide a block, so that a block in the wrong
# place differs from the right one. No buffer is a multiple of all of these.
PERIODS = (251, 257, 263, 269, 271)
# Sums stay below this, so they are exact in every element type, int8 and bfloat16 included.
_EXACT_UP_TO = 120
_LARGEST_TERM = 7
POISON = -1
_MOST_SETS = 8
_PAGE_BYTES, _MALLOC_OFFSET = 4096, 16
_ROTATED_BYTES = 16 * 2**20


class Stretch(NamedTuple):
    """`length` elements that repeat `pattern`."""

    pattern: NDArray[np.int64]
    length: int


class Buffers(NamedTuple):
    send: Stretch
    receive_length: int
    expected: list[Stretch]
    """End to end, the right content of the receive buffer. Empty where it is undefined."""


def buffers(collective: str, elements: int, rank: int, ranks: int) -> Buffers:
    """Describe the buffers of one rank, for a whole buffer of `elements` and root 0."""
    block = elements // ranks
    is_root = rank == 0
    from_root = elements if is_root else 0
    period = next(prime for prime in PERIODS if max(block, 1) % prime)

    def of(source: int, length: int, start: int = 0) -> Stretch:
        return Stretch(np.roll(_pattern(source, period), -start), length)

    if collective in ("allreduce", "reduce", "reduce_scatter", "reduce_scatter_block"):
        terms = Stretch(_terms(rank, ranks, period), elements)
        total = np.sum([_terms(source, ranks, period) for source in range(ranks)], axis=0)
        if collective.startswith("reduce_scatter"):
            return Buffers(terms, block, [Stretch(np.roll(total, -rank * block), block)])
        receives = is_root or collective == "allreduce"
        return Buffers(terms, elements, [Stretch(total, elements)] if receives else [])
    if collective in ("allgather", "gather"):
        sources = range(ranks if is_root or collective == "allgather" else 0)
        return Buffers(of(rank, block), block * len(sources), [of(s, block) for s in sources])
    if collective == "alltoall":
        blocks = [of(source, block, rank * block) for source in range(ranks)]
        return Buffers(of(rank, elements), elements, blocks)
    if collective == "scatter":
        return Buffers(of(0, from_root), block, [of(0, block, rank * block)])
    if collective == "broadcast":
        return Buffers(of(0, from_root), elements, [] if is_root else [of(0, elements)])
    if collective == "sendrecv":
        return Buffers(of(rank, elements), elements, [of((rank - 1) % ranks, elements)])
    raise ValueError(f"no buffers for {collective}")


def buffer_sets(size: int) -> int:
    """How many sets of buffers the timed calls rotate through, as a job's calls do."""
    return max(1, min(_ROTATED_BYTES // max(size, 1), _MOST_SETS))


def placed(values: NDArray[np.generic], number: int) -> NDArray[np.generic]:
    """Copy values to the offset within a page at which the buffers of a numbered set start.

    A copy between buffers that lie a few bytes apart modulo a page takes several times as long on
    some CPUs, and the heap would lay out every power of two that way. A program's large buffers
    share one offset. Each set has its own, so that the library's temporaries can trouble only one.
    """
    memory = np.empty(values.nbytes + _PAGE_BYTES, np.uint8)
    offset = _MALLOC_OFFSET + number * _PAGE_BYTES // _MOST_SETS
    start = (offset - memory.ctypes.data) % _PAGE_BYTES
    copy = memory[start : start + values.nbytes].view(values.dtype)
    copy[:] = values
    return copy


def _pattern(rank: int, period: int) -> NDArray[np.int64]:
    place = np.arange(period, dtype=np.int64)
    return (place * place * (1 + rank // period) + place * 31 + rank * 17) % period % _EXACT_UP_TO


def _terms(rank: int, ranks: int, period: int) -> NDArray[np.int64]:
    """One rank's addends. With many ranks only some add to each element, so sums stay exact."""
    turns = min(-(-ranks * _LARGEST_TERM // _EXACT_UP_TO), period)
    terms = _pattern(rank, period) % _LARGEST_TERM + 1
    return np.where(np.arange(period) % turns == rank % turns, terms, 0)


def fill(stretches: list[Stretch], dtype: type[np.generic]) -> NDArray[np.generic]:
    parts = [
        np.tile(s.pattern.astype(dtype), -(-s.length // len(s.pattern)))[: s.length]
        for s in stretches
    ]
    return parts[0] if len(parts) == 1 else np.concatenate([np.empty(0, dtype), *parts])
