"""The output of the Intel MPI Benchmarks' blocking collectives (IMB-MPI1 and IMB-MPI1-GPU)."""

import math
import re
import statistics
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from autotune.core.cell import BLOCKED, Scale, parse_collective
from autotune.core.config import DEFAULT
from autotune.core.errors import InputError, plural
from autotune.core.grouping import grouped
from autotune.core.units import format_size
from autotune.importers.lines import clean_lines, launcher_failure, quoted
from autotune.importers.model import (
    SPLIT_NOTE,
    UNNAMED_MPI,
    BenchmarkRun,
    Hints,
    LogReader,
    each_run,
    resolve_scale,
)

_SIGNS = re.compile(r"#(?:processes = \d|repetitions\s)", re.IGNORECASE)
# Pastes often lose the "#", which Markdown takes for a heading, so lines are matched without it.
_BANNER = re.compile(r".*MPI Benchmark(?:s| Suite) V?(\d{1,4})(?:\.\d+)*( Update)?", re.I)
_LARGEST = re.compile(r"Maximum message length in bytes:\s*(\d{1,19})", re.IGNORECASE)
_TITLE = re.compile(r"Benchmarking (?:Multi-)?(\w+)$", re.IGNORECASE)
_PROCESSES = re.compile(r"processes = (\d{1,8})|\( *(\d{1,8}) groups of (\d{1,8}) proc", re.I)
_WAITING = re.compile(r"\( *(\d{1,8}) additional proc", re.IGNORECASE)
_MEMBERS = re.compile(r"(?:Group +(\d{1,8}):)?((?:\s*\b\d{1,8}\b)++)", re.IGNORECASE)
_HEADER = re.compile(r"(?:Group\s+#)?bytes\s+#repetitions\s", re.IGNORECASE)
_LEFT_OUT = re.compile(r"(\d{1,19}) (time-out|out-of-mem|int-overflow)", re.IGNORECASE)
_PINNED = re.compile(r"MPI startup\(\): (\d{1,8}) +\d+ +(\S+) +[{\d]")
_REMEDIES = {
    "time-out": "it ran out of time at {}. Give it a larger -time.",
    "out-of-mem": "it ran out of memory at {}. Give it a larger -mem.",
    "int-overflow": "its counts overflow an int at {}.",
}


@dataclass(kw_only=True)
class _Launch:
    """What one start of the program says before its tables."""

    divides_reduce_scatter: bool = False
    """That size was the whole buffer until 2019 Update 1, and is one rank's block since."""
    largest_bytes: int = 0
    hosts: dict[int, str] = field(default_factory=dict)
    """By rank, where I_MPI_DEBUG printed them."""


@dataclass(kw_only=True)
class _ImbTest:
    """The table of one benchmark at one count of processes."""

    launch: _Launch
    name: str = ""
    ranks: int = 0
    groups: int = 1
    waiting: int = 0
    members: list[int] = field(default_factory=list)
    """The ranks of the first group, where -map or -multi lists them."""
    columns: list[str] = field(default_factory=list)
    rows: list[tuple[int, float, bool]] = field(default_factory=list)
    """The size, the mean time over the ranks, and whether the data had defects."""
    damaged: list[int] = field(default_factory=list)
    left_out: str = ""
    failure: str = ""
    is_open: bool = True
    """Nothing shows that the program went on after it."""
    _group: int = 0

    @property
    def collective(self) -> str | None:
        with suppress(InputError):
            return parse_collective(self.name)
        return None

    def take_heading(self, line: str) -> None:
        if found := _PROCESSES.match(line):
            self.ranks, self.groups = int(found[1] or found[3]), int(found[2] or 1)
        elif found := _WAITING.match(line):
            self.waiting = int(found[1])
        elif found := _MEMBERS.fullmatch(line):
            self._group = int(found[1] or self._group)
            self.members += map(int, found[2].split() if self._group == 0 else ())

    def take_row(self, number: int, line: str, is_last: bool) -> None:
        if found := _LEFT_OUT.search(line):
            remedy = _REMEDIES[found[2].lower()].format(format_size(int(found[1])))
            self.left_out = self.left_out or remedy
        elif re.match(r"\d+(?:\s+\d|$)", line) and "t_avg[usec]" in self.columns:
            values = dict(zip(self.columns, line.split(), strict=False))
            size, time = values.get("bytes", ""), values.get("t_avg[usec]", "")
            # Two decimals are always printed, so fewer at the end of the file are a cut.
            if is_last and (len(values) < len(self.columns) or re.search(r"(\s\d+|\.\d?)$", line)):
                self.failure = "the log stops in the middle of a row"
            elif re.fullmatch(r"\d{1,19} \d{1,15}(\.\d*)?", f"{size} {time}") and (
                float(time) or not int(size)
            ):
                has_defects = bool(values.get("defects", "").strip("0."))
                self.rows.append((int(size), float(time), has_defects))
            else:
                self.damaged.append(number)

    def why_unfinished(self) -> str:
        if self.failure or self.left_out or not self.is_open or not self.collective:
            return self.failure
        if not self.rows:
            return "the log stops before any row"
        is_short = self.rows[-1][0] < self.launch.largest_bytes
        return f"the log stops after {format_size(self.rows[-1][0])}" if is_short else ""


