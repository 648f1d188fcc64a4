"""Which collective a table of nccl-tests timed, where the file does not name it."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from autotune.core.bandwidth import bus_factor
from autotune.core.cell import BLOCKED, COLLECTIVES, REDUCING
from autotune.core.dtypes import buffer_bytes, dtype_name
from autotune.core.errors import InputError

_TESTED = tuple(name for name in COLLECTIVES if name != "reduce_scatter_block")
_ROOTED = frozenset({"broadcast", "reduce", "gather", "scatter"})
_UNCHECKED_IN_PLACE = frozenset({"alltoall", "sendrecv"})


class ResultRow(NamedTuple):
    """The out-of-place half of a row, with the data checks of both halves."""

    size: int
    elements: int
    dtype: str
    redop: str | None
    """None where the layout has no such column, and empty where the column is blank."""
    root: int
    time_us: float
    algbw: float
    busbw: float
    errors: tuple[float | None, ...]
    """For each half, with None for N/A."""
    samples_us: Sequence[float] = ()
    in_place_us: float | None = None


def as_time(value: Any) -> float | None:
    """A column's value if it is a time. The in-place half may be missing or damaged."""
    try:
        return time_us if 0 < (time_us := float(value)) < math.inf else None
    except (TypeError, ValueError, OverflowError):
        return None


def blocks_of(rows: Sequence[ResultRow]) -> int | None:
    """How many times the size holds the count: once, or once for each rank."""
    row = max(rows, key=lambda row: row.size)
    block = buffer_bytes(row.elements, dtype_name(row.dtype))
    return row.size // block if block and row.size % block == 0 else None


def fits_ratio(rows: Sequence[ResultRow], factor: float) -> bool:
    """Whether busbw is algbw times a factor, within rounding, in the fastest row."""
    row = max(rows, key=lambda row: row.algbw)
    rounding = 0.005 if max(row.algbw, row.busbw) < 1000 else 0.5
    return abs(row.algbw * factor - row.busbw) <= rounding * (1 + factor) + 1e-9


class FittingCollectives(NamedTuple):
    possible: list[str]
    likely: list[str]


def collectives_fitting(
    rows: Sequence[ResultRow],
    ranks: int,
    other_launches: Sequence[ResultRow] = (),
    is_before_2_13: bool = False,
) -> FittingCollectives:
    """A small size's bandwidths round to zero and fit anything, so `other_launches` break ties."""
    possible = [name for name in _TESTED if _can_be(name, rows, ranks)]
    likely = [name for name in possible if _is_printed_like(name, rows[0])] or possible
    if likely[1:] and is_before_2_13 and rows[0].redop:
        likely = [name for name in likely if name != "sendrecv"]
    if likely[1:]:
        likely = [
            name
            for name in likely
            if all(fits_ratio([row], bus_factor(name, ranks)) for row in other_launches)
        ] or likely
    return FittingCollectives(possible, likely)


def identify(names: FittingCollectives, ranks: int, given: str | None, notes: list[str]) -> str:
    possible, likely = names
    if given and (given in possible or not possible):
        if likely and given not in likely:
            notes.append(f"it was taken as {given}, but its columns look like {likely[0]}'s.")
        return given
    if len(likely) == 1:
        if given:
            notes.append(f"its columns are {likely[0]}'s, so --collective was not used.")
        return likely[0]
    fits = f"fit {' and '.join(likely)} alike" if likely else f"fit none on {ranks} ranks"
    raise InputError(
        f"it does not name its collective, and its columns {fits}. Give --collective."
    )


def _can_be(name: str, rows: Sequence[ResultRow], ranks: int) -> bool:
    row, blocks = rows[0], blocks_of(rows)
    reduces = row.redop not in (None, "", "none")
    return (
        (name in _ROOTED) == (row.root >= 0)
        # sendrecv reduces nothing, but has printed `sum` since 2.13.
        and (name == "sendrecv" or (name in REDUCING) == reduces)
        and blocks in (None, ranks if name in BLOCKED else 1)
        and fits_ratio(rows, bus_factor(name, ranks))
    )


def _is_printed_like(name: str, row: ResultRow) -> bool:
    """Tell allgather from alltoall, and allreduce from sendrecv, by how each prints a row."""
    if name in ("allgather", "alltoall") and row.redop in (None, ""):
        return (name == "alltoall") == (row.redop == "")
    if len(row.errors) == 2 and row.errors[0] is not None:
        return (name in _UNCHECKED_IN_PLACE) == (row.errors[1] is None)
    return True
