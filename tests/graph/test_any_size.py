"""One trace serves a range of sizes, and gives what the plain function gives for each of them."""

import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels.ops import weights
from numba_kernels.runtime import memory
from tests.graph.random_functions import random_function
from tests.support import data
from tests.support.checks import assert_close, assert_same, noting
from tests.support.memory import guarded
from tests.support.targets import sweeps

RNG = np.random.default_rng(0)
WEIGHT = data.normal(RNG, (8, 8))


def counted(function):
    """The compiled function, and a list that grows with each trace."""
    traces = []
    return nk.compile(lambda *arguments: traces.append(None) or function(*arguments)), traces


def images(rng, channels):
    height, width = (data.pick(rng, (1, 2, 5, *rng.integers(3, 24, 4).tolist())) for _ in range(2))
    shape = data.pick(rng, (1, 2, 3)), channels, height, height if rng.random() < 0.2 else width
    return [guarded(data.normal(rng, shape)) for _ in range(2)]


@sweeps(12, 400)
def test_random_functions_over_random_shapes(seeds, monkeypatch):
    monkeypatch.setattr(memory, "borrow_scratch", lambda count: guarded(np.empty(count, np.uint8)))
    monkeypatch.setattr(memory, "give_back", lambda scratch: None)
    for seed in seeds:
        function, (x, _) = random_function(seed)
        fast, rng = nk.compile(function), np.random.default_rng(seed)
        stream = [images(rng, x.shape[1]) for _ in range(10)]
        with ThreadPoolExecutor(1 + seed % 3) as pool:
            results = list(pool.map(lambda arguments, fast=fast: fast(*arguments), stream))
        for arguments, found in zip(stream, results, strict=True):
            with noting(seed=seed, shape=arguments[0].shape):
                for own, alone, eager in zip(
                    found, nk.compile(function)(*arguments), function(*arguments), strict=True
                ):
                    assert_same(own, alone)
                    assert_close(own, eager, 1e-3)


def test_a_range_of_sizes_is_traced_once_and_shares_its_packed_weights(monkeypatch):
    fast, traces = counted(lambda x: nk.softmax(nk.reshape(x @ WEIGHT, (-1, 2, 4)) / x.shape[0])[1:])
    packings, pack = [], weights.run_packing
    monkeypatch.setattr(weights, "run_packing", lambda *arguments: packings.append(None) or pack(*arguments))
    for rows in range(3, 300):
        x = data.normal(RNG, (rows, 8))
        assert_close(fast(x), nk.softmax((x @ WEIGHT).reshape(-1, 2, 4) / rows)[1:], 1e-5)
    assert len(traces) == 1 and len(packings) <= 2


