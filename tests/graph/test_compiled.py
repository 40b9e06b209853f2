"""Tracing and running a compiled function."""

import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import make_dataclass

import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels.graph import compiled, segments
from numba_kernels.graph.executor import Executable
from numba_kernels.ops import weights
from tests.support.checks import assert_close, assert_same

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


@nk.compile
def doubled(x):
    return x + x


@pytest.mark.parametrize(
    "function",
    [
        lambda x: 1 - x / 2,
        lambda x: np.float32(3) * -x + X,
        lambda x: X[0].T @ x,
        lambda x: x[1, ::-1, None, 1:3],
        lambda x: x[..., -1].T,
        lambda x: x[0, 0, 0],
        lambda x: x[:, 5:],
        lambda x: nk.stack(list(x), 1),
        lambda x: nk.concatenate([x, X.astype(np.float64)], -1),
        lambda x: nk.expand(nk.squeeze(x[:1]), (5, -1, -1)),
        lambda x: nk.reshape(x, nk.shape(x)[::-1]),
        lambda x: nk.clip(x, x[0, 0, 3], 9),
        lambda x: nk.matmul_grad(x, X[0].T, X[..., :3])[1],
        lambda x: nk.layer_norm(x, [1, 2, 3, 4]),
        lambda x: nk.sum(x[:0], 0),
        lambda x: doubled(x),
        lambda x: x,
        lambda x: X,
    ],
)
def test_what_a_function_may_use(function):
    assert_close(nk.compile(function)(X), np.asarray(function(X)), 1e-6)


@pytest.mark.parametrize("x", [X.tolist(), X.astype(">f4"), X.astype(np.uint8), X.T, np.float32(2), X[:0]])
def test_any_input(x):
    assert_same(doubled(x), nk.add(x, x))


def test_a_function_is_traced_once_for_each_rank_and_type_and_the_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(segments, "_MOST_SEGMENTS", 3)
    monkeypatch.setattr(compiled, "_MOST_SHORTCUTS", 0)
    ranks = []
    fast = nk.compile(lambda x: ranks.append(x.ndim) or nk.relu(x))
    for x in (X, X[1:].repeat(3, 0), X[0], X.astype(float), X, X[0, 0], X, X[0]):
        fast(x)
    assert ranks == [3, 2, 3, 1, 2]


def test_python_scalars_stay_weak_and_arguments_may_be_named():
    fast = nk.compile(precision="float32")(lambda x, scale=1: x * scale)
    assert_same(fast(X, scale=2.5), X * 2.5)
    assert_same(fast(X, 3), X * 3)


def test_a_later_argument_may_be_named_alone():
    assert_same(nk.compile(lambda x, a=None, b=None: x + b)(X, b=X), X + X)


def test_a_method_is_compiled_for_each_instance():
    class Shift:
        def __init__(self, by):
            self.by = np.float32([by])

        @nk.compile
        def apply(self, x):
            return x + self.by

    for by in (1, 2):
        assert_same(Shift(by).apply(X), X + by)


def test_closed_over_arrays_are_copied_when_traced():
    addend = np.ones(4, np.float32)
    fast = nk.compile(lambda x: x + addend)
    fast(X)
    addend[:] = 7
    assert_same(fast(X), X + 1)
    assert_same(fast(X[0]), X[0] + 7)


def test_results_are_the_callers_own():
    def function(x):
        y = nk.relu(x)
        return x, y, y, y[0], X

    fast = nk.compile(function)
    first = fast(X)
    copies = [result.copy() for result in first]
    arrays = [X, *first, *fast(X + 1)]
    for i, array in enumerate(arrays):
        assert not any(np.shares_memory(array, other) for other in arrays[:i])
    for result, copy in zip(first, copies, strict=True):
        assert_same(result, copy)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: nk.relu(x, out=X.copy()), "out="),
        (lambda x: {1, 2}, "return"),
    ],
)
def test_what_cannot_be_traced_says_why(function, message):
    with pytest.raises(TypeError, match=message):
        nk.compile(function)(X)


