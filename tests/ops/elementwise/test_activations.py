import numpy as np
import pytest

import numba_kernels as nk
from tests.support import data, reference
from tests.support.checks import assert_each_close, assert_same, noting, run_into
from tests.support.data import floats, integers, ones
from tests.support.memory import any_view, guarded

every_activation = pytest.mark.parametrize("activation", data.ACTIVATIONS, ids=str)
TOLERANCES = {
    "float32": (2e-6, 1e-6),
    "float64": (1e-14, 1e-14),
    "float16": (2**-10, 1e-6),
    "bfloat16": (2**-7, 1e-6),
}


def check(x, activation, dtype):
    name, *arguments = reference.name_and_arguments(activation)
    expected = reference.rounded(reference.activate(x, activation), dtype)
    rtol, atol = TOLERANCES[expected.dtype.name] if activation in data.SMOOTH_ACTIVATIONS else (0, 0)
    assert_each_close(getattr(nk, name)(guarded(x), *arguments), expected, rtol=rtol, atol=atol)


@every_activation
@pytest.mark.parametrize("dtype", [*data.FLOATS, *data.HALVES], ids=str)
def test_accuracy_from_tiny_to_huge(activation, dtype):
    sizes = np.geomspace(1e-30, 6e4 if dtype == np.float16 else 1e30, 2001)
    x = np.concatenate([np.linspace(-12, 12, 20001), np.linspace(-800, 800, 1601), sizes, -sizes])
    check(x.astype(dtype), activation, dtype)


@every_activation
@pytest.mark.parametrize("dtype", data.FLOATS, ids=str)
def test_nan_and_infinity_in_body_and_tail(activation, dtype):
    for length in (1, 5, 16, 35, 133):
        check(np.resize(np.array([np.nan, -1, 0, 1, np.inf, -np.inf], dtype), length), activation, dtype)


@pytest.mark.parametrize("length", [5, 85])
def test_fused_relu_keeps_nan(length):
    x, expected = (np.resize(floats([np.nan, low, 0, 1, np.inf]), length) for low in (-1, 0))
    for actual in (
        nk.add(x, 0, activation="relu"),
        nk.matmul(ones(1, 1), x[None], activation="relu"),
        nk.matmul(x[:, None], ones(1, 1), activation="relu"),
        nk.conv2d(x[None, None], ones(1, 1, 1, 1), activation="relu"),
        nk.conv2d(x[:, None, None], ones(length, 1, 1, 1), groups=length, activation="relu"),
    ):
        assert_same(actual.ravel(), expected)


@pytest.mark.parametrize("name", ["tanh", "silu", "gelu", "mish"])
def test_small_inputs_keep_their_relative_accuracy(name):
    x = np.geomspace(1e-20, 1, 500).astype("f4")
    assert_each_close(getattr(nk, name)(x), reference.activate(x, name).astype("f4"), rtol=1e-5)


@pytest.mark.parametrize("name", data.SMOOTH_ACTIVATIONS)
@pytest.mark.parametrize("dtype", ["i1", "i8"])
def test_smooth_activations_of_integers_are_float32(name, dtype):
    check(np.arange(-20, 21, dtype=dtype), name, np.float32)


def test_clamps_of_integers_are_exact():
    x = np.array([-(2**62) - 1, -1, 0, 7, 2**62 + 1])
    assert_same(nk.relu(x), np.maximum(x, 0))
    assert_same(nk.relu6(x), np.clip(x, 0, 6))
    assert_same(nk.clip(x, -2, 5), np.clip(x, -2, 5))


def test_parameters_are_not_cached_with_the_shape():
    x = floats([-4, 4])
    assert_same(nk.leaky_relu(x), floats([-4 * np.float32(0.01), 4]))
    for value in (0.5, 2.0, -1.0):
        assert_same(nk.leaky_relu(x, slope=value), floats([-4 * value, 4]))
        assert_same(nk.clip(x, value, 3.0), floats([value, 3]))


@pytest.mark.parametrize(
    ("shape", "layout", "alpha", "aligned"),
    [
        ((), "NCHW", (), ()),
        ((), "NCHW", (1, 1), ()),
        ((37,), "NCHW", (1, 1, 1), ()),
        ((4, 19), "NCHW", (19,), (19,)),
        ((2, 5, 5), "NCHW", (5,), (5, 1)),
        ((2, 5, 5, 5), "NCHW", (5,), (5, 1, 1)),
        ((2, 5, 5, 5), "NHWC", (5,), (5,)),
        ((2, 3, 4, 5), "NCHW", (3, 4, 5), (3, 4, 5)),
        ((2, 3, 4, 5), "NHWC", (3, 4, 5), (3, 4, 5)),
        ((0, 3, 4, 5), "NCHW", (3,), (3, 1, 1)),
    ],
)
@pytest.mark.parametrize("dtype", [*data.FLOATS, *data.HALVES], ids=str)
def test_prelu(shape, layout, alpha, aligned, dtype):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        x, slopes = integers(rng, shape, dtype), integers(rng, alpha, np.float64)
        expected = np.where(x > 0, x, reference.wide(x) * slopes.reshape(aligned)).astype(dtype)
        with noting(seed=seed):
            assert_same(run_into(rng, expected, nk.prelu, any_view(rng, x), slopes, layout=layout), expected)
