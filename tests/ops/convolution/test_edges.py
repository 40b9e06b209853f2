"""Convolutions of the kinds that have broken other libraries, and the rules for types and layers."""

import pickle

import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels.ops.targets import using
from shapes.target import AVX512, SSE2
from tests.support import data, reference
from tests.support.checks import assert_close, assert_same, unblocked
from tests.support.data import floats, integers, ones
from tests.support.targets import every_target

both_algorithms = pytest.mark.parametrize("algorithm", ["direct", "winograd"])


@every_target
def test_padding_wider_than_the_tile(target):
    x = np.full((1, 1, 3, 64), np.nan, np.float32)[:, :, 1:2, 24:40]
    x[...] = 1
    with using(target):
        actual = nk.conv2d(x, ones(1, 1, 1, 8), padding=(0, 7))
    assert_same(actual, floats([[[[*range(1, 8), *[8] * 9, *range(7, 0, -1)]]]]))


@both_algorithms
def test_padding_wider_than_the_kernel(algorithm):
    actual = nk.conv2d(ones(1, 4, 2, 2), ones(4, 4, 3, 3), ones(4) / 2, padding=4, algorithm=algorithm)
    taps = floats([0, 0, 1, 2, 2, 1, 0, 0])
    assert_close(actual, ones(1, 4, 1, 1) * (4 * np.outer(taps, taps) + 0.5), 5e-5)


@pytest.mark.parametrize(
    ("x", "weight", "options", "shape"),
    [
        ((1, 3, 10, 10), (3, 1, 3, 3), dict(stride=2, dilation=3, groups=3), (1, 3, 2, 2)),
        ((1, 1, 6, 6), (1, 1, 3, 3), dict(dilation=2, padding="same"), (1, 1, 6, 6)),
        ((1, 1, 7, 8), (1, 1, 1, 1), dict(stride=4, padding="same"), (1, 1, 2, 2)),
        ((1, 2, 5, 5), (3, 2, 3, 3), dict(stride=10**9), (1, 3, 1, 1)),
        ((0, 3, 4, 4), (5, 3, 3, 3), {}, (0, 5, 2, 2)),
        ((0, 32, 4, 4), (32, 32, 3, 3), dict(algorithm="winograd"), (0, 32, 2, 2)),
    ],
)
def test_geometry(x, weight, options, shape):
    x, weight = ones(*x), ones(*weight)
    geometry = {name: value for name, value in options.items() if name != "algorithm"}
    expected = reference.conv2d(x, weight, **geometry).astype("f4")
    assert expected.shape == shape
    assert_same(nk.conv2d(x, weight, **options), expected)
    assert_same(unblocked(nk.conv2d(nk.to_blocked(x), weight, **options)), expected)


def test_same_puts_the_odd_pixel_at_the_end():
    assert_same(nk.conv2d(floats([[[1, 2, 3]]]), ones(1, 1, 1, 2), padding="same"), floats([[[3, 5, 3]]]))


@pytest.mark.parametrize(("first", "total"), [(1, 3), (np.nan, np.nan), (np.inf, np.inf)])
def test_narrow_groups_stay_apart(first, total):
    actual = nk.conv2d(floats([first, 2, 3, 4]).reshape(1, 4, 1, 1), ones(4, 2, 1, 1), groups=2)
    assert_same(actual, floats([total, total, 7, 7]).reshape(1, 4, 1, 1))


@both_algorithms
@pytest.mark.parametrize("view", [lambda w: w[..., ::-1, ::-1], lambda w: w.transpose(1, 0, 3, 2)])
def test_weights_as_a_view(algorithm, view):
    rng = np.random.default_rng(0)
    x, weight = data.normal(rng, (1, 20, 9, 9)), view(data.normal(rng, (20, 20, 3, 3)))
    assert_same(nk.conv2d(x, weight, algorithm=algorithm), nk.conv2d(x, weight.copy(), algorithm=algorithm))


@both_algorithms
def test_one_infinite_pixel_spoils_only_its_own_outputs(algorithm):
    x = ones(1, 32, 16, 16)
    x[0, 5, 7, 8] = np.inf
    expected = np.zeros(x.shape, bool)
    expected[:, :, 6:9, 7:10] = True
    assert_same(~np.isfinite(nk.conv2d(x, ones(32, 32, 3, 3), padding=1, algorithm=algorithm)), expected)


