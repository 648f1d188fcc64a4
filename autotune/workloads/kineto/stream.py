"""Decode a Chrome trace piece by piece, so that memory does not grow with the file."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import msgspec
import numpy as np

from autotune.core.errors import InputError
from autotune.core.units import format_size

CHUNK_BYTES = 2**20
MAX_PIECE_BYTES = 32 * 2**20
"""The most that one event, or what stands before or after the events, may take."""
MAX_DEPTH = 64

_EVENTS_START = re.compile(rb'\A\s*\[|"traceEvents"\s*:\s*\[')
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_DEPTH_CHANGE = np.zeros(256, np.int8)
_DEPTH_CHANGE[list(b"[{")] = 1
_DEPTH_CHANGE[list(b"]}")] = -1


class Event(msgspec.Struct, gc=False):
    cat: str | None = None
    name: str | None = None
    pid: int | str | None = None
    tid: int | str | None = None
    ts: float | None = None
    dur: float | None = None
    args: msgspec.Raw = msgspec.Raw(b"{}")
    """Left undecoded, since most events' arguments are never needed."""


_EVENTS = msgspec.json.Decoder(list[Event], strict=False)


class EventStream:
    def __init__(self, path: Path, stream: IO[bytes]) -> None:
        self._path = path
        self._stream = stream
        self.header: dict[str, Any] = {}
        """The document's other fields. It is filled once all batches have been taken."""

    def batches(self) -> Iterator[list[Event]]:
        pending = b""
        while not (start := _EVENTS_START.search(pending)):
            self._last_boundary(pending)
            pending = self._extended(pending, "has no traceEvents, so it is no profiler trace")
        head, pending = pending[: start.end()], pending[start.end() :]
        taken = 0
        while True:
            end, is_last = self._last_boundary(pending)
            if end:
                batch = self._decode(pending[:end].lstrip(b", \t\r\n"), taken)
                taken += len(batch)
                yield batch
                pending = pending[end:]
            if is_last:
                break
            pending = self._extended(pending, f"is cut short after {taken:,} events")
        while len(pending) <= MAX_PIECE_BYTES and (more := self._stream.read(CHUNK_BYTES)):
            pending += more
        self._read_header(head + pending)

    def _extended(self, pending: bytes, fault_at_end: str) -> bytes:
        if len(pending) > MAX_PIECE_BYTES:
            raise self._error(f"has {format_size(MAX_PIECE_BYTES)} without a whole event")
        # Doubling keeps the rescans of one long event linear.
        more = self._stream.read(max(CHUNK_BYTES, len(pending)))
        if not more:
            raise self._error(fault_at_end)
        return pending + more

    def _last_boundary(self, data: bytes) -> tuple[int, bool]:
        """Where the last whole event ends, and whether the list of events ends there too."""
        if b"\\" in data:
            data = data.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        skeleton = data.translate(None, _NOT_STRUCTURE).replace(b'""', b"")
        marks = np.frombuffer(skeleton, np.uint8)
        changes = _DEPTH_CHANGE[marks] * ~np.logical_xor.accumulate(marks == ord('"'))
        depths = np.cumsum(changes, dtype=np.int32)
        if depths.max(initial=0) > MAX_DEPTH:
            raise self._error(f"is nested over {MAX_DEPTH} levels deep")
        closed = np.flatnonzero(depths < 0)[:1]
        ends = closed if len(closed) else np.flatnonzero((depths == 0) & (changes < 0))
        if not len(ends):
            return 0, False
        mark, position = skeleton[ends[-1]], len(data)
        for _ in range(skeleton.count(mark, int(ends[-1]))):
            position = data.rindex(mark, 0, position)
        return (position, True) if len(closed) else (position + 1, False)

    def _decode(self, events: bytes, taken: int) -> list[Event]:
        text = b"[%b]" % events.rstrip(b", \t\r\n")
        try:
            try:
                return _EVENTS.decode(text)
            except (msgspec.DecodeError, UnicodeDecodeError):
                return _EVENTS.decode(msgspec.json.encode(_parse_leniently(text)))
        except (ValueError, msgspec.DecodeError) as error:
            cause = getattr(error, "msg", str(error).partition(" - at ")[0])
            raise self._error(f"is damaged after event {taken:,} ({cause})") from None

    def _read_header(self, text: bytes) -> None:
        self._last_boundary(text)
        try:
            document = _parse_leniently(text)
        except ValueError:
            raise self._error("is cut short or damaged outside its events") from None
        self.header = document if isinstance(document, dict) else {}

    def _error(self, fault: str) -> InputError:
        return InputError(f"{self._path} {fault}. Copy or export the trace again.")


def _parse_leniently(text: bytes) -> Any:
    """Parse JSON with control characters and invalid UTF-8, which Kineto leaves in names."""
    return json.loads(text.decode(errors="replace"), strict=False)
