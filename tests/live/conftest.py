import pytest

from tests.support.mpi import SERIES, compile_shim, open_mpi


@pytest.fixture(scope="session", params=SERIES)
def mpi(request):
    return open_mpi(request.param)


@pytest.fixture(scope="session")
def shim(tmp_path_factory):
    return compile_shim(tmp_path_factory.mktemp("shim"))