def test_auto_keeps_the_exact_zeros_of_an_image_filter():
    x = np.zeros((1, 3, 64, 64), np.float32)
    x[0, 1, 30, 30] = 1e6 / 3
    weight = data.normal(np.random.default_rng(0), (3, 3, 3, 3))
    assert np.count_nonzero(nk.conv2d(x, weight, padding=1)) == 27


def test_subnormal_weights_leave_the_floating_point_mode_alone():
    tiny = np.float32(1e-40)
    actual = nk.conv2d(ones(1, 16, 8, 8), ones(16, 16, 1, 1) * tiny)
    assert ((actual >= 0) & (actual < 2e-39)).all()
    assert (floats([tiny]) * 2).view(np.uint32)[0] == 2 * floats([tiny]).view(np.uint32)[0] != 0


@both_algorithms
@pytest.mark.parametrize("wrap", [np.copy, nk.to_blocked])
def test_input_residual_and_out_are_one_array(algorithm, wrap):
    rng = np.random.default_rng(0)
    x, weight = integers(rng, (2, 20, 30, 30)), integers(rng, (20, 20, 3, 3))
    shared = wrap(x)
    nk.conv2d(shared, weight, padding=1, residual=shared, algorithm=algorithm, out=shared)
    assert_close(np.asarray(shared), (reference.conv2d(x, weight, padding=1) + x).astype("f4"), 5e-5)


def test_a_vector_residual_adds_along_the_width():
    actual = nk.conv2d(ones(1, 1, 4, 4), ones(4, 1, 1, 1), residual=floats([0, 1, 2, 3]))
    assert_same(actual, ones(1, 4, 4, 1) * floats([1, 2, 3, 4]))


@pytest.mark.parametrize(
    ("x", "weight", "result"),
    [
        ("u1", "f4", "f4"),
        ("u1", "i1", "f4"),
        ("i2", "i8", "f4"),
        ("i8", "i8", "f8"),
        ("f4", "f8", "f8"),
        ("f8", "f4", "f8"),
        ("f2", "f4", "f4"),
        (data.BFLOAT16, "f4", "f4"),
    ],
    ids=str,
)
def test_result_type_ignores_side_operands(x, weight, result):
    rng = np.random.default_rng(0)
    x, weight, bias = integers(rng, (1, 3, 6, 7), x, 100), integers(rng, (5, 3, 2, 2), weight), np.ones(5)
    expected = (reference.conv2d(x, weight, bias) + 1).astype(result)
    assert_same(nk.conv2d(x, weight, bias, residual=np.ones(6)), expected)


def test_a_weight_typed_as_a_list_does_not_widen():
    assert_same(nk.conv2d(ones(1, 1, 3), [[[[0.5, 1.0]]]]), floats([[[1.5, 1.5]]]))


def test_a_layer_owns_its_weights_and_serves_any_size_type_and_machine():
    rng = np.random.default_rng(0)
    weight, bias = integers(rng, (40, 10, 2, 3)), integers(rng, 40)
    geometry = dict(stride=(1, 2), padding="same", groups=2)
    given = weight.copy(), bias.copy()
    layer = nk.Conv2d(*given, **geometry, activation="relu")
    for array in given:
        array[...] = np.nan
    for size, dtype, target in [(5, "f4", AVX512), (17, "f4", SSE2), (5, "f8", SSE2), (5, "f4", AVX512)]:
        x = integers(rng, (1, 20, size, size), dtype)
        expected = np.maximum(reference.conv2d(x, weight, bias, **geometry), 0).astype(dtype)
        with using(target):
            assert_same(layer(x), expected)
            assert_same(pickle.loads(pickle.dumps(layer))(x), expected)


def test_a_function_call_sees_weights_changed_in_place():
    x, weight = ones(1, 16, 4, 4), ones(16, 16, 1, 1)
    assert_same(nk.conv2d(x, weight), 16 * x)
    weight *= 2
    assert_same(nk.conv2d(x, weight), 32 * x)
