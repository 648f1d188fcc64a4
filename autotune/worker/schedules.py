"""Textbook collective algorithms, each described once as a schedule of steps.

The buffer is cut into as many blocks as there are ranks, and the root is rank 0. A step lists the
messages that all ranks send at the same time, so the same description is run by each rank and
counted for thousands of them. Every algorithm is right for any number of ranks.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Numbers = NDArray[np.int64]


class Step(NamedTuple):
    """`source[i]` sends its blocks from `start[i]` up to `stop[i]` to `target[i]`.

    A rank sends at most one message in a step, and receives at most one.
    """

    phase: str
    source: Numbers
    target: Numbers
    start: Numbers
    stop: Numbers
    adds: bool = False
    """The target adds the blocks to its own. Otherwise they replace its own."""


Schedule = Iterator[Step]


def ring_reduce_scatter(ranks: int) -> Schedule:
    """Each block travels once around the ring, growing as it goes, and ends at its owner."""
    rank = np.arange(ranks)
    neighbour = (rank + 1) % ranks
    for turn in range(1, ranks):
        block = np.roll(rank, turn)
        yield Step("reduce-scatter", rank, neighbour, block, block + 1, adds=True)


def ring_allgather(ranks: int) -> Schedule:
    """Each rank sends its own block, and then whichever one it received last."""
    rank = np.arange(ranks)
    neighbour = (rank + 1) % ranks
    for turn in range(ranks - 1):
        block = np.roll(rank, turn)
        yield Step("allgather", rank, neighbour, block, block + 1)


def ring_allreduce(ranks: int) -> Schedule:
    """The least data on each link, for the most steps."""
    yield from ring_reduce_scatter(ranks)
    yield from ring_allgather(ranks)


class _Cube:
    """The active ranks of a butterfly, which needs a power of two of them.

    For each rank too many, an odd rank is idle and the even one before it acts for both. Each
    active rank thus stands for the blocks from its own up to the next active rank's.
    """

    def __init__(self, ranks: int) -> None:
        size = 1 << (ranks.bit_length() - 1)
        self.ranks = ranks
        self.idle = 2 * np.arange(ranks - size) + 1
        self.active = np.setdiff1d(np.arange(ranks), self.idle)
        self.distances = [1 << bit for bit in range(size.bit_length() - 1)]
        self._place = np.arange(size)
        self._first_block = np.append(self.active, ranks)

    def fold(self, *, own_block: bool = False) -> Schedule:
        """Before the butterfly, an idle rank hands over its block, or all that it has to add."""
        if len(self.idle):
            blocks = self._blocks(self.idle, own_block)
            yield Step("fold", self.idle, self.idle - 1, *blocks, adds=not own_block)

    def unfold(self, *, own_block: bool = False) -> Schedule:
        """After the butterfly, an idle rank gets its block, or the whole result."""
        if len(self.idle):
            blocks = self._blocks(self.idle, own_block)
            yield Step("unfold", self.idle - 1, self.idle, *blocks)

    def swap_everything(self) -> Schedule:
        for distance in self.distances:
            partners = self.active[self._place ^ distance]
            blocks = self._blocks(self.active, False)
            yield Step("exchange", self.active, partners, *blocks, adds=True)

    def halve(self) -> Schedule:
        """Partners split what they share, and each sends the half that the other keeps."""
        for distance in reversed(self.distances):
            partner = self._place ^ distance
            blocks = self._span(partner, distance)
            yield Step("reduce-scatter", self.active, self.active[partner], *blocks, adds=True)

    def double(self) -> Schedule:
        """Partners swap all that they have gathered so far."""
        for distance in self.distances:
            partners = self.active[self._place ^ distance]
            yield Step("allgather", self.active, partners, *self._span(self._place, distance))

    def _span(self, place: Numbers, width: int) -> tuple[Numbers, Numbers]:
        """The blocks of the aligned `width` active ranks that a place is among."""
        first = place - place % width
        return self._first_block[first], self._first_block[first + width]

    def _blocks(self, owners: Numbers, own_block: bool) -> tuple[Numbers, Numbers]:
        return (owners, owners + 1) if own_block else (0 * owners, 0 * owners + self.ranks)


def recursive_doubling(ranks: int) -> Schedule:
    """The fewest steps, each of them with the whole buffer."""
    cube = _Cube(ranks)
    yield from cube.fold()
    yield from cube.swap_everything()
    yield from cube.unfold()


def rabenseifner(ranks: int) -> Schedule:
    """As little data as the ring, in twice the steps of recursive doubling."""
    cube = _Cube(ranks)
    yield from cube.fold()
    yield from cube.halve()
    yield from cube.double()
    yield from cube.unfold()


def butterfly_reduce_scatter(ranks: int) -> Schedule:
    cube = _Cube(ranks)
    yield from cube.fold()
    yield from cube.halve()
    yield from cube.unfold(own_block=True)


def butterfly_allgather(ranks: int) -> Schedule:
    cube = _Cube(ranks)
    yield from cube.fold(own_block=True)
    yield from cube.double()
    yield from cube.unfold()


def binomial_doubling(ranks: int) -> Schedule:
    """Near ranks first, so the last and busiest step sends the furthest."""
    for bit in range((ranks - 1).bit_length()):
        yield _pass_on(np.arange(1 << bit), 1 << bit, ranks)


def binomial_halving(ranks: int) -> Schedule:
    """Far ranks first, so the last and busiest step stays between neighbours."""
    for bit in reversed(range((ranks - 1).bit_length())):
        yield _pass_on(np.arange(0, ranks, 2 << bit), 1 << bit, ranks)


def _pass_on(holders: Numbers, distance: int, ranks: int) -> Step:
    source = holders[holders + distance < ranks]
    return Step("broadcast", source, source + distance, 0 * source, 0 * source + ranks)


SCHEDULES: dict[str, dict[str, Callable[[int], Schedule]]] = {
    "allreduce": {
        "ring": ring_allreduce,
        "recursive_doubling": recursive_doubling,
        "rabenseifner": rabenseifner,
    },
    "allgather": {"ring": ring_allgather, "butterfly": butterfly_allgather},
    "reduce_scatter": {"ring": ring_reduce_scatter, "butterfly": butterfly_reduce_scatter},
    "broadcast": {"binomial_doubling": binomial_doubling, "binomial_halving": binomial_halving},
}
