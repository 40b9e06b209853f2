"""Steps inside a user's own @njit code."""

import gc
import pickle
import weakref

import numpy as np
import pytest
from numba import njit, prange, typed

import numba_kernels as nk
from tests.support.checks import assert_same

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


@njit
def call_1(step, a, out):
    step(a, out)


@njit
def call_2(step, a, b, out):
    step(a, b, out)


@njit
def call_3(step, a, b, c, out):
    step(a, b, c, out)


@njit
def check_2(step, a, b, out):
    step.check(a, b, out)


A, B = normal(3, 2, 5, 7), normal(2, 7, 20)
IMAGE, FILTERS = normal(1, 16, 12, 12), normal(16, 16, 3, 3)


@pytest.mark.parametrize(
    ("function", "arrays", "options"),
    [
        (nk.matmul, (A, B), {"alpha": 2.0, "activation": "relu"}),
        (nk.subtract, (A, normal(5, 1)), {}),
        (nk.add, (np.array(2.0), np.array(3)), {}),
        (nk.add, (A[:0], normal(7)), {}),
        (nk.conv2d, (IMAGE, FILTERS, np.arange(16.0)), {"padding": [1, 1]}),
        (nk.Conv2d(FILTERS, normal(16), padding=1), (IMAGE,), {}),
        (nk.Linear(normal(9, 7)), (A,), {}),
        (nk.relu, (A,), {"out": None}),
    ],
)
def test_a_step_gives_what_the_call_gives(function, arrays, options):
    step, expected = nk.bind(function, *arrays, **options), function(*arrays, **options)
    for call in ((call_1, call_2, call_3)[len(arrays) - 1], lambda step, *given: step(*given)):
        out = np.full(step.out_shape, np.nan, step.out_dtype)
        call(step, *arrays, out)
        assert_same(out, expected)


def test_arrays_passed_by_keyword_are_arguments_and_scalars_are_fixed():
    residual, out = normal(20), np.empty((3, 2, 5, 20), np.float32)
    call_3(nk.bind(nk.matmul, A, B, residual=residual * 0), A, B, residual, out)
    assert_same(out, nk.matmul(A, B, residual=residual))
    call_1(nk.bind(nk.multiply, A, 0.5), A, out := np.empty_like(A))
    assert_same(out, A * 0.5)


def test_other_keywords_and_lists_of_axes_are_fixed():
    slopes, out = normal(2), np.empty_like(A)
    call_1(nk.bind(nk.prelu, A, alpha=slopes), A, out)
    assert_same(out, nk.prelu(A, slopes))
    call_1(nk.bind(nk.max, A, [0, 1]), A, out[0, 0])
    assert_same(out[0, 0], A.max((0, 1)))


def test_a_step_lives_as_long_as_compiled_code_holds_it():
    @njit(nogil=True)
    def run_all(steps, x, outs):
        for i, step in enumerate(steps):
            step.check(x, outs[i])
            step(x, outs[i])
        return steps[0]

    weights, x, outs = normal(2, 64, 64), normal(8, 64), np.empty((2, 8, 64), np.float32)
    steps = typed.List([nk.bind(nk.Linear(weight), x) for weight in weights])
    gc.collect()
    first = weakref.ref(run_all(steps, x, outs))
    assert_same(outs, np.stack([nk.Linear(weight)(x) for weight in weights]))
    assert first() is steps[0]
    del steps
    gc.collect()
    assert first() is None


def test_in_prange_as_an_argument_and_closed_over():
    images, layer = normal(16, 32, 24, 24), nk.Conv2d(normal(32, 32, 3, 3), padding=1)
    closed_over = nk.bind(nk.add, images[0], images[0])

    @njit(parallel=True)
    def run(step, images, out):
        step.check(images[0], out[0])
        for i in prange(len(images)):
            doubled = np.empty_like(images[i])
            closed_over(images[i], images[i], doubled)
            step(doubled, out[i])

    run(nk.bind(layer, images[0]), images, out := np.empty_like(images))
    assert_same(out, np.stack([layer(image + image) for image in images]))


SQUARE = normal(4, 4)
TALL, FROZEN = normal(8, 4), SQUARE.copy()
FROZEN.flags.writeable = False


@pytest.mark.parametrize("call", [call_2, check_2, lambda step, *given: step(*given)])
@pytest.mark.parametrize(
    "arrays",
    [
        (SQUARE[:3], SQUARE, None),
        (SQUARE, SQUARE.T, None),
        (SQUARE, normal(4, 8)[:, ::2], None),
        (SQUARE, SQUARE.astype(np.int32), None),
        (SQUARE, SQUARE.ravel(), None),
        (SQUARE, 2.0, None),
        (SQUARE, SQUARE + 1, SQUARE),
        (SQUARE, SQUARE, FROZEN),
        (SQUARE, TALL[:4], TALL[3:7]),
    ],
)
def test_anything_else_is_refused_with_nothing_written(call, arrays):
    *inputs, out = arrays
    out = np.zeros_like(SQUARE) if out is None else out
    before = out.copy()
    with pytest.raises(ValueError, match="step"):
        call(nk.bind(nk.matmul, SQUARE, SQUARE), *inputs, out)
    assert_same(out, before)


def test_what_cannot_be_bound():
    with pytest.raises(ValueError, match="step"):
        call_1(nk.bind(nk.matmul, SQUARE, SQUARE), SQUARE, SQUARE + 1)
    with pytest.raises(nk.ShapeError):
        nk.bind(nk.matmul, A, SQUARE)
    for arguments in ((nk.relu, nk.to_blocked(IMAGE)), (nk.matmul_grad, SQUARE, SQUARE, SQUARE)):
        with pytest.raises(TypeError, match="bind"):
            nk.bind(*arguments)
    with pytest.raises(TypeError, match="bind again"):
        pickle.dumps(nk.bind(nk.relu, SQUARE))
