"""The output of the OSU micro-benchmarks' collective tests."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from autotune.core.cell import parse_collective
from autotune.core.config import DEFAULT
from autotune.core.errors import InputError
from autotune.importers.lines import clean_lines, launcher_failure, quoted
from autotune.importers.model import (
    UNNAMED_MPI,
    BenchmarkRun,
    Hints,
    LogReader,
    each_run,
    resolve_scale,
)

# Every log is searched to its end, which is four times as fast with a case-sensitive first letter.
_SIGNS = re.compile(r"#\s*(?i:OSU)\s|S(?i:ize\s+Avg Latency)|s(?i:ize\s+Avg Latency)")
# Pastes often lose the "#", which Markdown takes for a heading.
_TITLE = re.compile(r"(?:#\s*|(?=.* Test\b))OSU\s+(\S+)\s*(.*)", re.IGNORECASE)
_NAME = re.compile(r"(\S+)(?: Personalized Exchange)? Latency Test", re.IGNORECASE)
_HEADER = re.compile(r"#\s*Size\s|Size\s+Avg", re.IGNORECASE)
_COLUMN = re.compile(r"\(us\)|Iterations|Validation", re.IGNORECASE)
_ROW = re.compile(r"(\d{1,19})(?:\s+(\d+\.\d+)(?!\S).*|\s+[\d.]*|)")
# Their size is one rank's block. That of the reduce_scatter tests is the whole buffer already.
_SIZED_BY_BLOCK = frozenset({"allgather", "alltoall", "gather", "scatter"})


@dataclass(kw_only=True)
class _OsuTest:
    library: str = UNNAMED_MPI
    title: str = ""
    columns: int = 0
    rows: list[tuple[int, float, bool]] = field(default_factory=list)
    """The size, the mean latency over the ranks, and whether validation failed."""
    damaged: list[int] = field(default_factory=list)
    failure: str = ""


def _tests(lines: list[str]) -> dict[int, _OsuTest]:
    """The tests by their first line."""
    tests: dict[int, _OsuTest] = {}
    test = None
    for number, line in enumerate(map(str.strip, lines), start=1):
        if title := _TITLE.match(line):
            family = title[1].lower()
            library = next((n for n in ("nccl", "rccl") if family.startswith(n)), UNNAMED_MPI)
            test = tests[number] = _OsuTest(library=library, title=quoted(title[2]))
        elif _HEADER.match(line):
            test = test or tests.setdefault(number, _OsuTest())
            test.columns = len(_COLUMN.findall(line))
        elif test and (row := _ROW.fullmatch(line)):
            # Two decimals are always printed, so fewer at the end of the file are a cut.
            is_cut = number == len(lines) and (
                len(line.split()) <= test.columns or bool(re.search(r"\.\d?$", line))
            )
            if is_cut:
                test.failure = "the log stops in the middle of a row"
            if row[2] and not (is_cut and line.endswith(row[2])) and 0 < float(row[2]) < math.inf:
                test.rows.append((int(row[1]), float(row[2]), "fail" in line.lower()))
            elif int(row[1]):
                test.damaged.append(number)
        elif test and not test.failure:
            # A test that finds wrong data stops itself, and its last row says so.
            is_wrong = any(failed for *_, failed in test.rows[-1:])
            test.failure = "" if is_wrong else launcher_failure(line)
    return tests


def _collective(test: _OsuTest, hints: Hints, notes: list[str]) -> str:
    if not test.title:
        if not hints.collective:
            raise InputError("it does not name its collective. Give --collective.")
        return hints.collective
    named = _NAME.match(test.title)
    try:
        collective = parse_collective(named[1] if named else "")
    except InputError:
        raise InputError(
            f'"{test.title[:80]}" times no blocking collective that autotune knows. '
            "Use a test such as osu_allreduce."
        ) from None
    if hints.collective not in (None, collective):
        notes.append(f"it names {collective}, so --collective was not used.")
    return collective


def _run(test: _OsuTest, hints: Hints) -> BenchmarkRun:
    rows = [row for row in test.rows if row[0]]
    run = BenchmarkRun(
        library=test.library,
        ranks=hints.ranks,
        config=hints.config or DEFAULT,
        zero_size_rows=len(test.rows) - len(rows),
        failure=test.failure or ("" if test.rows else "the log stops before any row"),
    )
    run.note_damaged_rows(test.damaged)
    run.collective = collective = _collective(test, hints, run.notes)
    if not rows:
        if not run.failure:
            raise InputError("it has no row with a size above zero. Run it with a larger -m.")
        return run
    scale = resolve_scale(None, None, hints, run.notes)
    run.add_rows(rows, collective, scale, by_block=collective in _SIZED_BY_BLOCK)
    return run


def _read(text: str, path: Path, hints: Hints) -> Iterator[BenchmarkRun | InputError]:
    return each_run(path, _tests(clean_lines(text)), _run, hints)


READER = LogReader("OSU collective output", _SIGNS.search, _read)
