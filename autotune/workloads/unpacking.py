"""Open a workload file as a stream: decompressed, in UTF-8, and limited in size."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast

from autotune.core.errors import InputError
from autotune.core.files import UTF16_MARKS
from autotune.core.units import format_size

# Real traces compress by a factor of 10 to 60, and gzip can reach 1,030.
MAX_PACKING_RATIO = 250
ANY_RATIO_UP_TO_BYTES = 64 * 2**20
_CHUNK_BYTES = 2**20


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
        with path.open("rb") as file:
            unpacked = _Unpacked(path, file, max_bytes, kind)
            if max_bytes is not None and unpacked.source is not file:
                # Decompress a first part, which finds a gzip bomb far sooner than parsing would.
                for _ in range(ANY_RATIO_UP_TO_BYTES // _CHUNK_BYTES + 1):
                    unpacked.read(_CHUNK_BYTES)
                unpacked.source.seek(0)
            stream = io.BufferedReader(unpacked, _CHUNK_BYTES)
            if stream.peek().startswith(codecs.BOM_UTF8):
                stream.read(len(codecs.BOM_UTF8))
            if stream.peek().startswith(UTF16_MARKS):
                yield cast(BinaryIO, codecs.EncodedFile(stream, "utf-8", "utf-16", "replace"))
            else:
                yield stream
    except EOFError:
        raise InputError(
            f"{path} is cut short: its gzip data ends early. Copy it again."
        ) from None
    except (gzip.BadGzipFile, zlib.error):
        raise InputError(f"{path} is damaged: it cannot be unpacked. Copy it again.") from None
    except OSError as error:
        raise InputError(f"{path}: cannot read this file: {error.strerror}.") from None


class _Unpacked(io.RawIOBase):
    def __init__(self, path: Path, file: io.BufferedReader, limit: int | None, kind: str) -> None:
        self._path, self._file, self._limit, self._kind = path, file, limit, kind
        self.source = gzip.GzipFile(fileobj=file) if file.peek().startswith(b"\x1f\x8b") else file
        self._least_size = path.stat().st_size if self.source is file else 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self.source.readinto(memoryview(buffer)[:_CHUNK_BYTES])
        size = self.source.tell()
        if self._limit is not None and max(size, self._least_size) > self._limit:
            raise InputError(
                f"{self._path} holds over {format_size(self._limit)}, the limit for one "
                f"{self._kind}. Record fewer steps."
            )
        if size > max(ANY_RATIO_UP_TO_BYTES, MAX_PACKING_RATIO * self._file.tell()):
            raise InputError(
                f"{self._path} unpacks to over {MAX_PACKING_RATIO} times its size, which is the "
                "limit. If it is a real trace, unpack it with gunzip first."
            )
        return count

    def readall(self) -> bytes:
        """Read in large chunks, since the inherited method takes 8 KiB at a time."""
        return b"".join(iter(lambda: self.read(_CHUNK_BYTES), b""))
