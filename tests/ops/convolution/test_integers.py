"""Convolution and average pooling of integers lose no digit. The reference is Python's integers."""

from math import comb

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import numba_kernels as nk
from tests.support import data
from tests.support.checks import assert_same

SECONDS = np.array([[1700000001, 1700000002, 1700000005]])
NANOSECONDS = SECONDS + 1_700_000_000 * 10**9
BINOMIAL = np.outer(*[[comb(6, k) for k in range(7)]] * 2)[None, None]


def exact(x, weight, dtype="f8"):
    """For (C, H, W), without padding. The type must hold every value."""
    weight = np.asarray(weight).astype(np.int64).astype(object)
    windows = sliding_window_view(x.astype(object), weight.shape[2:], (1, 2))
    sums = np.tensordot(weight, windows, ((1, 2, 3), (0, 3, 4)))
    assert (sums.astype(dtype).astype(object) == sums).all()
    return sums.astype(dtype)


def bound(x, weight):
    step = nk.bind(nk.conv2d, x, weight)
    step(x, np.asarray(weight), out := np.empty(step.out_shape, step.out_dtype))
    return out


every_way = pytest.mark.parametrize(
    "convolve",
    [
        pytest.param(nk.conv2d, id="function"),
        pytest.param(lambda x, w: nk.Conv2d(w)(x), id="layer"),
        pytest.param(lambda x, w: np.asarray(nk.conv2d(nk.to_blocked(x[None]), w))[0], id="blocked"),
        pytest.param(lambda x, w: nk.compile(lambda v: nk.conv2d(v, w))(x), id="compiled"),
        pytest.param(lambda x, w: nk.compile(nk.Conv2d(w))(x), id="compiled-layer"),
        pytest.param(bound, id="bound"),
    ],
)


@pytest.mark.parametrize("x", [SECONDS, SECONDS.astype("i4"), NANOSECONDS, NANOSECONDS.astype("u8")])
@pytest.mark.parametrize(
    "weight", [[[[-1, 1]]], [[[-1.0, 1.0]]], np.int8([[[-1, 1]]]), np.float32([[[-1, 1]]])]
)
def test_differences_of_timestamps(x, weight):
    assert_same(nk.conv1d(x, weight), np.array([[1.0, 3.0]]))
    assert nk.explain(nk.conv1d, x, weight).result.dtype == "float64"


@every_way
@pytest.mark.parametrize("weight", [BINOMIAL, BINOMIAL.tolist()], ids=["array", "list"])
def test_a_binomial_filter_of_16_bits(convolve, weight):
    x = data.full_range(np.random.default_rng(0), (1, 12, 30), "u2")
    assert_same(convolve(x, weight), exact(x, weight))


@every_way
@pytest.mark.parametrize(
    ("dtype", "centre"), [("i8", -(2**63) + 2**34), ("i8", 2**63 - 2**34), ("u8", 2**64 - 2**34)]
)
def test_the_ends_of_64_bits(convolve, dtype, centre):
    rng = np.random.default_rng(0)
    x = (rng.integers(-(2**34), 2**34, (3, 5, 20)).astype(object) + centre).astype(dtype)
    x[0, 0, 0] = np.iinfo(dtype).max if centre > 0 else np.iinfo(dtype).min
    weight = rng.integers(-9, 9, (2, 3, 2, 2))
    weight[:, 0, 0, 0] -= weight.sum((1, 2, 3))
    assert_same(convolve(x, weight), exact(x, weight))


def test_halves_keep_the_epilogue_and_any_layout():
    rng = np.random.default_rng(0)
    x, weight = rng.integers(2**35, size=(6, 9, 20)), rng.integers(-9, 9, (4, 20, 2, 2))
    residual, bias = rng.integers(2**35, size=(8, 1)), np.arange(4) / 2
    actual = nk.conv2d(x[::-1], weight, bias, residual=residual, activation="relu", layout="NHWC")
    sums = exact(x[::-1].transpose(2, 0, 1), weight).transpose(1, 2, 0)
    assert_same(actual, np.maximum(sums + bias + residual, 0))


@pytest.mark.parametrize("dtype", ["i8", "f4"])
@pytest.mark.parametrize("convolve", [nk.conv2d, lambda x, w: nk.Conv2d(w)(x)], ids=["function", "layer"])
def test_each_call_widens_only_if_its_own_weights_need_it(convolve, dtype):
    x = data.full_range(np.random.default_rng(0), (1, 9, 20), "u1")
    for scale, result in [(1, "f4"), (1001, "f8"), (1, "f4"), (1001, "f8")]:
        weight = (BINOMIAL * scale).astype(dtype)
        assert_same(convolve(x, weight), exact(x, weight, result))


def test_fractional_weights_widen_only_wide_integers():
    assert_same(nk.conv1d(SECONDS, [[[-0.5, 0.5]]]), np.array([[0.5, 1.5]]))
    assert_same(nk.conv1d(np.uint16([[1, 3]]), [[[0.5, 1000]]]), data.floats([[3000.5]]))


@pytest.mark.parametrize(("x", "weight"), [(NANOSECONDS, [1, 1]), (SECONDS.astype("i4"), [2**40 + 1, 1])])
def test_what_float64_cannot_hold_is_refused_before_anything_is_written(x, weight):
    out = np.zeros((1, 2))
    with pytest.raises(OverflowError, match=r"2\*\*53.*float64"):
        nk.conv1d(x, [[weight]], out=out)
    assert not out.any()
    rounded = nk.conv1d(x, np.float64([[weight]]))
    np.testing.assert_allclose(rounded[0], np.correlate(x[0].astype(float), weight), rtol=1e-15)


def test_a_float32_out_is_rounded_once():
    out = np.empty((1, 2), np.float32)
    assert_same(nk.conv1d(NANOSECONDS, [[[-1, 1]]], 0.5, out=out), data.floats([[1.5, 3.5]]))
    assert_same(
        nk.avg_pool2d(SECONDS[None], (1, 2), stride=1, out=out[None]), data.floats([[[1.7e9, 1.7e9]]])
    )


@pytest.mark.parametrize("dtype", ["u1", "i4"])
def test_winograd_is_taken_only_on_request_and_still_gives_float32(dtype):
    rng = np.random.default_rng(0)
    x, weight = data.integers(rng, (64, 16, 16), dtype, 100), rng.integers(-3, 4, (64, 64, 3, 3))
    assert "winograd" not in nk.explain(nk.conv2d, x, weight).kernel
    expected = nk.conv2d(x, weight)
    assert_same(expected[:2], exact(x, weight[:2], expected.dtype))
    forced = nk.conv2d(x, weight, algorithm="winograd")
    assert forced.dtype == np.float32 and np.abs(forced - expected).max() < 5e-5 * np.abs(expected).max()


@pytest.mark.parametrize("dtype", ["i4", "u4", "i8"])
@pytest.mark.parametrize("side", [2, 32])
def test_averages_of_wide_integers(dtype, side):
    x = (1700000000 + np.random.default_rng(0).integers(100, size=(1, 2, 32, 32))).astype(dtype)
    expected = x.astype("i8").reshape(1, 2, 32 // side, side, -1, side).sum((3, 5)) / side**2
    assert_same(nk.avg_pool2d(x, side), expected)
    assert_same(np.asarray(nk.avg_pool2d(nk.to_blocked(x), side)), expected)