def test_errors_are_those_of_eager_calls():
    with pytest.raises(nk.ShapeError, match="add"):
        nk.compile(lambda x: x + X.T)(X)
    with pytest.raises(ValueError, match="unknown activation"):
        nk.compile(lambda x: nk.add(x, x, activation="rleu"))(X)
    with pytest.raises(ValueError, match="precision"):
        nk.compile(nk.relu, precision="int2")


def test_a_value_from_another_trace_is_refused():
    leaked = []
    nk.compile(lambda x: leaked.append(x) or x)(X)
    with pytest.raises(TypeError, match="another trace"):
        nk.compile(lambda x: x + leaked[0])(X)


def test_threads_share_a_compiled_function():
    layer = nk.Linear(np.random.default_rng(0).standard_normal((96, 96), np.float32))
    fast = nk.compile(lambda x: layer(nk.softmax(layer(x))))
    inputs = [np.full((64, 96), i / 200, np.float32) for i in range(200)]
    with ThreadPoolExecutor(8) as pool:
        for x, result in zip(inputs, pool.map(fast, inputs), strict=True):
            assert_same(result, layer(nk.softmax(layer(x))))


def test_weights_are_packed_once_for_all_shapes(monkeypatch):
    packings, run = [], weights.run_packing
    monkeypatch.setattr(weights, "run_packing", lambda *args: packings.append(1) or run(*args))
    matrix, scale = np.ones((32, 32), np.float32), np.arange(1, 33, dtype=np.float32)
    fast = nk.compile(lambda x: x @ matrix * scale)
    for rows in (10, 10, 20, 30):
        fast(np.ones((rows, 32), np.float32))
    assert len(packings) == 1


def chain(length):
    def function(x):
        for _ in range(length // 2):
            x = nk.softmax(x + 0.5)
        return x

    return function


def test_buffers_are_reused():
    def normalised_often(x):
        for _ in range(20):
            x = nk.layer_norm(x)
        return x

    x = np.ones((256, 256), np.float32)
    assert Executable(nk.compile(normalised_often).graph(x)).arena_bytes == 2 * x.nbytes


def test_a_result_overwrites_only_an_input_that_is_spent():
    def function(x):
        y = nk.relu(x)
        row = y[0]
        return nk.tanh(y) + row

    x = np.random.default_rng(0).standard_normal((256, 256), np.float32)
    assert Executable(nk.compile(chain(40)).graph(x)).arena_bytes == 0
    assert_same(nk.compile(function)(x), function(x))


def test_a_long_chain_needs_no_recursion():
    fast = nk.compile(chain(10_000))
    assert len(fast.graph(X).nodes) == 10_000
    assert_close(fast(X), chain(10_000)(X), 1e-6)


def test_profile_has_a_row_for_each_node():
    fast = nk.compile(lambda x: nk.softmax((x @ X[0].T)[:, 1:]))
    table = fast.profile(X)
    assert [(row.op, row.flops) for row in table] == [("matmul", 144), ("slice", 0), ("softmax", 12)]
    assert all(word in str(table) for word in ("softmax.rows", "GFLOP/s", "total"))


def test_a_compiled_function_pickles():
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    layer = nk.Linear(X[0])
    assert_same(pickle.loads(pickle.dumps(nk.compile(layer)))(X), layer(X))


def test_a_dataclass_argument_is_told_which_containers_work():
    weights = make_dataclass("Weights", ["scale"])(np.ones(3))
    with pytest.raises(TypeError, match=r"dataclass Weights.*NamedTuple"):
        nk.compile(lambda own: own.scale * 2)(weights)


def test_a_repeated_shape_still_reads_its_data_and_checks_its_arrays():
    @nk.compile
    def step(x, y):
        x += y if y.sum() > 0 else -y

    x = np.zeros(3)
    for y in ([1.0, 2, 3], [-1.0, -2, -3], [1.0, 2, 3]):
        step(x, np.array(y))
    assert x.tolist() == [3, 6, 9]
    with pytest.raises(TypeError, match="shares memory"):
        step(x, x)
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        step(x, np.ones(3))
