from pathlib import Path

import pytest

from tests.support.mpi import SERIES, compile_shim, open_mpi


def pytest_itemcollected(item):
    """A busy machine slows ranks many times over, so only a real hang may reach the limit."""
    if item.path.is_relative_to(Path(__file__).parent):
        item.add_marker(pytest.mark.timeout(1800))


@pytest.fixture(scope="session", params=SERIES)
def mpi(request):
    return open_mpi(request.param)


@pytest.fixture(scope="session")
def shim(tmp_path_factory):
    return compile_shim(tmp_path_factory.mktemp("shim"))
