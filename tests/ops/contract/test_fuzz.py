"""Hostile sizes, options, strides and outs. Each call gives a right result or a clear error.

Inputs, results and scratch all end at a guard page. The default run is seeded; the slow one is 100,000 cases.
"""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

import numba_kernels as nk
from numba_kernels.runtime import memory
from tests.support import reference
from tests.support.checks import assert_close
from tests.support.memory import any_view, blank, guarded

HOSTILE = st.sampled_from(
    [0, -1, -7, 2**31 - 1, 2**31, 10**9, 2**63, 1.5, True, None, "x", (1, 2, 3), ((1,), 2.0)]
)
SIZES = st.sampled_from([1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 15, 16, 17, 33, 0])
SHAPES = st.lists(SIZES, max_size=4).map(tuple)
MOST_ELEMENTS = 10**6


class Call:
    """Draws one call. `sound` stays true until something is drawn that may rightly be refused."""

    def __init__(self, data):
        self.draw, self.sound = data.draw, True
        self.rng = np.random.default_rng(self.draw(st.integers(0, 2**32)))

    def option(self, usual, hostile=HOSTILE):
        if self.rng.random() < 0.96:
            return self.draw(usual)
        self.sound = False
        return self.draw(hostile)

    def array(self, shape):
        values = self.rng.integers(-3, 4, self.option(st.just(shape), SHAPES)).astype(np.float32)
        if values.size and values.ndim and self.rng.random() < 0.1:
            return np.broadcast_to(guarded(values[..., :1]), values.shape)
        return any_view(self.rng, values)

    def broadcasting(self, shape):
        kept = shape[self.rng.integers(len(shape) + 1) :]
        return self.array(tuple(size if self.rng.random() < 0.6 else 1 for size in kept))

    def pair(self, low, high):
        return self.option(st.tuples(*[st.integers(low, high)] * 2))


def elementwise(call):
    name, shape = call.draw(st.sampled_from(["add", "subtract", "multiply", "maximum"])), call.draw(SHAPES)
    arrays = call.broadcasting(shape), call.array(shape)
    return getattr(nk, name), arrays, {}, lambda: getattr(np, name)(*arrays)


def reduction(call):
    name, x = call.draw(st.sampled_from(["sum", "max"])), call.array(call.draw(SHAPES))
    axis = call.option(st.sets(st.sampled_from(range(x.ndim))).map(tuple) if x.ndim else st.none())
    return getattr(nk, name), (x,), {"axis": axis}, lambda: getattr(np, name)(x, axis if x.ndim else None)


def softmax(call):
    x = call.array((call.draw(SIZES), *call.draw(SHAPES)[:2]))
    axis = call.option(st.integers(-x.ndim, x.ndim - 1) if x.ndim else st.just(0))
    return (
        nk.softmax,
        (x,),
        {"axis": axis},
        lambda: np.exp(x) / np.exp(x).sum(axis if x.ndim else None, keepdims=True),
    )


def matmul(call):
    batch, (m, k, n) = call.draw(SHAPES)[:2], call.draw(st.tuples(SIZES, SIZES, SIZES))
    a, b = call.array((*batch, m, k)), call.array((*batch[call.rng.integers(len(batch) + 1) :], k, n))
    residual = call.broadcasting((*batch, m, n))
    return (
        lambda a, b, r, **out: nk.matmul(a, b, residual=r, **out),
        (a, b, residual),
        {},
        lambda: a @ b + residual,
    )


def convolution(call):
    groups, channels, filters = call.draw(
        st.tuples(st.sampled_from([1, 1, 2, 17]), *[st.sampled_from([1, 2, 5, 16])] * 2)
    )
    x = call.array((call.draw(st.integers(0, 2)), groups * channels, call.draw(SIZES), call.draw(SIZES)))
    weight = call.array(
        (groups * filters, channels, *call.draw(st.tuples(*[st.sampled_from([1, 2, 3, 3])] * 2)))
    )
    options = {"stride": call.pair(1, 3), "padding": call.pair(0, 9), "dilation": call.pair(1, 2)}
    options["groups"] = call.option(st.just(groups))
    return nk.conv2d, (x, weight), options, lambda: reference.conv2d(x, weight, **options)


def pooling(call):
    name, x = (
        call.draw(st.sampled_from(["max_pool2d", "avg_pool2d"])),
        call.array(call.draw(st.tuples(*[SIZES] * 4))),
    )
    options = {"kernel_size": call.pair(2, 5), "stride": call.pair(1, 4), "padding": call.pair(0, 1)}
    options["ceil_mode"] = call.draw(st.booleans())
    return getattr(nk, name), (x,), options, lambda: getattr(reference, name)(x, **options)


def draw_out(call, arrays, shape):
    """None, a guarded array, one of the inputs, or an array of the wrong shape or type."""
    chance = call.rng.random()
    fitting = [array for array in arrays if array.shape == shape and array.flags.writeable]
    if chance < 0.2:
        return fitting[0] if fitting else None
    if chance < 0.96:
        return any_view(call.rng, blank(np.empty(shape, np.float32)))
    call.sound = False
    return blank(np.empty(call.draw(SHAPES), call.draw(st.sampled_from(["f4", "f8", "u1"]))))


def check_one_call(data):
    call = Call(data)
    family = data.draw(st.sampled_from([elementwise, reduction, softmax, matmul, convolution, pooling]))
    function, arrays, options, expect = family(call)
    try:
        shape = nk.explain(function, *arrays, **options).out_shape if family is not matmul else expect().shape
    except (ValueError, TypeError):
        shape = ()
    if np.prod(shape, dtype=float) > MOST_ELEMENTS:
        return
    out = draw_out(call, arrays, shape)
    before = [np.array(array) for array in (*arrays, out) if array is not None]
    # Sizes like a padding of 10**9 are too large for the reference, though the result may be small.
    checkable = all(
        np.ndim(v) > 0 or not isinstance(v, int) or abs(v) < 100 for v in options.values() if v != ((1,), 2.0)
    )
    try:
        with np.errstate(all="ignore"):
            expected = np.asarray(expect(), np.float32) if checkable else None
    except Exception:
        expected = None
    try:
        result = function(*arrays, **options, out=out)
    except (ValueError, TypeError) as error:
        assert ": " in str(error), "the error does not name the operation"
        assert not call.sound or expected is None or 0 in arrays[0].shape or not expected.size, error
        result = None
    if result is not None and expected is not None:
        assert_close(result, expected, 5e-5)
    for array, was in zip((*arrays, out), before, strict=False):
        if result is None or array is not out:
            np.testing.assert_array_equal(array, was)


@pytest.fixture(autouse=True)
def guarded_scratch(monkeypatch):
    monkeypatch.setattr(memory, "borrow_scratch", lambda count: guarded(np.empty(count, np.uint8)))
    monkeypatch.setattr(memory, "give_back", lambda scratch: None)


@pytest.mark.parametrize(
    ("first_seed", "cases"),
    [(0, 6000), *(pytest.param(number, 10_000, marks=pytest.mark.slow) for number in range(1, 11))],
)
def test_fuzz(first_seed, cases):
    limits = settings(
        max_examples=cases, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    seed(first_seed)(limits(given(st.data())(lambda data: check_one_call(data))))()
