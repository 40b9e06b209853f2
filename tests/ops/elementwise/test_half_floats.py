"""Conversion between the 16-bit floats and float32."""

import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels.ops.targets import using
from tests.support import data, reference
from tests.support.checks import assert_same
from tests.support.targets import bfloat16_targets

both_halves = pytest.mark.parametrize("dtype", data.HALVES, ids=str)


def every_value(dtype):
    return np.arange(2**16, dtype=np.uint16).view(dtype)


@both_halves
def test_every_value_widens_and_narrows_unchanged(dtype):
    x = every_value(dtype)
    assert_same(nk.multiply(x, np.float32(1)), reference.rounded(x, np.float32))
    assert_same(nk.multiply(x, np.ones((), dtype)), x)


@both_halves
@pytest.mark.parametrize("factor", [1.5, 0.5, 1 + 2**-7])  # ties, subnormals and overflow
def test_every_value_rounds_to_nearest_even(dtype, factor):
    x = every_value(dtype)
    with np.errstate(all="ignore"):
        expected = (x.astype(np.float32) * np.float32(factor)).astype(dtype)
    assert_same(nk.multiply(x, np.array(factor, dtype)), expected)


def test_bfloat16_rounding_of_chosen_bits():
    # A float32 side operand is the public way to have arbitrary bits narrowed.
    bits = np.array([0x7F800001, 0x3F808000, 0x3F818000, 0x3F808001, 0x7F7FFFFF], np.uint32)
    zeros = np.zeros((1, 5), data.BFLOAT16)
    actual = nk.matmul(zeros[:, :1], zeros, bias=bits.view(np.float32))
    assert_same(actual, np.array([[0x7FC0, 0x3F80, 0x3F82, 0x3F81, 0x7F80]], np.uint16).view(data.BFLOAT16))


@both_halves
def test_negative_zero_keeps_its_sign(dtype):
    assert nk.multiply(np.array([-0.0], dtype), np.ones(1, dtype)).view(np.uint16)[0] == 0x8000


@both_halves
@bfloat16_targets
def test_long_sums_do_not_stall(dtype, target):
    x, total = np.ones(4096, dtype), np.array(4096, dtype)
    with using(target):
        assert_same(nk.sum(x), total)
        assert_same(nk.sum(np.ones((4096, 3), dtype), 0), np.full(3, total))
        assert_same(nk.matmul(x, x), total)
        assert_same(nk.matmul(np.ones((9, 4096), dtype), np.ones((4096, 35), dtype)), np.full((9, 35), total))
        assert_same(nk.conv2d(x.reshape(-1, 1, 1), x.reshape(1, -1, 1, 1)), total.reshape(1, 1, 1))
