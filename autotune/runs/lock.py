"""The lock that keeps a second tuner out of a run folder, and the look at who holds it."""

import fcntl
import logging
import os
import re
import socket
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from autotune.core.errors import InputError

_LOG = logging.getLogger(__name__)


class Holder(NamedTuple):
    name: str
    is_certain: bool
    """False for a process on another host whose lock does not show here. It may have ended."""


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold the lock file. The kernel frees it however this process ends."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = path.open("a+")
    except OSError as error:
        raise InputError(
            f"cannot write to {path.parent}: {error.strerror}. Choose another --out."
        ) from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            holder = path.read_text().strip() or "another process"
            raise InputError(
                f"another tuner ({holder}) is working in {path.parent}. "
                "Wait for it, or choose another --out."
            ) from None
        except OSError:
            _LOG.warning(
                "%s has no file locks, so a second tuner would not be kept out.", path.parent
            )
        with suppress(OSError):
            lock.truncate(0)
            os.write(lock.fileno(), f"process {os.getpid()} on {socket.gethostname()}\n".encode())
        yield


def holder_of(path: Path) -> Holder | None:
    """Find who holds the lock, without taking it, which would turn away a starting tuner."""
    try:
        found = re.match(r"process (\d+) on (.+)", path.read_text(errors="replace"))
    except OSError:
        return None
    if not found:
        return None
    if found[2] != socket.gethostname():
        return Holder(found[0], _is_locked_elsewhere(path))
    return Holder(found[0], True) if _has_open(int(found[1]), path) else None


def _has_open(pid: int, path: Path) -> bool:
    try:
        return str(path.resolve()) in (file.path for file in psutil.Process(pid).open_files())
    except psutil.Error as error:
        return isinstance(error, psutil.AccessDenied)  # It is another user's.


def _is_locked_elsewhere(path: Path) -> bool:
    """Query the record lock that NFS turns a file lock into."""
    with suppress(OSError), path.open("rb") as file:
        query = struct.pack("hhqqi4x", fcntl.F_WRLCK, 0, 0, 0, 0)
        answer = fcntl.fcntl(file, fcntl.F_GETLK, query)
        return bool(struct.unpack_from("h", answer)[0] != fcntl.F_UNLCK)
    return False
