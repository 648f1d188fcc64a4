"""A log's lines as the benchmark printed them, without what launchers and terminals add."""

import re

from autotune.core.text import printable, shorten

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
# Open MPI tags each piece of output that it forwards, so also the middle of a row.
_MPIRUN_TAG = re.compile(r"\[[^\[\]\s]{1,200}\](?:\[[^\[\]\s]{1,200}\])?<std(?:out|err)>:")
_RANK_LABEL = r" *\d+:(?= |$)|\[\d+\](?= )"
_HEADING = re.compile(r"#\s*(?:nThread \d|OSU |size\s+count\s)", re.IGNORECASE)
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
    prefixes = "|".join([*_learned_prefixes(text), _RANK_LABEL])
    return re.sub(f"(?m)^(?:{prefixes})", "", text).split("\n")


def _learned_prefixes(text: str) -> list[str]:
    """Patterns for the prefix of every line, such as a host or a time, from the headings'."""
    patterns = set()
    for heading in _HEADING.finditer(text):
        before = text[max(heading.start() - _LONGEST_PREFIX, 0) : heading.start()]
        if prefix := before.rpartition("\n")[2].strip():
            parts = map(re.escape, re.split(r" *\d+", prefix))
            patterns.add(" *" + r" *\d+(?!\d)".join(parts))
    return sorted(patterns, key=len, reverse=True)[:_MOST_PREFIXES]


def launcher_failure(line: str) -> str:
    """The line, if it is how a launcher or a shell says that a job died."""
    return quoted(line) if _LAUNCHER_FAILURE.search(line) else ""


def quoted(line: str) -> str:
    """Make a line of the log fit for a message."""
    return printable(shorten(" ".join(line.split()), _LONGEST_QUOTE))
