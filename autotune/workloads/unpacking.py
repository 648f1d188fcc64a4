"""Open a workload file as a stream: decompressed, in UTF-8, and limited in size."""

import codecs
import gzip
import io
import itertools
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from autotune.core.errors import InputError
from autotune.core.files import UTF16_MARKS
from autotune.core.units import format_size

# Real traces compress by a factor of 10 to 60, and gzip can reach 1,030.
MAX_PACKING_RATIO = 250
ANY_RATIO_UP_TO_BYTES = 64 * 2**20
_CHUNK_BYTES = 2**20
_GZIP = b"\x1f\x8b"


class NoWorkloadError(InputError):
    """A file says nothing of collectives. In a folder, it is skipped."""


class WorkloadFile(NamedTuple):
    path: Path
    stream: BinaryIO
    """Unpacked and limited in size. Text is UTF-8 without a byte-order mark."""
    ranks: int | None = None
    """From --ranks: the size of groups that the file does not give."""


@contextmanager
def open_unpacked(path: Path, max_bytes: int | None = None, kind: str = "") -> Iterator[BinaryIO]:
    """Open a plain or gzipped file. UTF-16 comes out as UTF-8."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise InputError(f"{path}: cannot read this file: {error.strerror}.") from None
    with file:
        if max_bytes is not None and file.peek(2).startswith(_GZIP):
            # Decompress a first part, which finds a gzip bomb far sooner than parsing would.
            start = _unpacked(path, file, max_bytes, kind)
            deque(itertools.islice(start, ANY_RATIO_UP_TO_BYTES // _CHUNK_BYTES + 1), maxlen=0)
            file.seek(0)
        chunks = _as_utf8(_unpacked(path, file, max_bytes, kind))
        yield io.BufferedReader(_Stream(chunks), _CHUNK_BYTES)


def _unpacked(
    path: Path, file: io.BufferedReader, max_bytes: int | None, kind: str
) -> Iterator[bytes]:
    try:
        is_packed = file.peek(2).startswith(_GZIP)
        source = gzip.GzipFile(fileobj=file) if is_packed else file
        least_size = 0 if is_packed else path.stat().st_size
        size = 0
        while chunk := source.read(_CHUNK_BYTES):
            size += len(chunk)
            if max_bytes is not None and max(size, least_size) > max_bytes:
                raise InputError(
                    f"{path} holds over {format_size(max_bytes)}, the limit for one {kind}. "
                    "Record fewer steps."
                )
            if size > max(ANY_RATIO_UP_TO_BYTES, MAX_PACKING_RATIO * file.tell()):
                raise InputError(
                    f"{path} unpacks to over {MAX_PACKING_RATIO} times its size, which is the "
                    "limit. If it is a real trace, unpack it with gunzip first."
                )
            yield chunk
    except EOFError:
        raise InputError(
            f"{path} is cut short: its gzip data ends early. Copy it again."
        ) from None
    except (gzip.BadGzipFile, zlib.error):
        raise InputError(f"{path} is damaged: it cannot be unpacked. Copy it again.") from None
    except OSError as error:
        raise InputError(f"{path}: cannot read this file: {error.strerror}.") from None


def _as_utf8(chunks: Iterator[bytes]) -> Iterator[bytes]:
    first = next(chunks, b"")
    if first.startswith(UTF16_MARKS):
        texts = codecs.iterdecode(itertools.chain([first], chunks), "utf-16", "replace")
        yield from (text.encode() for text in texts)
    else:
        yield first.removeprefix(codecs.BOM_UTF8)
        yield from chunks


class _Stream(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._rest = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(rest))
        buffer[:size] = rest[:size]
        self._rest = rest[size:]
        return size
