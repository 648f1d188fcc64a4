"""The text output of nccl-tests and rccl-tests."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from autotune.core.errors import InputError
from autotune.core.units import format_size
from autotune.importers.lines import clean_lines, launcher_failure, quoted
from autotune.importers.model import BenchmarkRun, Hints, LogReader, each_run
from autotune.importers.nccl_collective import ResultRow
from autotune.importers.nccl_rows import DEVICE, ROW_START, Columns, OpenRow, split_nccl_messages
from autotune.importers.nccl_table import Device, Table, to_run, version_of

_SIGNS = re.compile(
    r"# *(?:nThread \d|[nr]ccl-tests version|Collective test starting)|algbw\s+busbw"
    r"|Test (?:NCCL|CUDA|HIP) failure"
    r"|\d +\d+ +[a-z]\w+ +[a-z]+ +-?\d+(?: +[\d.]+ +[\d.]+ +[\d.]+ +(?:\d+|N/A)){2}",
    re.IGNORECASE,
)
# The headings of a test, in the order in which it prints them. Any may be missing.
_HEADINGS = tuple(
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"#?\s*([nr]ccl)-tests version(?:.*ccl-library=(\d{4,6}))?",
        r"#?\s*Collective test starting:\s*(\S+)",
        r"#?\s*nThread\s(?:.*maxBytes (\d{1,19}) step: (\d{1,19})\((factor)?)?",
        r"#?\s*Using devices",
        r"#?\s*size\s+count\s+type\s.*time\s+algbw\s+busbw.*",
    )
)
# Pastes often lose the "#", which Markdown takes for a heading.
_HEADING_STARTS = "#sSnrCURO"
_BANNER, _STARTING, _SETTINGS, _DEVICES, _COLUMNS, _ROWS, _FOOTER = range(7)
_OUT_OF_BOUNDS = re.compile(r"Out of bounds values\s*:\s*(\d{1,19})", re.IGNORECASE)
_REDUCED = re.compile(r"Reducing maxBytes to (\d{1,19})")
_FAILURE = re.compile(r"(?:[\w.-]{1,64}: )?Test (?:(?:NCCL|CUDA|HIP) failure|failure|timeout).*")
_VERSION = re.compile(r"\b([NR]CCL) version\s*:?\s*(\d{1,3}\.\d{1,3}\.\d{1,3})")
_SET_BY_ENVIRONMENT = re.compile(r"(NCCL_ALGO|NCCL_PROTO) set by environment to ([\w,;:^]+)")
_ASSIGNMENT = re.compile(r"""\b(NCCL_ALGO|NCCL_PROTO)=['"]?([\w,;:^]*)""")
_PROGRAM = re.compile(r"(?<![\w.-])([a-z_]{4,30}_perf)(?:_mpi)?(?=\s+-|\s*$)")


@dataclass(kw_only=True)
class _Test(Table):
    """A table that is still being read."""

    line: int = 0
    stage: int = -1
    layout: Columns = field(default_factory=Columns)
    row: OpenRow | None = None
    max_bytes: int = 0
    step: int = 0
    is_factor: bool = False
    last_error: str = ""
    """The first error from NCCL or the launcher. It matters only if the test did not finish."""

    def note_version(self, found: re.Match[str]) -> None:
        self.version = found[2]
        if found[1] == "RCCL":
            self.library = "rccl"

    def note_heading(self, found: re.Match[str]) -> None:
        if self.stage == _BANNER:
            self.library = found[1].lower()
            self.version = version_of(int(found[2])) if found[2] else ""
        elif self.stage == _STARTING:
            self.program = found[1]
        elif self.stage == _SETTINGS and found[1]:
            self.max_bytes, self.step = int(found[1]), int(found[2])
            self.is_factor = bool(found[3])
        elif self.stage == _COLUMNS:
            names = found[0].lower().split()
            self.layout = Columns(names)
            self.has_cpu_time, self.has_deviation = "cputime" in names, "error" in names

    def close_row(self) -> None:
        if self.row:
            if row := self.row.finish():
                self.rows.append(row)
            else:
                self.damaged.append(self.row.line)
        self.row = None

    def finish(self) -> Table:
        ends_mid_row = bool(self.row and not self.row.is_complete)
        self.close_row()
        if self.stage != _FOOTER and not self.failure and (ends_mid_row or self._stops_early()):
            last = f"after {format_size(self.rows[-1].size)}" if self.rows else "before any row"
            self.failure = self.last_error or f"the log stops {last}, with no summary"
        return self

    def _stops_early(self) -> bool:
        """Whether sizes are missing. An excerpt that lacks only the summary is no failure."""
        if not self.rows:
            return True
        if not self.max_bytes:
            return bool(self.last_error)
        last = self.rows[-1].size
        return (last * self.step if self.is_factor else last + self.step) <= self.max_bytes


class _TestSplitter:
    """Splits a file into its tests, line by line."""

    def __init__(self) -> None:
        self.tests: list[_Test] = []
        # What a shell's trace says of the next test, and of all that follow.
        self._next = _Test()
        self._exported: dict[str, str] = {}

    def take(self, number: int, line: str, from_nccl: str) -> None:
        if line := line.strip():
            if start := ROW_START.match(line):
                test = self._enter(_ROWS, number)
                test.close_row()
                test.row = OpenRow(start, test.layout, number)
            elif line[0] in _HEADING_STARTS and self._take_heading(number, line):
                pass
            elif not self._resumes_row(line) or "Test " in line:
                self._take_other(number, line)
        if from_nccl:
            self._take_nccl(from_nccl)

    def _resumes_row(self, line: str) -> bool:
        row = self.tests[-1].row if self.tests else None
        return row is not None and not row.is_complete and row.resume(line)

    def _enter(self, stage: int, number: int) -> _Test:
        """Move the current test to a stage, or start the next test if it is already past it."""
        current = self.tests[-1].stage if self.tests else _FOOTER
        if current > stage or current == stage != _ROWS:
            self._next.line, self._next.variables = number, self._exported | self._next.variables
            self.tests.append(self._next)
            self._next = _Test()
        self.tests[-1].stage = stage
        return self.tests[-1]

    def _take_heading(self, number: int, line: str) -> bool:
        if device := DEVICE.match(line):
            if not self.tests or self.tests[-1].stage > _DEVICES:
                self._enter(_DEVICES, number)
            table, name = self.tests[-1], quoted(device[4] or "")
            table.devices[int(device[1])] = Device(int(device[2] or 0), quoted(device[3]), name)
            if name.startswith(("AMD", "Radeon", "Instinct")):
                table.library = "rccl"
            return True
        for stage, heading in enumerate(_HEADINGS):
            if found := heading.match(line):
                self._enter(stage, number).note_heading(found)
                return True
        if self.tests and (found := _OUT_OF_BOUNDS.search(line)):
            self.tests[-1].stage, self.tests[-1].out_of_bounds = _FOOTER, int(found[1])
        elif self.tests and (found := _REDUCED.search(line)):
            self.tests[-1].max_bytes = int(found[1])
        return bool(found) or (line[0] == "#" and " -" not in line)

    def _take_other(self, number: int, line: str) -> None:
        running = self.tests[-1] if self.tests and self.tests[-1].stage != _FOOTER else None
        table = running or self._next
        if "Test " in line and (failure := _FAILURE.search(line)):
            # A bare "Test failure" also follows the summary of a test with wrong data.
            if running or "Test failure" not in failure[0]:
                table = self.tests[-1] if self.tests else self._enter(_BANNER, number)
                table.failure = table.failure or quoted(failure[0])
        elif version := _VERSION.search(line):
            table.note_version(version)
        elif line.startswith("rccl-tests"):
            table.library = "rccl"
        elif failed := launcher_failure(line):
            if running:
                running.last_error = running.last_error or failed
        else:
            self._take_command(line)

    def _take_command(self, line: str) -> None:
        if "_perf" in line and (programs := _PROGRAM.findall(line)):
            self._next.program = programs[-1]
        if "NCCL_" in line:
            words = line.lstrip("+$ ").split()
            variables = self._exported if words[0] == "export" else self._next.variables
            variables.update(_ASSIGNMENT.findall(line))
            for name in words[1:] if words[0] == "unset" else ():
                self._exported.pop(name, None)
                self._next.variables.pop(name, None)

    def _take_nccl(self, message: str) -> None:
        if not self.tests or self.tests[-1].stage == _FOOTER:
            return
        test = self.tests[-1]
        if message.startswith("WARN"):
            test.last_error = test.last_error or quoted(f"NCCL {message}")
        elif "by environment" in message and (found := _SET_BY_ENVIRONMENT.search(message)):
            test.variables[found[1]] = found[2]
        elif "CCL version" in message and (found := _VERSION.search(message)):
            test.note_version(found)


def _read(text: str, path: Path, hints: Hints) -> Iterator[BenchmarkRun | InputError]:
    log = _TestSplitter()
    for number, line, from_nccl in split_nccl_messages(clean_lines(text)):
        log.take(number, line, from_nccl)
    tables = {test.line: test.finish() for test in log.tests}
    series: dict[object, list[ResultRow]] = defaultdict(list)
    for table in tables.values():
        if len(table.rows) == 1 and not table.program:
            (row,) = table.rows
            table.other_launches = series[len(table.devices), row.redop, row.root]
            table.other_launches.append(row)
    return each_run(path, tables, to_run, hints)


READER = LogReader("nccl-tests or rccl-tests output", _SIGNS.search, _read)
