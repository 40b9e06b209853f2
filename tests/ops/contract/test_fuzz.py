"""Hostile sizes, options, strides and outs. Each call gives a right result or a clear error.

Inputs, results and scratch all end at a guard page. The default run is seeded; the slow one is 100,000 cases.
"""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

import numba_kernels as nk
from numba_kernels.runtime import memory
from shapes import errors
from tests.support import reference
from tests.support.checks import assert_close
from tests.support.memory import any_view, blank, guarded

HOSTILE = st.sampled_from(
    [0, -1, -7, 2**31 - 1, 2**31, 10**9, 2**63, 1.5, True, None, "x", (1, 2, 3), ((1,), 2.0)]
)
SIZES = st.sampled_from([1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 15, 16, 17, 33, 0])
SHAPES = st.lists(SIZES, max_size=4).map(tuple)
ACTIVATIONS = st.sampled_from([None, None, "relu", ("leaky_relu", 0.5)])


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


def layer_norm(call):
    x = call.array((*call.draw(SHAPES)[:2], call.draw(SIZES)))
    arrays = x, call.broadcasting(x.shape[-1:]), call.broadcasting(x.shape[-1:])
    eps = call.option(st.just(0.5))
    return nk.layer_norm, arrays, {"eps": eps}, lambda: reference.layer_norm(*arrays, eps=eps)


def movement(call):
    shape = (call.draw(SIZES), *call.draw(SHAPES)[:2])
    name, arrays = (
        call.draw(st.sampled_from(["stack", "concatenate"])),
        (call.array(shape), call.array(shape)),
    )
    axis = call.option(st.integers(-len(shape), len(shape) - 1))
    return (
        lambda *parts, **options: getattr(nk, name)(parts, **options),
        arrays,
        {"axis": axis},
        lambda: getattr(np, name)(arrays, axis),
    )


def matmul(call):
    batch, (m, k, n) = call.draw(SHAPES)[:2], call.draw(st.tuples(SIZES, SIZES, SIZES))
    options = {name: call.option(st.booleans()) for name in ("transpose_a", "transpose_b")}
    a = call.array((*batch, *((k, m) if options["transpose_a"] else (m, k))))
    b = call.array(
        (*batch[call.rng.integers(len(batch) + 1) :], *((n, k) if options["transpose_b"] else (k, n)))
    )
    residual, options["activation"] = call.broadcasting((*batch, m, n)), call.option(ACTIVATIONS)
    return (
        lambda a, b, r, **options: nk.matmul(a, b, residual=r, **options),
        (a, b, residual),
        options,
        lambda: reference.matmul(a, b, residual=residual, **options),
    )


def linear(call):
    rows, (k, n) = call.draw(SHAPES)[:2], call.draw(st.tuples(SIZES, SIZES))
    x, weight, bias = call.array((*rows, k)), call.array((n, k)), call.broadcasting((n,))
    return (
        lambda x, weight, bias, **out: nk.Linear(weight, bias)(x, **out),
        (x, weight, bias),
        {},
        lambda: x @ weight.T + bias,
    )


def _as_layer(x, weight, bias, out=None, **options):
    return nk.Conv2d(weight, bias, **options)(x, out=out)


def _blocked(x, *others, out=None, **options):
    return nk.from_blocked(nk.conv2d(nk.to_blocked(x), *others, **options), out=out)


def _channels_last(x, *others, out=None, **options):
    result = nk.conv2d(nk.transpose(x, (0, 2, 3, 1)), *others, layout="NHWC", **options)
    return nk.add(result.transpose(0, 3, 1, 2), 0, out=out)


def convolution(call):
    groups, channels, filters = call.draw(
        st.tuples(st.sampled_from([1, 1, 2, 17]), *[st.sampled_from([1, 2, 5, 16])] * 2)
    )
    x = call.array((call.draw(st.integers(0, 2)), groups * channels, call.draw(SIZES), call.draw(SIZES)))
    kernel = call.draw(st.tuples(*[st.sampled_from([1, 2, 3, 3])] * 2))
    arrays = x, call.array((groups * filters, channels, *kernel)), call.array((groups * filters,))
    geometry = {"stride": call.pair(1, 3), "padding": call.pair(0, 9), "dilation": call.pair(1, 2)}
    geometry["groups"], activation = call.option(st.just(groups)), call.option(ACTIVATIONS)
    return (
        call.draw(st.sampled_from([nk.conv2d, _as_layer, _blocked, _channels_last])),
        arrays,
        {**geometry, "activation": activation},
        lambda: reference.activate(reference.conv2d(*arrays, **geometry), activation),
    )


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


FAMILIES = [
    elementwise,
    reduction,
    softmax,
    layer_norm,
    movement,
    matmul,
    linear,
    *[convolution] * 2,
    pooling,
]


def expected_result(expect, options):
    """None where the reference refuses, or could not afford a size such as a padding of 10**9."""
    if any(isinstance(value, int) and abs(value) > 100 for value in options.values()):
        return None
    try:
        with np.errstate(all="ignore"):
            return np.asarray(expect(), np.float32)
    except Exception:
        return None


def check_one_call(data):
    call = Call(data)
    function, arrays, options, expect = data.draw(st.sampled_from(FAMILIES))(call)
    expected = expected_result(expect, options)
    out = draw_out(call, arrays, () if expected is None else expected.shape)
    before = [np.array(array) for array in (*arrays, out) if array is not None]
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
    # A hostile padding can make a result that is legal, and still far too large for a test.
    monkeypatch.setattr(errors, "MAX_BYTES", 2**28)


@pytest.mark.filterwarnings("ignore::RuntimeWarning:tests.support.reference")
@pytest.mark.parametrize(
    ("first_seed", "cases"),
    [(0, 6000), *(pytest.param(number, 10_000, marks=pytest.mark.slow) for number in range(1, 11))],
)
def test_fuzz(first_seed, cases):
    limits = settings(
        max_examples=cases, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )
    seed(first_seed)(limits(given(st.data())(lambda data: check_one_call(data))))()
