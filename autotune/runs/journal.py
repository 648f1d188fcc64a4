"""`measurements.jsonl`: the append-only record from which everything else is derived."""

import json
import os
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from autotune.core.cell import Cell
from autotune.core.config import DEFAULT, Config
from autotune.core.errors import InputError
from autotune.core.measurement import Measurement, Phase, Status

_Line = tuple[int, bytes]
_REPEATS_KEPT = 2
_PHASES = {phase.value: phase for phase in Phase}
_STATUSES = {status.value: status for status in Status}


def append(path: Path, measurements: Iterable[Measurement]) -> None:
    """Add whole lines. One write keeps a trial's default and its candidates together."""
    text = "".join(json.dumps(_record(m), separators=(",", ":")) + "\n" for m in measurements)
    with path.open("ab") as file:
        file.write(text.encode())


def sync(path: Path) -> None:
    with path.open("ab") as file:
        os.fsync(file.fileno())


def drop_torn_line(path: Path) -> None:
    """Cut off what a crash or a full disk left of a last line, so that appending is safe."""
    with path.open("r+b") as file:
        end = file.seek(0, os.SEEK_END)
        while end:
            start = file.seek(max(end - 65536, 0))
            if (newline := file.read(end - start).rfind(b"\n")) >= 0:
                end = start + newline + 1
                break
            end = start
        file.truncate(end)


def read(path: Path, *, with_raw: bool = False) -> Iterator[Measurement]:
    with path.open("rb") as file:
        yield from parse_lines(path, enumerate(file, start=1), with_raw)


def read_recent(path: Path) -> tuple[list[Measurement], int]:
    """All but the search's older repeats of each pair, and how many lines there are in all.

    A resumed search gains little from those, and skipping them unparsed keeps resuming quick.
    """
    kept: list[_Line] = []
    latest: dict[bytes, deque[tuple[_Line, ...]]] = defaultdict(
        lambda: deque(maxlen=_REPEATS_KEPT)
    )
    defaults: tuple[_Line, ...] = ()
    number = 0
    with path.open("rb") as file:
        for number, text in enumerate(file, start=1):
            end = text.find(b'"time_us":')
            pair = text[text.find(b",") : end]
            if end < 0 or not pair.startswith(b',"phase":"search"'):
                kept.append((number, text))
                continue
            if b'"config":"default"' in pair:
                # A trial is stored in one piece, with its default first and its control next.
                defaults = (*(defaults if b'"control"' in pair else ()), (number, text))
            latest[pair].append((*defaults, (number, text)))
    lines = dict(chain(kept, *chain.from_iterable(latest.values())))
    return list(parse_lines(path, sorted(lines.items()), False)), number


def parse_lines(path: Path, lines: Iterable[_Line], with_raw: bool) -> Iterator[Measurement]:
    """Measurements from numbered lines of the journal at `path`."""
    # A million lines name only a few thousand cells and configurations.
    config_of = cache(Config.parse)
    cell_of = cache(lambda c, n, r, b: Cell(collective=c, nodes=n, ranks=r, bytes=b))
    for number, line in lines:
        try:
            record = from_json(line)
            get = record.get
            yield Measurement(
                cell=cell_of(
                    record["collective"], record["nodes"], record["ranks"], record["bytes"]
                ),
                config=config_of(record["config"]),
                status=_STATUSES[record["status"]],
                time_us=get("time_us"),
                p25_us=get("p25_us"),
                p75_us=get("p75_us"),
                n_samples=get("n_samples", 0),
                cost_s=get("cost_s", 0.0),
                control=get("control", False),
                ran=config_of(record["ran"]) if "ran" in record else None,
                detail=get("detail", ""),
                source=get("source", ""),
                raw=get("raw") if with_raw else None,
                launch=record["launch"],
                phase=_PHASES[record["phase"]],
                env=Config(record["env"]) if "env" in record else DEFAULT,
                at_s=get("at_s", 0.0),
            )
        except (ValueError, KeyError, TypeError, AttributeError, InputError):
            if line.strip() and line.endswith(b"\n"):
                raise InputError(
                    f"{path}, line {number} is damaged. Delete that line to go on without it."
                ) from None


def _record(m: Measurement) -> dict[str, Any]:
    optional = {
        "env": dict(m.env),
        "control": m.control,
        "time_us": m.time_us,
        "p25_us": m.p25_us,
        "p75_us": m.p75_us,
        "n_samples": m.n_samples,
        "cost_s": round(m.cost_s, 6),
        "at_s": round(m.at_s, 4),
        "ran": m.ran and str(m.ran),
        "detail": m.detail,
        "source": m.source,
        "raw": m.raw,
    }
    return {
        "launch": m.launch,
        "phase": m.phase,
        "collective": m.cell.collective,
        "nodes": m.cell.nodes,
        "ranks": m.cell.ranks,
        "bytes": m.cell.bytes,
        "config": str(m.config),
        "status": m.status,
        **{key: value for key, value in optional.items() if value},
    }
