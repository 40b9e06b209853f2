"""Unfused binary functions equal NumPy's exactly."""

import itertools
import tracemalloc

import numpy as np
import pytest

import numba_kernels as nk
from tests.support import data, reference
from tests.support.checks import assert_close, assert_same, noting, run_into
from tests.support.data import floats, full_range, integers, normal, ones, pick
from tests.support.memory import any_view, blank, guarded
from tests.support.targets import sweeps

every_function = pytest.mark.parametrize("name", data.BINARY)


@reference.quiet
def by_numpy(name, x, y):
    return np.asarray(getattr(np, name)(x, y))


def check(rng, name, x, y):
    expected = by_numpy(name, x, y)
    assert_same(run_into(rng, expected, getattr(nk, name), any_view(rng, x), any_view(rng, y)), expected)


def draw_shape(rng):
    while True:
        sizes = (1, 2, 2, 3, 3, 4, 5, 7, 8, 12, 16, 17, 33, 64, 130, 1030)
        shape = tuple(pick(rng, sizes) for _ in range(rng.integers(7)))
        if np.prod(shape, dtype=float) <= 60_000:
            return shape


@sweeps(300, 4000)
@pytest.mark.parametrize(
    ("name", "x_type", "y_type"),
    [("subtract", t, t) for t in ("f4", "f8", "i2", "u1")]
    + [("subtract", "u1", "f4"), ("divide", "f4", "f8")],
)
def test_broadcast_patterns_and_strides(seeds, name, x_type, y_type):
    for seed in seeds:
        rng = np.random.default_rng(seed)
        shape = draw_shape(rng)
        x, y = (integers(rng, data.broadcastable(rng, shape), t, 100) for t in (x_type, y_type))
        with noting(seed=seed, x=x.shape, y=y.shape):
            check(rng, name, x, y)


@pytest.mark.parametrize("dtype", ["f4", "f8", "u1"])
def test_every_length_of_tail(dtype):
    rng = np.random.default_rng(0)
    for length in (*range(135), 1023, 1024, 1025):
        x, y = (guarded(integers(rng, length, dtype, 100)) for _ in range(2))
        assert_same(nk.subtract(x, y, out=blank(x - y)), x - y)


def test_permuted_and_zero_strides():
    for seed in range(150):
        rng = np.random.default_rng(seed)
        shape = draw_shape(rng)
        order = rng.permutation(len(shape))
        x = guarded(normal(rng, [shape[axis] for axis in order])).transpose(np.argsort(order))
        y = np.broadcast_to(guarded(normal(rng, data.broadcastable(rng, shape))), shape)
        with noting(seed=seed, shape=shape, x_strides=x.strides, y_strides=y.strides):
            assert_same(run_into(rng, x - y, nk.subtract, x, y), x - y)


@every_function
@pytest.mark.parametrize(
    "dtype",
    [
        pytest.param(t, id=str(t), marks=pytest.mark.slow if t.name in ("int16", "uint16", "uint32") else ())
        for t in data.ALL_TYPES
    ],
)
def test_any_bits_of_every_type(name, dtype):
    rng = np.random.default_rng(0)
    if name == "subtract" and dtype.kind == "b":
        with pytest.raises(TypeError, match="bool"):
            nk.subtract(np.ones(3, bool), np.ones(3, bool))
        return
    for shapes in [((1031,), (1031,)), ((37, 1), (41,)), ((67,), ())]:
        check(rng, name, *(full_range(rng, shape, dtype) for shape in shapes))


@every_function
@pytest.mark.parametrize("dtype", [*data.FLOATS, *data.HALVES], ids=str)
def test_every_pair_of_special_values(name, dtype):
    values = np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -2.0]).astype(dtype)
    x, y = np.repeat(values, 7), np.tile(values, 7)
    assert_same(getattr(nk, name)(x, y), by_numpy(name, x, y))


QUICK_PAIRS = [("u1", "i1"), ("i4", "f4"), ("i8", "u8"), ("?", "f4"), ("f2", "i2"), (data.BFLOAT16, "f4")]
NUMPY_TYPES = [dtype for dtype in data.ALL_TYPES if dtype != data.BFLOAT16]
ALL_PAIRS = [pytest.param(*pair, marks=pytest.mark.slow) for pair in itertools.permutations(NUMPY_TYPES, 2)]


@pytest.mark.parametrize(("x_type", "y_type"), QUICK_PAIRS + ALL_PAIRS, ids=str)
def test_promotion(x_type, y_type):
    rng = np.random.default_rng(0)
    for name in ("add", "divide"):
        check(rng, name, full_range(rng, (5, 37), x_type), full_range(rng, (37,), y_type))


@pytest.mark.parametrize("dtype", ["?", "u1", "i4", "f2", "f4"])
@pytest.mark.parametrize("scalar", [True, 3, 0.1, np.float64(0.1), np.array(3)], ids=repr)
def test_only_python_scalars_are_weak(dtype, scalar):
    x = integers(np.random.default_rng(0), 19, dtype)
    assert_same(nk.add(x, scalar), x + scalar)
    assert_same(nk.add(scalar, x), scalar + x)


def test_scalars_of_equal_value_but_another_type_or_sign_are_not_confused():
    x = np.arange(1, 4, dtype=np.int32)
    for scalar in (1, 1.0, True, 2, 0.0, -0.0):
        assert_same(nk.multiply(x, scalar), x * scalar)
        assert_same(nk.divide(x, scalar), by_numpy("divide", x, scalar))


