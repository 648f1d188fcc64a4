"""`measurements.jsonl`: the append-only record from which everything else is derived."""

import json
import os
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain
from operator import attrgetter
from pathlib import Path
from typing import Annotated, Any

import msgspec

from autotune.core.cell import Cell, parse_collective
from autotune.core.config import DEFAULT, Config, Value
from autotune.core.errors import InputError
from autotune.core.measurement import CallVariant, Measurement, Phase, Status

FILE_NAME = "measurements.jsonl"
_REPEATS_KEPT = 2
_BLOCK_BYTES = 2**20
_Count = Annotated[int, msgspec.Meta(ge=1)]
_Time = Annotated[float, msgspec.Meta(gt=0)]
_Seconds = Annotated[float, msgspec.Meta(ge=0)]


class _Line(msgspec.Struct, gc=False):
    launch: int
    phase: Phase
    collective: str
    nodes: _Count
    ranks: _Count
    bytes: _Count
    config: str
    status: Status
    env: dict[str, Value] | None = None
    variant: CallVariant = CallVariant.USUAL
    control: bool = False
    time_us: _Time | None = None
    p25_us: _Time | None = None
    p75_us: _Time | None = None
    in_place_us: _Time | None = None
    n_samples: Annotated[int, msgspec.Meta(ge=0)] = 0
    cost_s: _Seconds = 0.0
    at_s: _Seconds = 0.0
    ran: str | None = None
    estimates_us: dict[str, _Time] | None = None
    detail: str = ""
    source: str = ""
    raw: msgspec.Raw = msgspec.Raw()


# Fields that a line and a measurement hold alike.
_PLAIN = (
    *("launch", "phase", "status", "control", "time_us", "p25_us", "p75_us", "n_samples"),
    *("cost_s", "at_s", "detail", "source", "variant", "in_place_us"),
)
_plain_values = attrgetter(*_PLAIN)
_encode = json.JSONEncoder(separators=(",", ":")).encode
_decode = msgspec.json.Decoder(_Line).decode
# A million lines name only a few thousand cells and configurations.
_config = cache(Config.parse)


def append(path: Path, measurements: Iterable[Measurement]) -> None:
    """Add whole lines. One write keeps a trial's default and its candidates together."""
    text = "".join(_encode(_record(m)) + "\n" for m in measurements)
    with path.open("ab") as file:
        file.write(text.encode())


def sync(path: Path) -> None:
    with path.open("ab") as file:
        os.fsync(file.fileno())


def drop_torn_line(path: Path) -> None:
    """Cut off what a crash or a full disk left of a last line, so that appending is safe."""
    if not path.exists():
        return
    with path.open("r+b") as file:
        end = file.seek(0, os.SEEK_END)
        while end:
            start = file.seek(max(end - 65536, 0))
            if (newline := file.read(end - start).rfind(b"\n")) >= 0:
                end = start + newline + 1
                break
            end = start
        file.truncate(end)


def count_lines(path: Path) -> int:
    if not path.exists():
        return 0
    with path.open("rb") as file:
        return sum(block.count(b"\n") for block in iter(lambda: file.read(_BLOCK_BYTES), b""))


def read(path: Path, *, with_raw: bool = False) -> Iterator[Measurement]:
    return parse_lines(path, _numbered(path), with_raw=with_raw)


def read_reported(path: Path) -> Iterator[Measurement]:
    """Read only those of which the library said what it ran. The others are not even parsed."""
    return parse_lines(path, (line for line in _numbered(path) if b'"ran"' in line[1]))


def read_recent(path: Path) -> tuple[list[Measurement], int]:
    """Read all but the search's older repeats of each pair, and count all measurements.

    A resumed search gains little from older repeats, and leaving them out keeps resuming quick.
    """
    kept: list[tuple[int, _Line]] = []
    latest: dict[object, deque[tuple[tuple[int, _Line], ...]]] = defaultdict(
        lambda: deque(maxlen=_REPEATS_KEPT)
    )
    defaults: tuple[tuple[int, _Line], ...] = ()
    count = 0
    for number, line in _decoded(path, _numbered(path)):
        count += 1
        if line.phase is not Phase.SEARCH or line.time_us is None:
            kept.append((number, line))
            continue
        if line.config == "default":
            # A trial is stored in one piece, with its default first and its control next.
            defaults = (*(defaults if line.control else ()), (number, line))
        cell = line.collective, line.nodes, line.ranks, line.bytes
        latest[cell, line.config, line.control, str(line.env)].append((*defaults, (number, line)))
    lines = dict(chain(kept, *chain.from_iterable(latest.values())))
    return [_measurement(path, number, lines[number], False) for number in sorted(lines)], count


def parse_lines(
    path: Path, lines: Iterable[tuple[int, bytes]], *, with_raw: bool = False
) -> Iterator[Measurement]:
    """Parse numbered lines of a journal."""
    return (_measurement(path, number, line, with_raw) for number, line in _decoded(path, lines))


def _numbered(path: Path) -> Iterator[tuple[int, bytes]]:
    if path.exists():
        with path.open("rb") as file:
            yield from enumerate(file, start=1)


def _decoded(path: Path, lines: Iterable[tuple[int, bytes]]) -> Iterator[tuple[int, _Line]]:
    for number, text in lines:
        try:
            yield number, _decode(text)
        except (ValueError, RecursionError) as error:
            if text.strip() and text.endswith(b"\n"):  # A torn last line is no damage.
                raise _damaged(path, number, error) from None


def _damaged(path: Path, number: int, error: Exception) -> InputError:
    return InputError(
        f"{path}, line {number} is damaged ({error}). Delete that line to go on without it."
    )


@cache
def _cell(collective: str, nodes: int, ranks: int, size: int) -> Cell:
    return Cell(collective=parse_collective(collective), nodes=nodes, ranks=ranks, bytes=size)


def _measurement(path: Path, number: int, line: _Line, with_raw: bool) -> Measurement:
    try:
        m = Measurement(
            cell=_cell(line.collective, line.nodes, line.ranks, line.bytes),
            config=_config(line.config),
            ran=_config(line.ran) if line.ran else None,
            env=Config(line.env) if line.env else DEFAULT,
            **dict(zip(_PLAIN, _plain_values(line), strict=True)),
        )
        if line.estimates_us:
            m.estimates_us = {_config(name): us for name, us in line.estimates_us.items()}
        if with_raw and line.raw:
            m.raw = raw = msgspec.json.decode(line.raw, type=dict[str, Any])
            msgspec.convert(raw.get("max_us", []), list[_Seconds])
    except (ValueError, InputError) as error:
        raise _damaged(path, number, error) from None
    return m


def _record(m: Measurement) -> dict[str, Any]:
    always = {"launch": m.launch, "phase": m.phase, "collective": m.cell.collective}
    always |= {"nodes": m.cell.nodes, "ranks": m.cell.ranks, "bytes": m.cell.bytes}
    always["config"] = str(m.config)
    fields = dict(zip(_PLAIN, _plain_values(m), strict=True))
    fields |= {
        "cost_s": round(m.cost_s, 6),
        "at_s": round(m.at_s, 4),
        "env": m.env and dict(m.env),
    }
    fields |= {"ran": m.ran and str(m.ran), "raw": m.raw}
    if m.estimates_us:
        fields["estimates_us"] = {str(choice): us for choice, us in m.estimates_us.items()}
    return always | {key: value for key, value in fields.items() if value}
