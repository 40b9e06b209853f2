"""One call of each kernel family: few enough to run on an emulated CPU, or compiled for a generic one."""

import numpy as np
import pytest

import numba_kernels as nk
from tests.support import data, reference
from tests.support.checks import assert_close, assert_same

RNG = np.random.default_rng(0)
ROWS, IMAGE = data.integers(RNG, (3, 50, 70)), data.integers(RNG, (1, 32, 12, 12))


def test_broadcasting():
    x, y = data.integers(RNG, (400, 70, 3)), data.integers(RNG, (400, 1, 3))
    assert_same(nk.add(x, y), x + y)


def test_float16():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    for factor in np.float16([1, 1.5, 0.5, 1 + 2**-10]):  # ties, subnormals and overflow
        with np.errstate(all="ignore"):
            assert_same(nk.multiply(halves, factor), halves * factor)


def test_matmul():
    weight = data.integers(RNG, (70, 32))
    assert_same(nk.matmul(ROWS, weight), ROWS @ weight)


def test_matmul_of_bytes():
    a, b = RNG.integers(256, size=(7, 70), dtype=np.uint8), RNG.integers(-128, 128, (70, 32), np.int8)
    assert_same(nk.matmul(a, b, dtype=np.int32), a.astype(np.int32) @ b)


@pytest.mark.parametrize(("algorithm", "groups"), [("direct", 1), ("winograd", 1), ("direct", 32)])
def test_convolution(algorithm, groups):
    weight = data.integers(RNG, (32, 32 // groups, 3, 3))
    expected = reference.conv2d(IMAGE, weight, padding=1, groups=groups).astype(np.float32)
    assert_close(nk.conv2d(IMAGE, weight, padding=1, groups=groups, algorithm=algorithm), expected, 5e-5)


def test_pooling():
    assert_same(nk.max_pool2d(IMAGE, 2), reference.max_pool2d(IMAGE, 2).astype(np.float32))


def test_filters():
    padded = np.pad(IMAGE[0, 0], 5, "symmetric")
    windows = np.lib.stride_tricks.sliding_window_view(padded, (11, 11))
    assert_same(nk.ndimage.maximum_filter(IMAGE[0, 0], 11), windows.max((2, 3)))
    assert_same(nk.ndimage.correlate(IMAGE[0, 0], np.eye(11)), windows.trace(0, 2, 3))


def test_reduction():
    assert_same(nk.sum(ROWS, 1), ROWS.sum(1))


@pytest.mark.parametrize("name", ["softmax", "layer_norm"])
def test_normalisation(name):
    assert_close(getattr(nk, name)(ROWS), getattr(reference, name)(ROWS).astype(np.float32), 1e-6)


@pytest.mark.parametrize("queries", [1, 50])
def test_attention(queries):
    q = ROWS[:, :queries] / 8
    assert_close(nk.attention(q, ROWS, ROWS), reference.attention(q, ROWS, ROWS).astype(np.float32), 1e-5)


def test_activation():
    assert_close(nk.gelu(ROWS), reference.activate(ROWS, "gelu").astype(np.float32), 1e-6)
