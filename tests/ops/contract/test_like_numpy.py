"""NumPy's spellings, eagerly and under `compile`, `explain` and `bind`."""

import numpy as np
import pytest

import numba_kernels as nk
from tests.support.checks import assert_same

X = np.arange(-5, 7, dtype=np.float32).reshape(3, 4) * 1.5
BYTES = np.array([[0, 7, 200, 255], [255, 255, 3, 90]], np.uint8)
LOW = np.array([5, 5, 210, 5], np.uint8)


def check_every_way(name, x, *args, **options):
    function, expected = getattr(nk, name), np.asarray(getattr(np, name)(x, *args, **options))
    assert_same(function(x, *args, **options), expected)
    out = np.empty_like(expected)
    assert function(x, *args, **options, out=(out,)) is out
    assert_same(out, expected)
    assert_same(nk.compile(lambda v: function(v, *args, **options))(x), expected)
    result = nk.explain(function, x, *args, **options, out=(out,)).result
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype.name)
    step = nk.bind(lambda v: function(v, *args, **options), x)
    step(x, out := np.empty_like(expected))
    assert_same(out, expected)


@pytest.mark.parametrize("name", ["concatenate", "stack"])
def test_joins_are_c_contiguous(name):
    joined = getattr(nk, name)([X.T, X.T], 1)
    assert joined.flags.c_contiguous
    assert_same(joined, getattr(np, name)([X.T, X.T], 1))


def test_concatenate_flattens_with_no_axis():
    def join(x):
        return nk.concatenate([x.T, BYTES, x[0, 0], x[:0]], axis=None)

    expected = np.concatenate([X.T, BYTES, X[0, 0], X[:0]], axis=None)
    assert_same(join(X), expected)
    assert_same(nk.compile(join)(X), expected)
    check_every_way("concatenate", X, axis=None)


@pytest.mark.parametrize(
    "call",
    [
        lambda **out: nk.add(X, X, **out),
        lambda **out: nk.relu(X, **out),
        lambda **out: nk.max(X, 0, **out),
        lambda **out: nk.matmul(X, X.T, **out),
        lambda **out: nk.Linear(X)(X, **out),
        lambda **out: nk.stack([X, X], **out),
        lambda **out: nk.gaussian(3, seed=0, **out),
        lambda **out: nk.to_blocked(X[None, None], **out),
    ],
)
def test_out_may_come_in_a_tuple(call):
    expected, out = np.asarray(call(out=(None,))), nk.multiply(call(), 0)
    assert call(out=(out,)) is out
    assert_same(np.asarray(out), expected)
    for bad in ((), (out, out), ((out,),)):
        with pytest.raises(TypeError, match="exactly one"):
            call(out=bad)


def test_a_tuple_does_not_slip_out_into_a_graph():
    with pytest.raises(TypeError, match="out="):
        nk.compile(lambda x: nk.relu(x, out=(X.copy(),)))(X)
    with pytest.raises(TypeError, match="out is passed to the step"):
        nk.bind(nk.relu, X, out=(X.copy(),))


@pytest.mark.parametrize("name", ["sum", "mean"])
@pytest.mark.parametrize(
    ("x", "dtype"),
    [(X, np.float64), (X, "int32"), (X, bool), (BYTES, np.uint8), (BYTES, np.float32), (BYTES, float)],
)
def test_sum_and_mean_in_a_given_type(name, x, dtype):
    check_every_way(name, x, 1, dtype=dtype)
    check_every_way(name, x, dtype=dtype, keepdims=True)


def test_a_wider_type_keeps_what_float32_would_lose():
    x = np.array([2**24, 1, 1, 1, 3e38, 3e38, 0, 0], np.float32).reshape(2, 4)
    assert_same(nk.sum(x, 1, np.float64), x.sum(1, np.float64))


def test_a_bad_type_or_out_is_named():
    with pytest.raises(TypeError, match="sum: the result has type complex"):
        nk.sum(X, dtype=complex)
    with pytest.raises(TypeError, match="sum: out has type float32"):
        nk.sum(X, 0, np.int8, out=X[0].copy())


@pytest.mark.parametrize(
    ("x", "args", "options"),
    [
        (X, (), {"min": -1, "max": 2}),
        (X, (), {"a_min": X[1], "a_max": 5}),
        (X, (), {"max": X[1]}),
        (X, (), {"min": 0}),
        (X, (), {}),
        (BYTES, (LOW, 300), {}),
        (BYTES, (-1, LOW), {}),
        (BYTES, (np.uint8(9), 2**70), {}),
        (BYTES, (), {"min": -300, "max": 300}),
        (BYTES, (LOW, 300.0), {}),
        (BYTES.astype(np.int8), (-200, np.int8(50)), {}),
    ],
)
def test_clip(x, args, options):
    check_every_way("clip", x, *args, **options)


def test_clip_refuses_a_bound_given_twice_or_that_no_value_can_obey():
    assert_same(nk.clip(X, low=0, max=2), X.clip(0, 2))
    with pytest.raises(ValueError, match="low and min"):
        nk.clip(X, 0, min=1)
    with pytest.raises(OverflowError, match="clip"):
        nk.clip(BYTES, 300, LOW)
