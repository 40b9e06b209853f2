"""Products of bytes are exact, and weights in few bits give what their decoded values give."""

import pickle
from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose

import numba_kernels as nk
from numba_kernels.ops.targets import using
from tests.support.checks import assert_same
from tests.support.targets import every_target, sweeps

BYTES = np.uint8, np.int8
precisions = pytest.mark.parametrize("precision", ["int8", "int4"])


def random_bytes(rng, dtype, *shape):
    """With any strides."""
    order = rng.permutation(len(shape)) if rng.random() < 0.4 else np.arange(len(shape))
    return (
        rng.integers(256, size=np.array(shape)[order], dtype=np.uint8).view(dtype).transpose(order.argsort())
    )


def exact(a, b):
    return np.asarray(a.astype(np.int64) @ b.astype(np.int64))


def check_random_products(seeds, types):
    for rng in map(np.random.default_rng, seeds):
        rows, depth, columns = (
            rng.choice([1, 2, 7, 16, 33, 64, 130, 0], p=[0.14] * 7 + [0.02]) for _ in range(3)
        )
        a_batch, b_batch = [((), ()), ((3,), ()), ((), (2,)), ((2, 1), (3,))][rng.integers(4)]
        a, b = (
            random_bytes(rng, types[0], *a_batch, rows, depth),
            random_bytes(rng, types[1], *b_batch, depth, columns),
        )
        a, b = (a[0], b) if rows and not a_batch and rng.random() < 0.3 else (a, b)
        assert_same(nk.matmul(a, b, dtype=np.int32), exact(a, b).astype(np.int32))


@every_target
@sweeps(12, 300)
def test_bytes_on_every_target(target, seeds):
    with using(target):
        check_random_products(seeds, BYTES)


@pytest.mark.parametrize("types", list(product(BYTES, BYTES)))
@sweeps(15, 400)
def test_bytes_of_either_sign(types, seeds):
    check_random_products(seeds, types)


@pytest.mark.parametrize(
    ("left", "right", "depth"),
    [(255, -128, 65_793), (255, 255, 33_025), (-128, -128, 131_071), (-128, 255, 65_793)],
)
def test_the_extremes_at_the_greatest_depth(left, right, depth):
    a, b = (np.full(shape, own, BYTES[own < 0]) for shape, own in (((7, depth), left), ((depth, 17), right)))
    assert (nk.matmul(a, b, dtype=np.int32) == left * right * depth).all()


def test_the_other_options_of_an_exact_product():
    rng = np.random.default_rng(0)
    a, b, bias = random_bytes(rng, np.int8, 20, 9), random_bytes(rng, np.int8, 70, 20), np.arange(70) * 999
    residual, out = rng.integers(9999, size=(70, 9)).T, np.zeros((9, 140), np.int32)[:, ::2]
    options = {"transpose_a": True, "transpose_b": True, "alpha": 3, "activation": "relu", "dtype": np.int32}
    expected = np.maximum(3 * exact(a.T, b.T) + bias + residual, 0).astype(np.int32)
    assert_same(nk.matmul(a, b, bias=bias, residual=residual, **options), expected)
    assert nk.matmul(a, b, bias=bias, residual=residual, out=out, **options) is out
    assert (out == expected).all()
    assert_same(
        nk.compile(lambda a: nk.matmul(a, b, bias=bias, **options) + 1)(a),
        nk.matmul(a, b, bias=bias, **options) + 1,
    )
    assert nk.explain(nk.matmul, a, b, **options).kernel == "matmul.quads"


def test_any_other_dtype_is_as_in_numpy():
    a = np.full((3, 3), 100, np.int8)
    for dtype in (np.int64, np.float32, np.int8):
        assert_same(nk.matmul(a, a, dtype=dtype), np.matmul(a, a, dtype=dtype))
    with pytest.raises(TypeError, match=r"float64.*int32"):
        nk.matmul(a, a / 2, dtype=np.int32)


def quantised_rows(x):
    low, high = np.minimum(x.min(-1, keepdims=True), 0), np.maximum(x.max(-1, keepdims=True), 0)
    scale = (high - low) / 255
    zero = np.rint(-low / scale)
    return (np.clip(np.rint(x / scale) + zero, 0, 255) - zero) * scale