def _tests(lines: list[str]) -> dict[int, _ImbTest]:
    """The tests by their first line."""
    tests: dict[int, _ImbTest] = {}
    launch, hosts, test = _Launch(), dict[int, str](), None
    for number, whole in enumerate(lines, start=1):
        line = " ".join(whole.split()).lstrip("# ")
        if title := _TITLE.match(line):
            if test:
                test.is_open = False
            test = tests[number] = _ImbTest(launch=launch, name=title[1])
        elif _HEADER.match(line):
            if not test or test.columns:
                test = tests[number] = _ImbTest(launch=launch)
            test.columns = line.lower().replace("#", "").split()
        elif pinned := _PINNED.search(line):
            hosts[int(pinned[1])] = quoted(pinned[2])
        elif banner := _BANNER.match(line):
            is_old = (int(banner[1]), bool(banner[2])) < (2019, True)
            launch = _Launch(divides_reduce_scatter=is_old, hosts=hosts)
            hosts, test = {}, None
        elif largest := _LARGEST.match(line):
            launch.largest_bytes = int(largest[1])
        elif test and "entering mpi_finalize" in line.lower():
            test.is_open, test = False, None
        elif test and (failed := launcher_failure(line.strip("= "))):
            test.failure = test.failure or failed
        elif test and test.columns:
            test.take_row(number, line, is_last=number == len(lines))
        elif test:
            test.take_heading(line)
    # A job's script may say "Benchmarking" too.
    return {line: test for line, test in tests.items() if test.ranks or test.columns}


def _scale(test: _ImbTest, run: BenchmarkRun, hints: Hints) -> Scale:
    """The options describe the whole job, of which a table may use only the first processes."""
    members = test.members if len(test.members) == test.ranks else range(test.ranks)
    job_ranks = test.ranks * test.groups + test.waiting
    hosts = test.launch.hosts
    job_nodes = len(set(hosts.values())) if len(hosts) == job_ranks else None
    job = resolve_scale(job_ranks, job_nodes, hints, run.notes)
    if job_nodes and all(rank in hosts for rank in members):
        run.hosts = tuple(dict.fromkeys(hosts[rank] for rank in members))
        return Scale(nodes=len(run.hosts), ranks=test.ranks)
    if test.ranks in (0, job.ranks):
        return job
    if job.nodes > 1:
        run.notes.append(
            "it ran on a part of the job, whose ranks were taken to fill one node after another."
        )
    per_node = math.ceil(job.ranks / job.nodes)
    return Scale(nodes=len({rank // per_node for rank in members}), ranks=test.ranks)


def _run(test: _ImbTest, hints: Hints) -> BenchmarkRun:
    rows = [row for row in test.rows if row[0] and (test.collective or not test.name)]
    run = BenchmarkRun(
        library=UNNAMED_MPI,
        collective=test.collective if test.name else hints.collective,
        ranks=test.ranks or hints.ranks,
        config=hints.config or DEFAULT,
        zero_size_rows=sum(not row[0] for row in test.rows),
        failure=test.why_unfinished(),
        notes=list(filter(None, [test.left_out, SPLIT_NOTE if test.groups > 1 else ""])),
    )
    run.note_damaged_rows(test.damaged)
    if not rows:
        if not run.failure:
            raise InputError(test.left_out or "it has no row with a size above zero.")
        return run
    if not run.collective:
        raise InputError("it does not name its collective. Give --collective.")
    if hints.collective not in (None, run.collective):
        run.notes.append(f"it names {run.collective}, so --collective was not used.")
    if "group" in test.columns:  # With -multi 1, each group has a row of its own.
        rows = [
            (size, round(statistics.fmean(r[1] for r in each), 2), any(r[2] for r in each))
            for size, each in grouped(rows, lambda row: row[0]).items()
        ]
    is_whole = run.collective == "reduce_scatter" and test.launch.divides_reduce_scatter
    by_block = run.collective in BLOCKED and not is_whole
    run.add_rows(rows, run.collective, _scale(test, run, hints), by_block=by_block)
    return run


def _is_wanted(test: _ImbTest) -> bool:
    """Not point-to-point, vector or nonblocking calls, nor the lone process of -npmin 1."""
    is_alone = test.ranks == 1 and (test.waiting or test.groups > 1)
    return bool((test.collective or not test.name) and not is_alone)


def _read(text: str, path: Path, hints: Hints) -> Iterator[BenchmarkRun | InputError]:
    tests = _tests(clean_lines(text))
    kept = {line: test for line, test in tests.items() if _is_wanted(test) or test.failure}
    unknown = list(dict.fromkeys(t.name for t in tests.values() if t.name and not t.collective))
    names = quoted(", ".join(unknown))
    if unknown and not kept:
        yield InputError(
            f"{path} times no blocking collective that autotune knows, only {names}. "
            "Use one such as: IMB-MPI1 Allreduce"
        )
    for run in each_run(path, kept, _run, hints):
        if unknown and isinstance(run, BenchmarkRun):
            run.notes.append(f"left out {plural(len(unknown), 'other benchmark')}: {names}.")
            unknown = []
        yield run


READER = LogReader("Intel MPI Benchmarks output", _SIGNS.search, _read)
