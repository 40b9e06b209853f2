"""The blocked layout: reorders, and what each family does with one."""

import pickle

import numpy as np
import pytest

import numba_kernels as nk
from tests.support import checks, data, reference
from tests.support.checks import assert_same, guarded_blocked, noting, unblocked
from tests.support.data import floats, integers, ones, pick
from tests.support.memory import any_view


@pytest.mark.parametrize("dtype", [*data.FLOATS, *data.HALVES], ids=str)
@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_round_trip(dtype, layout):
    for seed in range(40):
        rng = np.random.default_rng(seed)
        shape = (
            pick(rng, (0, 1, 1, 2, 3)),
            pick(rng, (1, 3, 15, 16, 17, 40)),
            *rng.integers(1, 20, 2).tolist(),
        )
        x = integers(rng, shape, dtype, 100)
        with noting(seed=seed, shape=shape):
            blocked = nk.to_blocked(any_view(rng, checks.in_form(x, layout)), layout=layout)
            assert (blocked.shape, blocked.dtype) == (shape, dtype)
            assert_same(unblocked(blocked), x)
            assert_same(np.asarray(blocked), x)
            assert_same(nk.from_blocked(guarded_blocked(x), layout=layout), checks.in_form(x, layout))
            assert_same(unblocked(pickle.loads(pickle.dumps(blocked))), x)


@pytest.mark.parametrize("name", data.BINARY)
@pytest.mark.parametrize("channels", [1, 16, 19])
def test_binary_functions_stay_blocked(name, channels):
    shape = (2, channels, 3, 5)
    for seed in range(30):
        rng = np.random.default_rng(seed)
        other_shape = pick(rng, [shape, (channels, 1, 1), data.broadcastable(rng, shape)])
        x, y = integers(rng, shape), integers(rng, other_shape)
        wrap = guarded_blocked if y.ndim == 4 and rng.random() < 0.5 else np.asarray
        order = slice(None, None, pick(rng, (1, -1)))
        with np.errstate(all="ignore"):
            expected = getattr(np, name)(*[x, y][order])
        out = guarded_blocked(np.full_like(x, np.nan)) if seed % 2 else None
        with noting(seed=seed, other=other_shape, wrap=wrap.__name__, order=order):
            assert_same(
                unblocked(getattr(nk, name)(*[guarded_blocked(x), wrap(y)][order], out=out)), expected
            )


def test_one_blocked_channel_broadcasts_over_many():
    rng = np.random.default_rng(0)
    x, y = integers(rng, (1, 1, 3, 5)), integers(rng, (2, 19, 3, 1))
    assert_same(unblocked(nk.add(guarded_blocked(x), y)), x + y)


def test_a_blocked_operand_of_lower_rank_gives_an_ndarray():
    assert_same(nk.add(nk.to_blocked(ones(1, 3, 2, 2)), ones(2, 1, 1, 1, 1)), 2 * ones(2, 1, 3, 2, 2))


@pytest.mark.parametrize("activation", [*data.ACTIVATIONS, ("clip", 1.0, 2.0)], ids=str)
def test_activations_keep_spare_lanes_zero(activation):
    x = data.normal(np.random.default_rng(0), (2, 19, 3, 5))
    name, *arguments = reference.name_and_arguments(activation)
    expected = reference.activate(x, activation).astype("f4")
    identity = np.eye(19, dtype="f4")[:, :, None, None]
    for result in (
        getattr(nk, name)(guarded_blocked(x), *arguments),
        nk.add(guarded_blocked(x), 0, activation=activation),
        nk.conv2d(guarded_blocked(x), identity, activation=activation),
    ):
        checks.assert_close(unblocked(result), expected, 2e-6)


def test_zero_over_zero_in_spare_lanes_does_not_reach_a_convolution():
    x = nk.to_blocked(ones(1, 1, 4, 4))
    taps = floats([2, 3, 3, 2])
    actual = nk.conv2d(nk.divide(x, x), ones(1, 1, 3, 3), padding=1)
    assert_same(unblocked(actual), np.outer(taps, taps)[None, None])


def test_prelu_stays_blocked():
    rng = np.random.default_rng(0)
    x, alpha = integers(rng, (2, 19, 3, 5)), integers(rng, 19)
    assert_same(unblocked(nk.prelu(guarded_blocked(x), alpha)), np.where(x > 0, x, x * alpha[:, None, None]))


AS_NCHW = {
    "sum": lambda x: nk.sum(x, 1),
    "mean": lambda x: nk.mean(x, (2, 3), keepdims=True),
    "max": lambda x: nk.max(x, 1),
    "min": nk.min,
    "softmax": lambda x: nk.softmax(x, 1),
    "layer_norm": nk.layer_norm,
    "sum_to_shape": lambda x: nk.sum_to_shape(x, (19, 1, 1)),
    "matmul": lambda x: nk.matmul(x, x, transpose_b=True),
    "reshape": lambda x: nk.reshape(x, (2, -1)),
    "transpose": nk.transpose,
    "concatenate": lambda x: nk.concatenate([x, x], 1),
    "shape": nk.shape,
}


@pytest.mark.parametrize("name", AS_NCHW)
@pytest.mark.parametrize("offset", [-10, 10])  # a spare zero would then win a maximum or a minimum
def test_other_functions_see_the_nchw_array(name, offset):
    x = integers(np.random.default_rng(0), (2, 19, 3, 5)) + offset
    checks.assert_close(AS_NCHW[name](guarded_blocked(x)), AS_NCHW[name](x), 1e-6)
