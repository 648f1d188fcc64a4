"""Reading files as people save them, and writing files without a half-written moment."""

import codecs
import os
from collections.abc import Mapping
from pathlib import Path

from autotune.core.errors import InputError
from autotune.core.units import format_size


def user_cache(env: Mapping[str, str] = os.environ) -> Path:
    # A relative path would lead into the current folder, and XDG says to ignore one.
    chosen = Path(env.get("XDG_CACHE_HOME", ""))
    return (chosen if chosen.is_absolute() else Path.home() / ".cache") / "autotune"


def read_text(path: Path, kind: str, max_bytes: int) -> str:
    """Read a user's text file, whatever its byte-order mark and line ends."""
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except FileNotFoundError:
        raise InputError(f"{path}: no such {kind}. Check the path.") from None
    except IsADirectoryError:
        raise InputError(f"{path} is a folder. Give the path of the {kind} itself.") from None
    except OSError as error:
        raise InputError(f"{path}: cannot read this {kind}: {error.strerror}.") from None
    if len(data) > max_bytes:
        limit = format_size(max_bytes)
        raise InputError(f"{path} is over {limit}, the limit for a {kind}. Check the path.")
    text = _decode(data)
    if "\0" in text:
        raise InputError(f"{path} is not text, so it is no {kind}. Check the path.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _decode(data: bytes) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", errors="replace")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("cp1252", errors="replace")


def write_atomically(path: Path, content: str | bytes) -> None:
    """Leave either the old file or the whole new one, even on a full disk or a crash."""
    draft = path.with_name(f".{path.name}.{os.urandom(4).hex()}.part")
    try:
        with draft.open("xb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def check_is_new(path: Path, option: str) -> None:
    """Call this before long work too, so that its result has somewhere to go."""
    if os.path.lexists(path):
        raise InputError(f"{path} exists, and is never overwritten. Choose another {option}.")
    folder = next(parent for parent in path.absolute().parents if os.path.lexists(parent))
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise InputError(f"cannot write {path}: {folder} takes no files. Choose another {option}.")


def write_new(path: Path, text: str, option: str) -> None:
    """Write a file that the user named with `option`, without ever replacing one."""
    check_is_new(path, option)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, text)
    except OSError as error:
        raise InputError(
            f"cannot write {path}: {error.strerror}. Choose another {option}."
        ) from None
