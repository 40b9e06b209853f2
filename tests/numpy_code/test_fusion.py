"""What becomes one kernel, what is never stored, and users' activations."""

import pickle
import tracemalloc

import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels.graph.executor import Executable
from numba_kernels.runtime import memory
from numba_kernels.runtime.compiler import compile_listeners
from shapes.reduce import strips
from tests.numpy_code.checks import assert_like_numpy, kernels_of
from tests.support import data, reference
from tests.support.checks import assert_close, assert_same
from tests.support.memory import guarded

RNG = np.random.default_rng(0)
X, Y = data.normal(RNG, (2, 70, 50))
ROW, WEIGHT = X[0].copy(), data.normal(RNG, (50, 20)) / 7


def log_sum_exp(x, y):
    peak = x.max(1, keepdims=True)
    return np.log(np.exp(x - peak).sum(1)) + peak[:, 0]


def stencil(u, y):
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]


def forces(x, y):
    gaps = x[None, :, :3] - x[:, None, :3]
    return (gaps * ((gaps**2).sum(-1) + 1)[..., None] ** -1.5).sum(1)


FUSED = [
    (lambda x, y: np.where(x > y, np.exp(-(x**2)), x * y + ROW), ["map"]),
    (lambda x, y: (x * 3).astype(np.int32) % 5 + (y > 0), ["map"]),
    (stencil, ["map"]),
    (lambda x, y: np.sqrt(((x[:, None, :3] - y[:, :3]) ** 2).sum(2)), ["map"]),
    (lambda x, y: np.sin(x[0]) * y + 1, ["sin", "map"]),
    (lambda x, y: (x * y).sum(), ["strips"]),
    (lambda x, y: (x > y).sum(0), ["strips"]),
    (lambda x, y: (x * y).sum(1) / np.sqrt((x * x).sum(1) * (y * y).sum(1)), ["strips"]),
    (lambda x, y: (x * x).mean(0) - (x * y).mean(0) * (x + y).max(0), ["strips"]),
    (lambda x, y: ((z := x[:, :6]) * z).sum(1) - (z + 1).sum(1), ["strips"]),
    (lambda x, y: np.abs(x[:, None, :6] - y[:, :6]).mean(-1), ["strips"]),
    (lambda x, y: (x[:, ::2] + 1).prod(1), ["strips"]),
    (lambda x, y: (x[:, None, :5] * y[:, :5]).min((0, 1)), ["strips"]),
    (lambda x, y: (x - x.mean(0)) / x.std(0), ["strips"]),
    (lambda x, y: np.abs(x - y).max(0), ["strips"]),
    (lambda x, y: (x * y).mean((0, 1), keepdims=True), ["strips"]),
    (lambda x, y: ((x[:, None] - y) ** 2).sum(-1).argmin(1), ["strips"]),
    (lambda x, y: x / np.linalg.norm(x, axis=1, keepdims=True), ["strips"]),
    (lambda x, y: nk.softmax(x * y) / np.abs(x).sum(1)[:, None], ["strips"]),
    (log_sum_exp, ["strips"]),
    (forces, ["strips"]),
    (lambda x, y: np.sin(p := x @ WEIGHT + 1) ** 2 + p, ["matmul"]),
]


@pytest.mark.parametrize(("function", "kernels"), FUSED)
def test_formulas_fuse(function, kernels, monkeypatch):
    assert kernels_of(function, X, Y) == kernels
    monkeypatch.setattr(strips, "STRIP_BYTES", 2000)
    monkeypatch.setattr(memory, "borrow_scratch", lambda count: guarded(np.empty(count, np.uint8)))
    monkeypatch.setattr(memory, "give_back", lambda scratch: None)
    fast = nk.compile(function)
    for rows in (70, 33, 17, 3):
        x, y = guarded(X[:rows]), guarded(Y[:rows])
        assert_like_numpy(function, x, y, tolerance=1e-5, fast=fast)
        assert_same(np.asarray(fast(x, y)), nk.compile(function)(x, y))


@pytest.mark.parametrize(
    "function",
    [
        lambda p: ((p[:, None] - p) ** 2).sum(axis=-1).argmin(axis=1),
        lambda p: np.exp(-np.abs(p[:, None, 0] - p[:, 1])).sum(0),
        lambda p: (np.linalg.norm(p[:, None] - p, axis=2) < 1).mean(),
        lambda p: forces(p, None),
    ],
)
def test_a_broadcast_that_is_reduced_is_never_stored(function):
    points = data.normal(RNG, (12_000, 3), np.float64)
    assert Executable(nk.compile(function).graph(points)).linked().step.scratch_bytes < 2**25
    assert_like_numpy(function, points[:300], tolerance=1e-12)


def test_plain_arithmetic_keeps_numpys_roundings():
    assert_like_numpy(lambda x, y: (x * y + x) / 3 - y * 0.1 * 7 + (x + 0) / y, X, Y, tolerance=0)
    assert_like_numpy(lambda x, y: x * y + x * 3, X.astype(np.float16), Y.astype(np.float16), tolerance=0)
    assert_like_numpy(lambda x: 1 / (x + 0), -np.zeros(3))


