"""Offsets beyond 32 bits. Untouched zeros cost no memory, so each test needs at most about 10 GiB."""

import numpy as np
import pytest

import numba_kernels as nk
from tests.support.checks import assert_same, unblocked
from tests.support.data import floats, ones

pytestmark = pytest.mark.huge


def zeros_but_the_last(shape, dtype=np.float32):
    x = np.zeros(shape, dtype)
    assert x.size > 2**31
    x.reshape(-1)[-1] = 7
    return x


def test_elementwise_and_reductions():
    x = zeros_but_the_last(2**31 + 37, np.uint8)
    nk.add(x, 1, out=x)
    assert (x[0], x[2**31], x[-1]) == (1, 1, 8)
    assert nk.sum(x) == x.size + 7
    assert nk.max(x) == 8


def test_matmul():
    actual = nk.matmul(zeros_but_the_last((2**21 + 1, 1024)), ones(1024, 2))
    assert_same(actual[-2:], floats([[0, 0], [7, 7]]))


def test_convolution_and_pooling():
    x = nk.Blocked._wrap(zeros_but_the_last((1, 1, 11601, 11601, 16)), 16)
    assert unblocked(nk.conv2d(x, ones(1, 16, 1, 1), stride=100))[0, 0, -1, -1] == 7
    assert unblocked(nk.max_pool2d(x, 1, stride=100))[0, -1, -1, -1] == 7
