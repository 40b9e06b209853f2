import shutil

import pytest

from tests.runtime.processes import compilations_for_add, run_python, run_with_cache


@pytest.fixture(scope="package")
def _filled_cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    assert compilations_for_add(folder) > 0
    return folder


@pytest.fixture
def warm_cache(_filled_cache, tmp_path):
    """A cache of the test's own, which holds what a small add needs."""
    return shutil.copytree(_filled_cache, tmp_path / "cache")


@pytest.fixture(scope="package")
def run(tmp_path_factory):
    """Runs a script on two threads of a threading layer."""
    folder = tmp_path_factory.mktemp("cache")

    def with_two_threads(script, layer="default", prelude=True, **settings):
        environment = {"NUMBA_NUM_THREADS": 2, "NUMBA_THREADING_LAYER": layer, **settings}
        if prelude:
            return run_with_cache(folder, script, **environment)
        return run_python(script, NUMBA_CACHE_DIR=folder, **environment)

    return with_two_threads