def test_a_long_chain_is_cut_into_kernels_that_repeat():
    def logistic(x):
        for _ in range(1000):
            x = x * (1 - x) * 2.5
        return x

    compile_listeners.append((compiled := []).append)
    try:
        assert_like_numpy(logistic, np.linspace(0.1, 0.9, 50), tolerance=0)
    finally:
        compile_listeners.pop()
    assert len(compiled) < 12 and len(kernels_of(logistic, X)) < 100


def test_any_number_of_operands():
    assert_like_numpy(lambda *rows: sum(row * i for i, row in enumerate(rows)), *X, tolerance=0)


def test_a_new_number_compiles_nothing():
    nk.compile(lambda x: np.exp(x * 2.0) - 3.0)(X)
    compile_listeners.append((compiled := []).append)
    try:
        assert_like_numpy(lambda x: np.exp(x * 0.7) - 1.5, X)
    finally:
        compile_listeners.pop()
    assert not compiled


def test_an_update_in_place_needs_no_second_array():
    @nk.compile
    def adam(weights, gradient, mean, square, rate):
        mean *= 0.9
        mean += 0.1 * gradient
        square[...] = 0.99 * square + 0.01 * gradient**2
        weights -= rate * mean / (np.sqrt(square) + 1e-8)
        weights[0] = 0

    arrays = np.abs(data.normal(RNG, (4, 1000, 1000)))
    assert_like_numpy(adam.__wrapped__, *arrays, 0.1, tolerance=0, fast=adam)
    tracemalloc.start()
    adam(*arrays, 0.2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**20 and not Executable(adam.graph(*arrays, 0.1)).arena_bytes


def snake(v):
    return v + np.sin(v) ** 2


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "activation", [snake, np.tanh, nk.gelu, lambda v: np.where(v > 0, v, np.expm1(v) * 0.3)]
)
def test_a_users_activation(activation, dtype):
    x, weight = X.astype(dtype), WEIGHT.astype(dtype)
    expected = activation(x @ weight + weight[0])
    assert_close(nk.matmul(x, weight, bias=weight[0], activation=activation), expected, 1e-5)
    layer = pickle.loads(pickle.dumps(nk.Linear(weight.T, weight[0], activation=activation)))
    assert_close(layer(x), expected, 1e-5)
    assert_close(nk.add(x, x, activation=activation), activation(x + x), 1e-5)
    assert kernels_of(lambda x: nk.matmul(x, weight, activation=activation) * 2, x) == ["matmul"]


@pytest.mark.parametrize(
    ("channels", "filters", "groups"), [(20, 20, 1), (20, 20, 20), (1, 1, 1), (32, 2, 1)]
)
def test_in_each_kernel_of_convolution(channels, filters, groups):
    x, weight = (
        data.normal(RNG, (1, channels, 12, 12)),
        data.normal(RNG, (filters, channels // groups, 3, 3)) / 9,
    )
    expected = np.cos(reference.conv2d(x, weight, padding=1, groups=groups)).astype(np.float32)
    layer = nk.Conv2d(weight, padding=1, groups=groups, activation=lambda v: np.cos(v))
    assert_close(layer(x), expected, 1e-4)
    assert_close(nk.from_blocked(layer(nk.to_blocked(x))), expected, 1e-4)


def test_an_activation_follows_what_it_closes_over():
    settings = {"slope": 0}
    for slope in (0.1, 0.2):
        settings["slope"] = slope
        for activation in (lambda v: v * slope, lambda v: v * settings["slope"]):  # noqa: B023
            assert_same(nk.add(X, Y, activation=activation), (X + Y) * slope)


@pytest.mark.parametrize(
    ("activation", "message"),
    [
        (lambda v: v - v.max(), "elementwise"),
        (lambda v: v * ROW[:2], "no other array"),
        (lambda v: (v, v), "one array"),
    ],
)
def test_an_activation_that_cannot_fuse(activation, message):
    with pytest.raises(TypeError, match=message):
        nk.matmul(X, WEIGHT, activation=activation)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, c: ((c * c).sum(1) - 2 * x @ c.T).argmin(1),
        lambda x, c: np.exp(x @ c.T / 9) * x[:, :1] + c[:, 0],
    ],
)
def test_a_shallow_product_runs_in_strips_with_what_follows(function):
    points, centres = data.integers(RNG, (3001, 7)), data.integers(RNG, (400, 7))
    assert "matmul" not in kernels_of(function, points, centres)
    assert_like_numpy(function, points, centres, tolerance=1e-5)


def test_sliced_and_broadcast_arguments_are_read_in_place():
    total = nk.compile(lambda x: (x[:3] * 2).sum())
    assert total(np.broadcast_to(np.ones(50), (2**31, 50))) == 300
    assert_like_numpy(lambda x, y: y.__imul__(x[0]), X[::-2, 1:], Y[3:, :-1], tolerance=0)
