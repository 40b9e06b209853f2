"""Long float64 sums, against the exactly rounded `math.fsum`."""

import math
from dataclasses import replace

import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels.ops.targets import current_target, using
from tests.support.checks import assert_same

VIEWS = {
    "whole": (lambda x: x, None),
    "rows": (lambda x: x.reshape(3, -1), 1),
    "columns": (lambda x: x.reshape(-1, 20), 0),
    "short-rows": (lambda x: x.reshape(-1, 20)[:, :17], None),
    "strided": (lambda x: x[::-3], 0),
    "two-long-rows": (lambda x: x.reshape(2, -1)[:, 5:], None),
}
every_view = pytest.mark.parametrize(("view", "axis"), VIEWS.values(), ids=VIEWS)


def test_ten_million_tenths():
    x = np.full(10**7, 0.1)
    assert nk.sum(x) == nk.sum_to_shape(x, ()) == 1000000.0
    assert nk.mean(x) == 0.1


@every_view
@pytest.mark.parametrize("size", [6000, 600_000])
def test_within_an_ulp(view, axis, size):
    for values in (np.full(size, 0.1), np.random.default_rng(0).random(size)):
        x = view(values)
        expected = np.apply_along_axis(math.fsum, axis or 0, x.ravel() if axis is None else x)
        np.testing.assert_array_max_ulp(nk.sum(x, axis), expected, 1)
        np.testing.assert_array_max_ulp(nk.mean(x, axis), expected / (x.size // expected.size), 2)


@every_view
@pytest.mark.parametrize("odd", [(np.inf, 1), (np.inf, -np.inf), (np.nan, 1), (-1e308, -1e308)])
def test_infinities_and_nans_are_numpys(view, axis, odd):
    x = view(np.ones(600_000))
    x.flat[[0, x.size - 20]] = odd
    with np.errstate(all="ignore"):
        assert_same(nk.sum(x, axis), x.sum(axis))


@pytest.mark.parametrize("shape", [(10**8,), (2, 5 * 10**7), (10**5, 1000)])
def test_a_large_sum_has_tasks_for_many_cores_on_any_machine(shape):
    x = np.lib.stride_tricks.as_strided(
        np.zeros(1, np.float32), shape, (4 * shape[-1] + 64, 4)[-len(shape) :]
    )
    tasks = set()
    for cores in (1, 64):
        with using(replace(current_target(), cores=cores)):
            tasks.add(nk.explain(nk.sum, x).program.phases[0].tasks)
    assert len(tasks) == 1 and tasks.pop() >= 128
