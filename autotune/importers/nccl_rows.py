"""The rows of nccl-tests' text output: their columns, and NCCL's lines that cut into them."""

import math
import re
from collections.abc import Iterator, Sequence

from autotune.core.units import MAX_BYTES
from autotune.importers.nccl_collective import ResultRow, as_time

ROW_START = re.compile(
    r"\s*(\d{1,19})\s+(\d{1,19})\s+([A-Za-z]\w*)(?!\S)(?:\s+([A-Za-z]+)(?!\S))?"
)
DEVICE = re.compile(
    r"#?\s*Rank\s+(\d{1,8})\s+(?:Group\s+(\d{1,8})\s+)?Pid\s+\d+\s+on\s+(\S+)\s+device"
    r"(?:\s+\d+\s+\[[^\]]*\]([^#]*))?",
    re.IGNORECASE,
)
_VALUES = re.compile(r"(?:\s*+(?:-?(?:\d++\.?\d*+(?:e[-+]?\d+)?|inf|nan)|n/a)(?!\S))*+", re.I)
# A row is printed in pieces, and each ends with the root or with the data check.
_END_OF_PIECE = re.compile(r"N/A|-1|\de[-+]\d\d|0(?!\.)|\d+(?![\d.])")
# Other libraries start their messages with a bracket.
_GLUED = re.compile(rf"\s*({_END_OF_PIECE.pattern})\[")
_SENDER = re.compile(r":\d+:\d+ \[-?\d+\](?: \S+)?$")
_LEVELS = ("INFO", "WARN", "TRACE", "CALL")
_SINCE_2_13 = ("redop", "root", *2 * ("time", "algbw", "busbw", "#wrong"))


class Columns:
    def __init__(self, names: Sequence[str] = _SINCE_2_13) -> None:
        times = [i for i, name in enumerate(names) if name in ("time", "cputime")]
        self.has_redop, self.has_root = "redop" in names, "root" in names
        self.has_check = "#wrong" in names or "error" in names
        self.halves = min(len(times), 2)
        self.half = times[1] - times[0] if times[1:] else 4
        """The number of columns in the out-of-place half."""


class OpenRow:
    """A row whose pieces may be on several lines."""

    def __init__(self, start: re.Match[str], layout: Columns, line: int) -> None:
        self.line = line
        self._start, self._layout = start, layout
        self._values = _leading_values(start.string[start.end() :])

    @property
    def is_complete(self) -> bool:
        layout = self._layout
        return len(self._values) >= layout.has_root + layout.half * layout.halves

    def resume(self, line: str) -> bool:
        """Take a later line if it is the next piece, not a message that starts with a count."""
        values = _leading_values(line)
        if is_piece := len(values) >= 3:
            self._values += values
        return is_piece

    def finish(self) -> ResultRow | None:
        """The parsed row, or None if it is incomplete or invalid."""
        layout, values = self._layout, self._values[self._layout.has_root :]
        checks = values[3 :: layout.half][: layout.halves] if layout.has_check else []
        if len(values) < 3 + layout.has_check:
            return None
        size, elements, dtype, redop = self._start.groups()
        try:
            row = ResultRow(
                size=int(size),
                elements=int(elements),
                dtype=dtype.lower(),
                redop=(redop or "").lower() if layout.has_redop else None,
                root=int(self._values[0]) if layout.has_root else -1,
                time_us=float(values[0]),
                algbw=float(values[1]),
                busbw=float(values[2]),
                errors=tuple(None if c.upper() == "N/A" else float(c) for c in checks),
                in_place_us=as_time(values[layout.half]) if values[layout.half + 2 :] else None,
            )
        except ValueError:
            return None
        is_timed = 0 < row.time_us < math.inf and math.isfinite(row.algbw + row.busbw)
        return row if (is_timed or not row.size) and row.size <= MAX_BYTES else None


def _leading_values(text: str) -> list[str]:
    found = _VALUES.match(text)
    assert found
    glued = _GLUED.match(text, found.end())
    return found[0].split() + ([glued[1]] if glued else [])


def split_nccl_messages(lines: Sequence[str]) -> Iterator[tuple[int, str, str]]:
    """Each line's number, the benchmark's part, and NCCL's, such as `INFO Launch mode Parallel`.

    NCCL's part starts with a host name, straight after a number, and may itself start with digits.
    """
    hosts: set[str] = set()
    senders: set[str] = set()
    for number, line in enumerate(lines, start=1):
        sender, mark, message = line.partition(" NCCL ")
        if sender in senders:  # Most lines of a debug log are NCCL's alone.
            yield number, "", message
            continue
        found = mark and message.startswith(_LEVELS) and _SENDER.search(sender)
        if not found:
            if "Pid" in line and (device := DEVICE.search(line)):
                hosts.add(device[3])
            yield number, line, ""
            continue
        own, _, word = sender[: found.start()].rpartition(" ")
        if own.endswith("]"):  # NCCL's timestamp, which stands before the host.
            own = own.rpartition("[")[0]
        elif not own.strip():
            hosts.add(word)
            senders.add(sender)
        else:
            own = f"{own} {_without_host(word, hosts)}"
        yield number, own, message


def _without_host(word: str, hosts: set[str]) -> str:
    for cut in range(min(len(word), 32)):
        if word[cut:] in hosts:
            return word[:cut]
    value = _END_OF_PIECE.match(word)
    return value[0] if value else ""
