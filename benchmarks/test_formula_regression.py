"""The regression suite's fused NumPy formulas."""

from functools import partial

import numpy as np
import pytest

import numba_kernels as nk
from benchmarks.formula_cases import SUITES

FORMULAS = {name.replace(" ", "-"): own for suite in SUITES.values() for name, own in suite.items()}


@pytest.mark.benchmark(max_time=0.1, min_time=50e-6, disable_gc=True)
@pytest.mark.parametrize("name", FORMULAS)
def test_formula_speed(benchmark, name):
    function, arrays = partial(FORMULAS[name].function, np), FORMULAS[name].arrays()
    fast, expected = nk.compile(function), function(*arrays)
    np.testing.assert_allclose(fast(*arrays), expected, atol=1e-4 * np.abs(expected).max())
    benchmark(fast, *arrays)