def check_random_layers(precision, seeds):
    for rng in map(np.random.default_rng, seeds):
        outputs, features = rng.choice([1, 5, 64, 100, 257]), rng.choice([1, 31, 32, 96, 500])
        layer = nk.Linear(
            rng.standard_normal((outputs, features)), bias := rng.random(outputs), precision=precision
        )
        for rows in ((), (1,), (2, 3), (0,), (rng.integers(7, 70),)):
            x, residual = (
                rng.standard_normal((*rows, features), np.float32),
                rng.random((*rows, outputs), np.float32),
            )
            seen = quantised_rows(x.astype(float)) if precision == "int8" else x.astype(float)
            # A value that is nearly halfway may round the other way.
            expected, slack = seen @ layer.weight.T + bias + residual, 0.12 if precision == "int8" else 3e-3
            assert_allclose(
                actual := layer(x, residual=residual), expected.astype(np.float32), atol=slack, strict=True
            )
            assert not x.size or np.median(abs(actual - expected)) < 1e-3


@precisions
@every_target
@sweeps(2, 40)
def test_layers_on_every_target(precision, target, seeds):
    with using(target):
        check_random_layers(precision, seeds)


@pytest.mark.parametrize(("precision", "error", "bytes_each"), [("int8", 0.01, 1.05), ("int4", 0.09, 0.66)])
def test_a_layer_is_small_and_close_and_pickles(precision, error, bytes_each):
    rng = np.random.default_rng(0)
    weight, x = rng.standard_normal((200, 256), np.float32), rng.standard_normal((3, 256))
    layer = nk.Linear(weight, activation="gelu", precision=precision)
    assert np.linalg.norm(layer.weight - weight) < error * np.linalg.norm(weight)
    stored = pickle.dumps(layer)
    assert len(stored) < bytes_each * weight.size
    assert_same(pickle.loads(stored)(x.tolist()), layer(x.astype(np.float32)))
    assert layer.precision == precision
    assert f"(200, 256), bias=False, activation='gelu', precision='{precision}'" in repr(layer)
    assert_same(nk.compile(lambda x: layer(x) * 2)(x), layer(x) * 2)


@precisions
def test_a_nan_stays_in_its_row_and_zeros_stay_zeros(precision):
    x = np.ones((4, 40), np.float32)
    x[1, 3], x[2], x[3, 39] = np.nan, 0, -np.inf
    y = nk.Linear(np.ones((5, 40)), precision=precision)(x)
    assert_allclose(y[[0, 2]], [[40] * 5, [0] * 5], rtol=1e-5)
    assert not np.isfinite(y[[1, 3]]).any()


@precisions
def test_bad_input_is_named(precision):
    with pytest.raises(ValueError, match="not all finite"):
        nk.Linear([[np.nan]], precision=precision)
    layer = nk.Linear(np.ones((3, 4)), precision=precision)
    with pytest.raises(nk.ShapeError, match="4 features"):
        layer(np.ones(5))
    with pytest.raises(nk.ShapeError, match=r"\(2,\)"):
        layer(np.ones(4), residual=np.ones(2))
    with pytest.raises(TypeError, match="no gradient"):
        nk.grad(lambda x: layer(x).sum())(np.ones(4))


@precisions
def test_a_compiled_function_quantises_its_constant_matrices(precision):
    rng = np.random.default_rng(0)
    first, second = (rng.standard_normal(shape, np.float32) / 8 for shape in ((64, 96), (96, 64)))
    up, down = (
        nk.Linear(first.T, activation="gelu", precision=precision),
        nk.Linear(second.T, precision=precision),
    )
    compiled = nk.compile(lambda x: (nk.gelu(x @ first) @ second + x, x @ x.T), precision=precision)
    for rows in (9, 1, 30, 31):
        ours, plain = compiled(x := rng.standard_normal((rows, 64), np.float32))
        assert_allclose(ours, down(up(x)) + x, atol=1e-4)
        assert_allclose(plain, x @ x.T, atol=1e-4)
    graph = compiled.graph(x)
    assert [node.op for node in graph.nodes] == ["Linear", "Linear", "matmul"]
    assert "no product by a constant matrix" in "".join(graph.notes)


@pytest.mark.parametrize(("precision", "error"), [("int8", 0.02), ("int4", 0.12)])
def test_a_huge_feature_with_nearly_one_weight_does_not_drown_the_others(precision, error):
    rng = np.random.default_rng(0)
    weight, x = rng.standard_normal((100, 64)), rng.standard_normal((5, 64))
    weight[:, 7], x[:, 7] = 2 + weight[:, 7] / 100, 200
    layer, expected = pickle.loads(pickle.dumps(nk.Linear(weight, precision=precision))), x @ weight.T
    assert (layer(x) - expected).std() < error * expected.std()
    assert_allclose(layer.weight[:, 7], weight[:, 7], atol=0.01)
