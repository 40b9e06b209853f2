"""Reductions read a blocked array as it lies, unless its spare lanes would join a total."""

from itertools import combinations

import numpy as np
import pytest

import numba_kernels as nk
from tests.support.checks import assert_close, noting


@pytest.mark.parametrize("name", ["sum", "mean", "max"])
@pytest.mark.parametrize("channels", [1, 5, 16, 17, 40, 48])
def test_every_set_of_axes(name, channels):
    # All below 0, so that a spare lane's 0 would win a maximum.
    x = np.random.default_rng(channels).integers(-9, 0, (2, channels, 3, 5)).astype(np.float32)
    blocked, function = nk.to_blocked(x), getattr(nk, name)
    for axis in (axes for count in range(5) for axes in combinations(range(4), count)):
        with noting(axis=axis):
            assert_close(function(blocked, axis), np.asarray(getattr(np, name)(x, axis)), 1e-6)
    assert {phase.body.name for phase in nk.explain(function, blocked, (2, 3)).program.phases} == {
        "reduce.totals"
    }
