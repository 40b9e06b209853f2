"""Inputs at the edge of a kernel's assumptions."""

import numpy as np
import pytest

import numba_kernels as nk
from tests.support.checks import assert_close, assert_same
from tests.support.data import ones


@pytest.mark.parametrize("offset", [0, 1, 4])
def test_a_result_large_enough_to_stream_may_be_unaligned(offset):
    x = np.arange(2**23, dtype=np.float32)
    out = np.zeros(x.nbytes + 4, np.uint8)[offset:][: x.nbytes].view(np.float32)
    assert np.array_equal(nk.add(x, x, out=out), x + x)


def test_a_deep_gradient_whose_operand_must_be_copied():
    grad_a, grad_b = nk.matmul_grad(ones(256, 32, 1), ones(1, 2), ones(256, 32, 2))
    assert_same(grad_a, 2 * ones(256, 32, 1))
    assert_same(grad_b, 8192 * ones(1, 2))


@pytest.mark.parametrize("form", [np.asarray, nk.to_blocked])
@pytest.mark.parametrize("padding", [0, 1])
def test_large_averages_do_not_drift(form, padding):
    x = form(np.full((1, 2, 700, 700), 0.1, np.float32))
    mean = nk.avg_pool2d(x, 700, padding=padding, count_include_pad=False)
    assert_close(np.asarray(mean), np.full((1, 2, 1, 1), 0.1, np.float32), 2e-5)


@pytest.mark.parametrize("form", [np.asarray, nk.to_blocked])
@pytest.mark.parametrize(("pool", "reduce"), [(nk.max_pool2d, np.max), (nk.avg_pool2d, np.mean)])
def test_large_unpadded_windows(form, pool, reduce):
    x = np.random.default_rng(0).standard_normal((2, 19, 40, 45), np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(x, (17, 20), (2, 3))[:, :, ::5, ::7]
    assert_close(np.asarray(pool(form(x), (17, 20), stride=(5, 7))), reduce(windows, (4, 5)), 1e-5)


def test_a_long_audio_filter_can_be_planned():
    signal, taps = (np.broadcast_to(np.float32(1), (1, 1, n)) for n in (480_000, 48_000))
    assert nk.explain(nk.conv1d, signal, taps, padding="same").out_shape == signal.shape


@pytest.mark.parametrize(
    ("x", "low", "high"),
    [
        (np.uint8([1, 200]), np.int64(300), np.int64(400)),
        (np.float32([1, 200]), np.float64(2), np.float64(3)),
        (np.array([True, False]), 2, 5),
    ],
)
def test_clip_promotes_as_numpy_does(x, low, high):
    assert_same(nk.clip(x, low, high), np.clip(x, low, high))


def test_clip_ignores_a_python_bound_beyond_the_type():
    assert_same(nk.clip(np.uint8([1, 200]), -5, 300), np.uint8([1, 200]))


def test_clip_refuses_bounds_that_no_element_could_meet():
    with pytest.raises(OverflowError, match="uint8"):
        nk.clip(np.uint8([1]), 300, 400)


def test_three_types_promote_together():
    parts = [np.ones(1, dtype) for dtype in (np.int8, np.uint8, np.float16)]
    assert_same(nk.concatenate(parts), np.concatenate(parts))


def test_a_mask_is_found_at_any_depth():
    with pytest.raises(TypeError, match="masked"):
        nk.relu([[np.ma.masked_array([1.0], [True])]])


@pytest.mark.parametrize("axis", [0, 1])
def test_log_softmax_keeps_a_tiny_distance_from_zero(axis):
    x = np.moveaxis(np.float32([[0, -20], [-20, 0]]), 0, axis)
    np.testing.assert_allclose(np.diag(nk.log_softmax(x, axis)), -np.exp(-20), rtol=1e-6)
