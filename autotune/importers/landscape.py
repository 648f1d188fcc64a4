"""Landscape CSVs."""

import re
from collections.abc import Iterator
from pathlib import Path

from autotune.core.landscape import read_landscape
from autotune.core.measurement import Measurement, Phase, Status
from autotune.importers.model import BenchmarkRun, Hints, LogReader

_HEADER_WITHIN_CHARS, _HEADER_WITHIN_LINES = 20_000, 20
_COLUMNS = (re.compile(r"\btime[ _-]us\b"), re.compile(r"\bcollective\b"))


def _recognises(text: str) -> bool:
    head = text[:_HEADER_WITHIN_CHARS].lower().split("\n")[:_HEADER_WITHIN_LINES]
    lines = (line for line in head if "collective" in line)
    return any(all(column.search(line) for column in _COLUMNS) for line in lines)


def _read(text: str, path: Path, hints: Hints) -> Iterator[BenchmarkRun]:
    landscape = read_landscape(text, path)
    run = BenchmarkRun(library=landscape.library, system=landscape.system)
    run.measurements = [
        Measurement(
            cell=row.cell,
            config=row.config,
            status=Status.WRONG if row.is_wrong else Status.OK,
            time_us=row.timing.time_us,
            p25_us=row.timing.p25_us,
            p75_us=row.timing.p75_us,
            n_samples=row.timing.n_samples or 0,
            phase=Phase.IMPORTED,
        )
        for row in landscape.rows
    ]
    if len(collectives := {row.cell.collective for row in landscape.rows}) == 1:
        run.collective = collectives.pop()
    if len(ranks := {row.cell.ranks for row in landscape.rows}) == 1:
        run.ranks = ranks.pop()
    if hints.config is not None:
        run.notes.append("its rows name their own configurations, so the label was not used.")
    yield run


READER = LogReader("a landscape CSV", _recognises, _read, is_whole_file=True)
