"""Writing a file that the user named, without ever replacing one."""

import os
from pathlib import Path

from autotune.core.errors import InputError
from autotune.core.files import write_atomically


def check_is_new(path: Path, option: str) -> None:
    """Call this before long work too, so that its result has somewhere to go."""
    if os.path.lexists(path):
        raise InputError(f"{path} exists, and is never overwritten. Choose another {option}.")
    folder = next(parent for parent in path.absolute().parents if os.path.lexists(parent))
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise InputError(f"cannot write {path}: {folder} takes no files. Choose another {option}.")


def write_new(path: Path, text: str, option: str) -> None:
    check_is_new(path, option)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, text)
    except OSError as error:
        raise InputError(
            f"cannot write {path}: {error.strerror}. Choose another {option}."
        ) from None
