import errno
from unittest import mock

import pytest

from autotune.core.errors import InputError
from autotune.core.files import read_text, write_atomically


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings_and_line_ends(tmp_path, encoding):
    (tmp_path / "f").write_bytes("é\r\nb\rc\n".encode(encoding))
    assert read_text(tmp_path / "f", "spec", 99) == "é\nb\nc\n"


def test_a_stray_byte_spoils_no_other_character(tmp_path):
    (tmp_path / "f").write_bytes("2 µs\n".encode() + b"\xff")
    assert read_text(tmp_path / "f", "log", 99) == "2 µs\nÿ"


@pytest.mark.parametrize(("content", "words"), [(b"x" * 100, "the limit"), (b"PK\0", "not text")])
def test_refusals(tmp_path, content, words):
    (tmp_path / "f").write_bytes(content)
    with pytest.raises(InputError, match=words):
        read_text(tmp_path / "f", "spec", 99)


def test_a_full_disk_leaves_only_the_old_file(tmp_path):
    write_atomically(tmp_path / "f", "old")
    with mock.patch("os.fsync", side_effect=OSError(errno.ENOSPC, "")), pytest.raises(OSError):
        write_atomically(tmp_path / "f", "new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