def test_a_python_float_is_weak_beside_bfloat16():
    assert_same(nk.multiply(np.ones(3, data.BFLOAT16), 0.5), np.full(3, 0.5, data.BFLOAT16))


def test_a_python_integer_that_does_not_fit_is_refused():
    with pytest.raises(OverflowError):
        nk.add(np.ones(3, np.uint8), 300)


@pytest.mark.parametrize("case", data.SHAPE_CASES["elementwise"], ids=lambda c: "{op}{x}{y}".format(**c))
def test_listed_shapes(case):
    rng = np.random.default_rng(0)
    x, y, axis = normal(rng, case["x"]), normal(rng, case["y"]), case["axis"]
    rank = len(case["out"])
    trailing = [0 if axis == -1 or v.ndim == rank else rank - axis - v.ndim for v in (x, y)]
    aligned = [v.reshape(v.shape + (1,) * count) for v, count in zip((x, y), trailing, strict=True)]
    actual = getattr(nk, case["op"])(guarded(x), guarded(y), axis=axis)
    assert list(actual.shape) == case["out"]
    assert_same(actual, by_numpy(case["op"], *aligned))


def test_axis_aligns_the_lower_rank_on_either_side():
    rng = np.random.default_rng(0)
    x, y = normal(rng, (4, 4, 4)), normal(rng, 4)
    for axis, aligned in [(0, y[:, None, None]), (1, y[:, None]), (2, y), (-1, y), (None, y)]:
        assert_same(nk.subtract(x, y, axis=axis), x - aligned)
        assert_same(nk.subtract(y, x, axis=axis), aligned - x)


def test_rank_64_with_axes_that_cannot_merge():
    rng = np.random.default_rng(0)
    x, y = normal(rng, (2, 1, 1, 1, 1, 1, 1, 1) * 8), normal(rng, (1, 1, 1, 1, 2, 1, 1, 1) * 8)
    assert_same(nk.subtract(x, y).reshape(-1), (x - y).reshape(-1))
    assert nk.subtract(x, y).ndim == 64


def test_zero_broadcasts_against_one():
    assert_same(nk.add(ones(0, 3), ones(1, 3)), ones(0, 3))


OVERLAPS = {
    "in_place": lambda m: (m, m[::-1].copy(), m),
    "transposed": lambda m: (m, m.T, m),
    "reversed": lambda m: (m, m[::-1, ::-1], m),
    "own_row": lambda m: (m, m[0], m),
    "own_column": lambda m: (m[:, :1], m, m),
    "own_element": lambda m: (m, m[0, 0, ...], m),
    "shifted_forward": lambda m: (m.ravel()[:-1], m.ravel()[:-1] * 2, m.ravel()[1:]),
    "shifted_back": lambda m: (m.ravel()[1:], m.ravel()[1:] * 2, m.ravel()[:-1]),
    "interleaved": lambda m: (m[:, ::2], m[::-1, ::2], m[:, 1::2]),
    "narrower_type": lambda m: (m.ravel().view("u1")[: m.size], m.ravel(), m.ravel()),
}


@pytest.mark.parametrize("overlap", OVERLAPS)
@pytest.mark.parametrize("size", [2, 38, 730])
def test_out_overlaps_an_operand(overlap, size):
    actual = guarded(normal(np.random.default_rng(0), (size, size)))
    expected = actual.copy()
    x, y, out = OVERLAPS[overlap](expected)
    out[...] = x - y
    x, y, out = OVERLAPS[overlap](actual)
    nk.subtract(x, y, out=out)
    assert_same(actual, expected)


@pytest.mark.parametrize("shape", [(9, 8), (37, 50), (733, 727), (60001, 9), (9, 60001), (83, 79, 85)])
@pytest.mark.parametrize("types", [("f4", "f4"), ("f8", "f8"), ("u1", "u1"), ("i2", "f8")], ids=str)
@pytest.mark.parametrize("orders", ["FF", "FC"])
def test_fortran_ordered_operands(orders, types, shape):
    rng = np.random.default_rng(0)
    x, y = (rng.integers(0, 11, shape).astype(own, order) for own, order in zip(types, orders, strict=True))
    assert_same(nk.multiply(x, y), np.multiply(x, y, order="C"))


def test_many_fortran_ordered_operands():
    arrays = [own.T for own in np.random.default_rng(0).integers(0, 11, (9, 733, 727)).astype("f8")]
    for mixed in (arrays, [own.copy() if i % 2 else own for i, own in enumerate(arrays)]):
        assert_same(nk.compile(lambda *all: sum(all))(*mixed), np.ascontiguousarray(sum(arrays)))


def test_adding_a_transpose_in_place():
    x = floats([[1, 2], [3, 4]])
    assert_same(nk.add(x, x.T, out=x), floats([[2, 5], [5, 8]]))


@pytest.mark.parametrize("activation", data.ACTIVATIONS, ids=str)
def test_fused_activation(activation):
    rng = np.random.default_rng(0)
    x, y = normal(rng, (9, 37, 3)), normal(rng, (37, 1))
    x[::2, ::5] = np.nan
    expected = reference.activate(x - y, activation).astype("f4")
    assert_close(run_into(rng, expected, nk.subtract, x, y, activation=activation), expected, 2e-6)


def test_no_operand_is_expanded_in_memory():
    x, y, out = ones(600, 1, 3), ones(600, 1), 0 * ones(600, 600, 3)
    nk.add(x, y, out=out)
    tracemalloc.start()
    try:
        nk.add(x, y, out=out)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < out.nbytes / 4
