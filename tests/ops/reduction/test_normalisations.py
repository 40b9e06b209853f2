import numpy as np
import pytest

import numba_kernels as nk
from tests.support import data, reference
from tests.support.checks import assert_close, assert_each_close, assert_same, noting, run_into
from tests.support.data import floats, normal, ones, pick
from tests.support.memory import any_view

every_float = pytest.mark.parametrize(
    ("dtype", "tolerance"), [("f4", 1e-5), ("f8", 1e-13), ("f2", 2**-10), (data.BFLOAT16, 2**-7)], ids=str
)


def draw(rng, dtype):
    shape = [pick(rng, (1, 2, 3, 5)) for _ in range(rng.integers(1, 5))]
    for axis in rng.integers(len(shape), size=2):
        shape[axis] = pick(rng, (1, 7, 16, 17, 49, 130))
    return normal(rng, shape, dtype), int(rng.integers(-len(shape), len(shape)))


@every_float
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax_over_any_axis(name, dtype, tolerance):
    for seed in range(80):
        rng = np.random.default_rng(seed)
        x, axis = draw(rng, dtype)
        x = data.sprinkle(rng, x) if seed % 4 == 0 else x
        expected = reference.rounded(getattr(reference, name)(x, axis), dtype)
        with noting(seed=seed, shape=x.shape, axis=axis):
            assert_close(
                run_into(rng, expected, getattr(nk, name), any_view(rng, x), axis), expected, tolerance
            )


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        ([0, -np.inf], [1, 0]),
        ([-np.inf, -np.inf], [np.nan] * 2),
        ([1, np.inf, 2], [np.nan] * 3),
        ([-3.4e38, -3.4e38], [0.5, 0.5]),
        ([3.4e38, -3.4e38], [1, 0]),
        ([1000, 1000, 0], [0.5, 0.5, 0]),
    ],
)
@pytest.mark.parametrize("copies", [1, 32])
def test_softmax_of_extreme_rows(row, expected, copies):
    x, expected = np.tile(floats(row), (19, copies)), np.tile(floats(expected), (19, copies)) / copies
    assert_each_close(nk.softmax(x), expected, rtol=1e-6)
    assert_each_close(nk.softmax(x.T.copy(), 0), expected.T, rtol=1e-6)


def test_log_softmax_does_not_underflow():
    assert_same(nk.log_softmax(floats([0, -1000, -np.inf])), floats([0, -1000, -np.inf]))


def test_softmax_of_scalars_integers_and_empty_rows():
    assert_same(nk.softmax(floats(7)), floats(1))
    assert_same(nk.log_softmax(floats(7)), floats(0))
    assert_same(nk.softmax([3, 3]), floats([0.5, 0.5]))
    assert_same(nk.softmax(ones(3, 0)), ones(3, 0))


@every_float
def test_layer_norm_over_trailing_axes(dtype, tolerance):
    for seed in range(80):
        rng = np.random.default_rng(seed)
        x, axis = draw(rng, dtype)
        # float64 weights, which must not widen the result
        sides = [data.integers(rng, x.shape[axis:], "f8") if rng.random() < 0.6 else None for _ in range(2)]
        options = dict(axis=axis, eps=pick(rng, (1e-3, 0.5)))
        expected = reference.layer_norm(x, *sides, **options).astype(dtype)
        with noting(seed=seed, shape=x.shape, **options):
            operands = [any_view(rng, operand) for operand in (x, *sides)]
            assert_close(run_into(rng, expected, nk.layer_norm, *operands, **options), expected, tolerance)


def test_layer_norm_survives_a_large_mean():
    x = normal(np.random.default_rng(0), (3, 768)) + 1000
    assert_close(nk.layer_norm(x), reference.layer_norm(x).astype("f4"), 1e-3)


def test_layer_norm_keeps_nan_in_its_row():
    x = floats([[1, np.nan, 3], [2, 2, 2], [1, np.inf, 3], [0, 1e-3, 2e-3]])
    assert_close(nk.layer_norm(x), reference.layer_norm(x).astype("f4"), 1e-5)


@pytest.mark.parametrize("name", ["softmax", "log_softmax", "layer_norm"])
@pytest.mark.parametrize(
    ("dtype", "level"), [("i8", 1700000001), ("i8", -(2**63)), ("u8", 2**64 - 9), ("i4", 2**31 - 9)]
)
def test_wide_integers_keep_their_differences(name, dtype, level):
    rng = np.random.default_rng(0)
    for shape, axis in (((3,), 0), ((5, 40), -1), ((4, 3, 7), 1), ((6, 1), 1)):
        offsets = rng.integers(9, size=shape)
        expected = getattr(reference, name)(offsets.astype("f8"), axis=axis).astype("f4")
        x = offsets.astype(dtype) + np.array(level, dtype)
        assert_close(run_into(rng, expected, getattr(nk, name), any_view(rng, x), axis=axis), expected, 1e-6)


def test_integers_that_span_their_whole_type():
    x = np.array([-(2**63), 2**63 - 1] * 8)
    assert_close(nk.layer_norm(x, 2.0, 1.0), floats([-1, 3] * 8), 1e-6)
    assert_close(nk.softmax(x), floats([0, 1 / 8] * 8), 1e-6)
    assert_same(nk.softmax(x[0]), floats(1))


@pytest.mark.parametrize("shape", [(4,), [4], 4, np.int64(4), (3, 4), [2, 3, 4]], ids=repr)
def test_pytorchs_normalized_shape_is_not_taken_for_a_weight(shape):
    x = ones(2, 3, 4)
    for call in (
        lambda: nk.layer_norm(x, shape),
        lambda: nk.explain(nk.layer_norm, x, shape),
        lambda: nk.bind(nk.layer_norm, x, shape),
        lambda: nk.compile(lambda v: nk.layer_norm(v, shape))(x),
    ):
        with pytest.raises(TypeError, match=f"normalized_shape.*axis=-{np.size(shape)}"):
            call()


@pytest.mark.parametrize("weight", [4.0, [4.0], np.array([4]), 3, (1, 2, 3, 4)], ids=repr)
def test_weights_that_resemble_a_shape(weight):
    x = normal(np.random.default_rng(0), (3, 4))
    assert_close(nk.layer_norm(x, weight), (reference.layer_norm(x) * weight).astype("f4"), 1e-5)
