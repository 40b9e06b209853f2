import itertools

import numpy as np
import pytest

import numba_kernels as nk
from tests.support import data, reference
from tests.support.checks import assert_each_close, assert_same, noting, run_into
from tests.support.data import floats, integers, ones, pick
from tests.support.memory import any_view, spaced
from tests.support.targets import sweeps

every_reduction = pytest.mark.parametrize("name", data.REDUCTIONS)
ULP = {"float32": 2**-22, "float64": 2**-51, "float16": 2**-10, "bfloat16": 2**-7}


def draw_shape(rng):
    while True:
        shape = tuple(pick(rng, (1, 2, 3, 5, 16, 17, 49, 70, 1100)) for _ in range(rng.integers(1, 6)))
        if np.prod(shape, dtype=float) <= 60_000:
            return shape


@every_reduction
@pytest.mark.parametrize("dtype", [*data.FLOATS, *data.HALVES], ids=str)
@sweeps(80, 800)
def test_any_axes_and_strides(name, dtype, seeds):
    for seed in seeds:
        rng = np.random.default_rng(seed)
        x = integers(rng, draw_shape(rng), dtype, 100)
        x = data.sprinkle(rng, x) if seed % 4 == 0 else x
        axes = tuple(int(a) - pick(rng, (0, x.ndim)) for a in rng.permutation(x.ndim) if rng.random() < 0.5)
        options = dict(axis=pick(rng, (axes, axes, axes, None, 0, -1)), keepdims=rng.random() < 0.5)
        with np.errstate(all="ignore"):
            expected = reference.rounded(getattr(np, name)(reference.wide(x), **options), dtype)
        with noting(seed=seed, shape=x.shape, **options):
            actual = run_into(rng, expected, getattr(nk, name), any_view(rng, x), **options)
            assert_each_close(actual, expected, rtol=ULP[dtype.name] if name == "mean" else 0)


@every_reduction
@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i4", "i8", "u8"])
def test_integers_follow_numpy(name, dtype):
    rng = np.random.default_rng(0)
    x = integers(rng, (5, 37, 19), dtype, 100) if name == "mean" else data.full_range(rng, (5, 37, 19), dtype)
    compare = (lambda *pair: assert_each_close(*pair, rtol=1e-15)) if name == "mean" else assert_same
    for axis in (None, 0, 1, 2, (0, 2)):
        compare(getattr(nk, name)(any_view(rng, x), axis), getattr(np, name)(x, axis))


@every_reduction
def test_an_empty_list_reduces_everything_and_an_empty_tuple_nothing(name):
    x, function = floats([[1, 2], [3, 6]]), getattr(nk, name)
    for _ in range(2):  # the two must not share a cached plan
        assert_same(function(x, []), getattr(np, name)(x))
        assert_same(function(x, ()), x)
    assert_same(function(x, [1]), getattr(np, name)(x, 1))


@every_reduction
def test_zero_d_stays_zero_d(name):
    for axis, keepdims in itertools.product([None, [], (), 0, -1], [False, True]):
        assert_same(getattr(nk, name)(floats(3), axis, keepdims=keepdims), floats(3))


def test_an_empty_axis():
    assert_same(nk.sum(ones(0, 3), 0, out=ones(3)), floats([0, 0, 0]))
    assert_same(nk.mean(ones(0, 3), 0), floats([np.nan] * 3))
    assert_same(nk.max(ones(0, 3), 1), ones(0))


@pytest.mark.parametrize("name", ["max", "min"])
def test_extremes_find_nan_anywhere_and_have_no_finite_seed(name):
    for position in range(70):
        x = ones(70)
        x[position] = np.nan
        assert_same(getattr(nk, name)(x), floats(np.nan))
    for value in (np.inf, -np.inf):
        assert_same(getattr(nk, name)(value * ones(70)), floats(value))


@pytest.mark.parametrize(("shape", "axis"), [((10**6,), 0), ((10**6, 3), 0), ((2, 10**6, 2), 1)])
def test_sums_do_not_drift(shape, axis):
    x = ones(*shape) / 255
    assert_each_close(nk.sum(x, axis), x.sum(axis, dtype="f8").astype("f4"), rtol=2e-6)


@pytest.mark.parametrize("shape", [(20_000_000,), (20_000_000, 2)])
def test_twenty_million_ones_have_a_mean_of_one(shape):
    assert_same(nk.mean(ones(*shape), 0), ones(*shape[1:]))


@pytest.mark.parametrize("dtype", [*data.FLOATS, *data.HALVES], ids=str)
def test_sum_to_shape(dtype):
    for seed in range(60):
        rng = np.random.default_rng(seed)
        grad = integers(rng, draw_shape(rng), dtype)
        shape = data.broadcastable(rng, grad.shape)
        expected = reference.sum_to_shape(grad, shape).astype(dtype)
        with noting(seed=seed, grad=grad.shape, shape=shape):
            assert_same(run_into(rng, expected, nk.sum_to_shape, any_view(rng, grad), shape), expected)


def test_sum_to_shape_of_nothing_is_zero():
    assert_same(nk.sum_to_shape(ones(0, 3), (1, 3)), floats([[0, 0, 0]]))


@every_reduction
@pytest.mark.parametrize("dtype", ["f4", "f8", "i2"])
def test_every_other_element_is_read_up_to_the_end_of_its_buffer(name, dtype):
    rng = np.random.default_rng(0)
    for length, axis in itertools.product(range(1, 50), (0, 1)):
        x = integers(rng, (9, length), dtype, 100)
        expected = getattr(np, name)(x, axis)
        assert_each_close(getattr(nk, name)(spaced(x), axis), expected, rtol=1e-6)