LOOKS_AT_SIZES = [
    lambda x, y: x * 2 if len(x) > 3 else x - 1,
    lambda x, y: x + 1 if x.shape[0] == y.shape[0] else x * 3,
    lambda x, y: sum((x[i] * i for i in range(x.shape[0])), nk.sum(y)),
    lambda x, y: x * np.float32(y.shape[0]) + np.arange(x.shape[0], dtype=np.float32),
    lambda x, y: x[: x.shape[0] // 2] * math.sqrt(y.shape[0]),
    lambda x, y: x[-y.shape[0] :: 2] * (x.shape[0] % 3),
    lambda x, y: nk.concatenate([x, y])[min(x.shape[0], 2) :] / max(y.shape[0], 1),
    lambda x, y: x[:, None] * y * {0: 1, 1: 2}.get(x.shape[0], 3),
    lambda x, y: x * len(f"{x.shape[0] * 4}"),
    lambda x, y: x * isinstance(x.shape[0], int) * (type(y.shape[0]) is int),
]


@pytest.mark.parametrize("function", LOOKS_AT_SIZES)
def test_a_function_that_looks_at_a_size(function):
    fast, rng = nk.compile(function), np.random.default_rng(0)
    for sizes in ((4, 4), (3, 3), *rng.integers(7, size=(40, 2))):
        x, y = (data.integers(rng, size) for size in sizes)
        with noting(sizes=sizes):
            assert_close(fast(x, y), np.asarray(function(x, y)), 1e-6)


def mean_of(x):
    return np.asarray(x).sum() / len(x)


def test_len_and_new_arrays_follow_the_sizes():
    def function(x):
        out = np.zeros(len(x))
        out[1:] = x[np.arange(len(x) - 1)] - mean_of(x)
        return out if len(x) > 3 else -out

    fast = nk.compile(function)
    for size in range(3, 40):
        assert_close(fast(x := data.normal(RNG, size)), function(x), 1e-6)
    assert len(fast._traces.segments) == 2


def test_shapes_that_do_not_fit_are_refused_after_some_that_did():
    fast = nk.compile(lambda x, y: x + y)
    for size in (3, 4, 5):
        fast(data.ones(size), data.ones(size))
    with pytest.raises(nk.ShapeError, match=r"\(4,\).*\(5,\)"):
        fast(data.ones(4), data.ones(5))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, rate: x * rate + (1 - rate) / 3,
        lambda x, rate: nk.matmul(x, x, alpha=rate) * 2,
        lambda x, rate: nk.leaky_relu(x, rate) + nk.leaky_relu(x, 0.25),
        lambda x, rate: nk.clip(x, -rate, rate),
        lambda x, rate: x / (1 - 0.9**rate) + rate**0.3,
        lambda x, rate: (
            np.maximum(rate**2, x) * np.cos(rate) + rate * WEIGHT + np.where(x > 0, rate, x) + rate**x
        ),
        lambda x, rate: nk.layer_norm(x, eps=rate),
        lambda x, rate: nk.attention(x, x, x, scale=rate),
    ],
)
def test_a_float_argument_is_a_run_time_value(function):
    fast, traces = counted(function)
    for rate in (0.25, *np.linspace(0.1, 0.45, 9).tolist()):
        assert_close(fast(WEIGHT, rate), function(WEIGHT, rate), 1e-6)
    assert len(traces) == 1


def test_a_float_that_is_looked_at_or_is_special():
    def function(x, rate):
        return x / rate if rate > 0.5 or rate == 0 else x * math.cos(min(abs(rate), 9))

    fast = nk.compile(function)
    for rate in (0.6, 0.7, 0.5, 0.1, 0.2, 0.0, -0.0, math.inf, -math.inf, 1e300, 5e-324, 0.7):
        with np.errstate(all="ignore"):
            assert_same(fast(WEIGHT, rate), function(WEIGHT, rate))


def test_a_branch_on_data_is_traced_once_for_each_way():
    def function(x):
        y = x * 2
        return y + 1 if nk.sum(x) > 0 else -y

    fast, traces = counted(function)
    for size in range(2, 40):
        assert_same(fast(x := data.integers(RNG, size)), function(x))
    assert len(traces) == 2


def test_a_size_from_data_is_not_traced_for_each_value():
    def function(x, lengths):
        return nk.softmax((x * 2)[: nk.max(lengths).item()], 0)

    (fast, traces), x = counted(function), data.normal(RNG, (50, 3))
    for length in range(2, 50):
        assert_close(fast(x, np.array([1, length])), function(x, np.array([1, length])), 1e-6)
    assert len(traces) == 1


def test_a_loop_that_ends_on_data():
    def halved(x):
        while nk.max(x) > 1:
            x = x / 2
        return x

    fast = nk.compile(halved)
    for top in (5, 0, 100, 3, 5, 40):
        assert_same(fast(x := np.float32([top, 1])), halved(x))


def test_a_step_outlives_the_templates_that_later_sizes_add():
    fast = nk.compile(lambda x: nk.relu(x @ WEIGHT) + x)
    for rows in (5, *range(2, 3000, 97), 5) * 2:
        assert_close(fast(x := data.normal(RNG, (rows, 8))), np.maximum(x @ WEIGHT, 0) + x, 1e-5)
