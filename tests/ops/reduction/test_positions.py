"""argmax and argmin, which graphs and models use."""

import numpy as np
import pytest

import numba_kernels as nk
from tests.support.checks import assert_same, noting
from tests.support.targets import sweeps
from tests.support.tasks import scatter_tasks
from tests.support.unlisted import entry

SIZES = (1, 2, 15, 16, 17, 50)
LONG = [((3, 70_001), 1), ((2, 5000, 19), 1), ((40_000, 2), 0), ((5, 9000), 0), ((40_000, 3), 1)]


def expected(name, x, axis, last):
    if not last:
        return getattr(np, name)(x, axis, keepdims=True)
    return x.shape[axis] - 1 - getattr(np, name)(np.flip(x, axis), axis, keepdims=True)


@sweeps(30, 1000)
@pytest.mark.parametrize(
    ("name", "last", "dtype"),
    [
        ("argmax", False, "float32"),
        ("argmin", True, "float16"),
        ("argmax", True, "uint64"),
        ("argmin", False, "int8"),
    ],
)
def test_ties_and_nans_on_any_axis(seeds, name, last, dtype, monkeypatch):
    scatter_tasks(monkeypatch)
    for seed in seeds:
        rng = np.random.default_rng(seed)
        shape = tuple(rng.choice(SIZES, rng.integers(1, 4)))
        shape, axis = LONG[seed % 30] if seed % 30 < len(LONG) else (shape, int(rng.integers(len(shape))))
        x = rng.integers(-99, 99, shape[::-1]).astype(dtype).T
        if x.dtype.kind == "f":
            x[rng.random(shape) < 1 / shape[axis]] = rng.choice((np.nan, np.inf, -np.inf))
        with noting(seed=seed):
            actual = entry(name, x, axis=axis, keepdims=True, last=last)
            assert_same(actual, np.ascontiguousarray(expected(name, x, axis, last)))


def test_an_empty_axis_has_no_position():
    with pytest.raises(nk.ShapeError, match="no maximum"):
        entry("argmax", np.ones((2, 0)), axis=1)
