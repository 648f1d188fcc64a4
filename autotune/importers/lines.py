"""A log's lines as the benchmark printed them, without what launchers and terminals add."""

import re

from autotune.core.text import printable, shorten

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# Open MPI tags each piece of output that it forwards, so also the middle of a row.
_MPIRUN_TAG = re.compile(
    r"(?:\[?[A-Z][a-z]{2} [A-Z][a-z]{2} [ \d]\d \d\d:\d\d:\d\d \d{4}\]?)?"
    r"(?:\[[^\[\]\s]{1,200}\]){0,3}<std(?:out|err)>:"
)
_RANK_LABEL = r" *\d+:(?= |$)|\[\d+\](?= )"
_HEADING = re.compile(
    r"#\s*(?:nThread \d|OSU |size\s+count\s|#processes =|\( \d+ groups of)", re.IGNORECASE
)
# nccl-tests flushes a row in pieces, each of which starts with a time and a bandwidth.
_NEXT_PIECE = r"(?= +\d[\d.e+]* +\d+\.\d| *$)"
_LONGEST_PREFIX = 200
_MOST_PREFIXES = 16
_LAUNCHER_FAILURE = re.compile(
    r"(?:srun|slurmstepd|prterun|mpirun|mpiexec)\S*: error|\*\*\* (?:JOB|STEP) .*CANCELLED"
    r"|exited on signal|exited with non-zero status|Segmentation fault|BAD TERMINATION"
    r"|MPI_ABORT was invoked|An error occurred in MPI_|Fatal error in P?MPI_|core dumped"
    r"|\bKilled\b|[Oo]ut [Oo]f [Mm]emory"
)
_LONGEST_QUOTE = 300


def clean_lines(text: str) -> list[str]:
    """Split a log into lines without colours and prefixes. Every line keeps its number."""
    if "\x1b" in text:
        text = _COLOUR.sub("", text)
    if "<std" in text:
        text = _MPIRUN_TAG.sub("", text)
    seen = _prefixes_of_headings(text)
    patterns = sorted(set(map(_with_any_numbers, seen)), key=len, reverse=True)[:_MOST_PREFIXES]
    # A literal line end is found many times sooner than "^".
    text = re.sub(f"(?m)\n(?:{'|'.join([*patterns, _RANK_LABEL])})", "\n", f"\n{text}")[1:]
    if labels := "|".join(re.escape(s) for s in seen[:_MOST_PREFIXES] if s[-1] in ":])>|"):
        # Hydra and others label each piece. Only rank 0's own label is cut out of a row, since
        # any number would swallow the digits before it.
        text = re.sub(rf"(?m)(?<=\S) *(?:{labels}){_NEXT_PIECE}", "", text)
    return text.split("\n")


def _prefixes_of_headings(text: str) -> list[str]:
    """What stands before the benchmark's headings, such as a rank, a host or a time."""
    starts = (heading.start() for heading in _HEADING.finditer(text))
    before = (text[max(start - _LONGEST_PREFIX, 0) : start] for start in starts)
    return list(dict.fromkeys(filter(None, (t.rpartition("\n")[2].strip() for t in before))))


def _with_any_numbers(prefix: str) -> str:
    return " *" + r" *\d+(?!\d)".join(map(re.escape, re.split(r" *\d+", prefix)))


def launcher_failure(line: str) -> str:
    """The line, if it is how a launcher or a shell says that a job died."""
    return quoted(line) if _LAUNCHER_FAILURE.search(line) else ""


def quoted(line: str) -> str:
    """Make a line of the log fit for a message."""
    return printable(shorten(" ".join(line.split()), _LONGEST_QUOTE))
