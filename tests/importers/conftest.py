import pytest

from autotune.importers.model import Hints
from autotune.importers.registry import read_file


@pytest.fixture(scope="session")
def read(tmp_path_factory):
    """Each test in a text, or its error."""
    path = tmp_path_factory.mktemp("logs") / "job.out"

    def read_text(text, **hints):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_file(path, Hints(**hints))

    return read_text
