from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=60
)
settings.load_profile("seeded")

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def public_data():
    """Other people's measurements, which are read from beside the checkout and never copied."""
    if not (SHARED_DATA / "public").is_dir():
        pytest.skip("../shared/data/public is absent")
    return SHARED_DATA / "public"


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
