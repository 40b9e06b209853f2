import shutil

import pytest

from tests.runtime.processes import compilations_for_add


@pytest.fixture(scope="package")
def _filled_cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    assert compilations_for_add(folder) > 0
    return folder


@pytest.fixture
def warm_cache(_filled_cache, tmp_path):
    """A cache of the test's own, which holds what a small add needs."""
    return shutil.copytree(_filled_cache, tmp_path / "cache")
