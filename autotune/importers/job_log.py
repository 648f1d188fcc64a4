"""What a file says beside a benchmark's times: its network, and processes that never met."""

import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from autotune.core.errors import InputError
from autotune.core.files import UTF16_MARKS
from autotune.importers.lines import quoted
from autotune.importers.model import UNNAMED_MPI, BenchmarkRun, Hints
from autotune.importers.network_log import NetworkLog

_PIECE_CHARS = 2**22
_FIRST_RANK = re.compile(r"Rank +0 +(?:Group +0 +)?Pid +(\d+) +on +(\S+) +device[^\n#]*")
# The labels of srun -l, mpirun --tag-output and mpiexec -l.
_LAUNCHER_RANK = re.compile(r" *(?:(\d{1,6}): |\[\d+,(\d{1,6})\]<stdout>: ?|\[(\d{1,6})\] )#")
_SUMMARY = "Avg bus bandwidth"
_CCL = re.compile("[nr]ccl")
_Found = BenchmarkRun | InputError


def with_log_facts(text: str, found: Sequence[_Found]) -> list[_Found]:
    """Give each of a file's tests the network that its own part of the file shows."""
    runs = [run for run in found if isinstance(run, BenchmarkRun)]
    is_clean = len(runs) == len(found) and all(run.measurements for run in runs)
    if not is_clean and (unjoined := _unjoined(text)):
        return [unjoined]
    if runs and "Pid" in text:
        runs[0].unjoined = _labelled_copies(text)
    # The MPI that starts nccl-tests carries none of its data, and may well use TCP.
    of_nccl = sorted((run for run in runs if _CCL.match(run.library)), key=lambda run: run.line)
    if "NCCL INFO" in text or "NCCL WARN" in text:
        for run, part in zip(of_nccl, _parts(text, [run.line for run in of_nccl]), strict=False):
            log = NetworkLog()
            log.take_nccl(part)
            _add_network(run, log)
    if of_mpi := [run for run in runs if not _CCL.match(run.library)]:
        log = NetworkLog()  # MPI says what it chose before a test's title, and only once.
        log.take_mpi(text)
        for run in of_mpi:
            _add_network(run, log)
    return list(found)


def _add_network(run: BenchmarkRun, log: NetworkLog) -> None:
    run.network = log.network(nodes := _nodes(run))
    if not run.network and nodes != 1 and (doubt := log.doubt()):
        run.notes.append(doubt)


def _parts(text: str, first_lines: Sequence[int]) -> Iterator[str]:
    lines = text.split("\n") if first_lines[1:] else [text]
    cuts = [max(line - 1, 0) for line in first_lines[1:]]
    return ("\n".join(lines[a:b]) for a, b in zip([0, *cuts], [*cuts, None], strict=True))


def _nodes(run: BenchmarkRun) -> int | None:
    """One node counts only where the log names it, since it is also what is assumed."""
    most = max((m.cell.nodes for m in run.measurements), default=0)
    return most if most > 1 else len(run.hosts) or None


def _unjoined(text: str) -> BenchmarkRun | None:
    """Find copies of nccl-tests that ran at once, each as rank 0 of a job of its own."""
    firsts = list(_FIRST_RANK.finditer(text))
    first_end = len(text.partition(_SUMMARY)[0])
    at_once = {first.groups(): first for first in firsts if first.start() < first_end}
    if len(at_once) < 2:
        return None
    # A test that died and the next one look alike, but leave fewer summaries than starts.
    between = text[firsts[0].end() : firsts[1].start()].splitlines()[1:-1]
    if text.count(_SUMMARY) < len(firsts) and not all("Rank" in line for line in between):
        return None
    return BenchmarkRun(
        library="nccl",
        hosts=tuple(dict.fromkeys(quoted(host) for _, host in at_once)),
        unjoined=tuple(quoted(first[0]) for first in at_once.values()),
    )


def _labelled_copies(text: str) -> tuple[str, ...]:
    """The lines of rank 0, if the launcher's labels show that they are of several of its ranks."""
    by_label = {}
    for first in _FIRST_RANK.finditer(text):
        start = text.rfind("\n", 0, first.start()) + 1
        if label := _LAUNCHER_RANK.match(text, start):
            by_label[int(label[1] or label[2] or label[3])] = quoted(text[start : first.end()])
    return tuple(by_label.values()) if len(by_label) > 1 else ()


def read_job_log(path: Path, hints: Hints, why: str) -> _Found | None:
    """Stream any job's output for what carried data between nodes. None if no library says."""
    nccl, mpi = NetworkLog(), NetworkLog()
    try:
        with path.open("rb") as raw:
            encoding = "utf-16" if raw.peek(2).startswith(UTF16_MARKS) else "utf-8"
            file = io.TextIOWrapper(raw, encoding, errors="replace")
            while piece := file.read(_PIECE_CHARS) + file.readline(_PIECE_CHARS):
                nccl.take_nccl(piece)
                if not nccl.library:
                    mpi.take_mpi(piece)
    except OSError:
        return None
    log = nccl if nccl.library else mpi
    if not (network := log.network(hints.nodes)):
        if doubt := nccl.doubt() or mpi.doubt():
            return InputError(f"{path} has no times, but {doubt}")
        if not log.network(nodes=2):
            return None
        return InputError(
            f"{path} has {log.library}'s lines, but nothing in it shows that the job left one "
            "node. If it did, give --nodes."
        )
    library = log.library.lower() if log is nccl else UNNAMED_MPI
    return BenchmarkRun(
        library="-".join(filter(None, (library, log.version))),
        ranks=log.ranks or hints.ranks,
        hosts=tuple(log.hosts()),
        network=network,
        notes=[f"only its network was read, since {why}."],
    )
