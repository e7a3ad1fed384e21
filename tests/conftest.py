from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session")
def data():
    """The folder of real scans, which is not part of the project."""
    if not DATA.is_dir():
        pytest.skip(f"needs the real scans in {DATA}")
    return DATA


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """Saving a run notes where its scan is; keep the tests' notes out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NAPARI_QUORUM_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
