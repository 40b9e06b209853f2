"""The regression suite's streams. No shape is remembered, so each call fills in a template."""

import numpy as np
import pytest
from numba import njit

import numba_kernels as nk
from benchmarks.stream_work import EAGER, eager_server
from numba_kernels.graph import segments
from numba_kernels.ops import family, prepared

RNG = np.random.default_rng(0)
WEIGHTS = RNG.standard_normal((4, 64, 64), np.float32) / 8
FILTERS = RNG.standard_normal((32, 32, 3, 3), np.float32) / 17
VALUES = RNG.standard_normal(2**16, np.float32)
pytestmark = pytest.mark.benchmark(max_time=0.1, min_time=2e-3, disable_gc=True)


@pytest.fixture(autouse=True)
def forgetful(monkeypatch):
    """So that a short stream can go round, which keeps every turn's mix of sizes alike."""
    monkeypatch.setattr(prepared.remember, "__defaults__", (0,))
    monkeypatch.setattr(segments, "_MOST_LINKED", 0)
    monkeypatch.setattr(family, "_MOST_COUNTED", 0)
    prepared.steps.clear()


def time_stream(benchmark, serve, requests):
    for request in requests * 2:
        serve(request)
    benchmark(lambda: [serve(request) for request in requests])


@pytest.mark.parametrize("name", EAGER)
def test_eager_stream(benchmark, name):
    serve, _ = eager_server(name, "nk", 0)
    requests = [x for x in EAGER[name].stream() if x.size <= VALUES.size // 4][:12]
    if "numpy" in EAGER[name].calls:
        np.testing.assert_allclose(
            serve(requests[0]), eager_server(name, "numpy", 0)[0](requests[0]), atol=1e-4
        )
    time_stream(benchmark, serve, requests)


def encoder(x):
    q, k, v = (nk.transpose(nk.reshape(x @ w, (*x.shape[:2], 4, 16)), (0, 2, 1, 3)) for w in WEIGHTS[:3])
    mixed = nk.reshape(nk.transpose(nk.attention(q, k, v), (0, 2, 1, 3)), x.shape)
    return nk.layer_norm(mixed @ WEIGHTS[3] + x)


def decoder(cache):
    keys = nk.concatenate([cache, cache[:, -1:] @ WEIGHTS[0]], 1)
    return nk.attention(keys[:, -1:], keys, keys) @ WEIGHTS[1]


def recogniser(x):
    return nk.mean(nk.conv2d(nk.conv2d(x, FILTERS, padding=1, activation="relu"), FILTERS, stride=2), 2)


GRAPHS = {
    encoder: [(2 + n % 2, n, 64) for n in range(6, 30, 2)],
    decoder: [(4, n, 64) for n in range(50, 62)],
    recogniser: [(1, 32, 4, n) for n in range(25, 60, 3)],
}


@pytest.mark.parametrize("function", GRAPHS, ids=lambda function: function.__name__)
def test_graph_stream(benchmark, function):
    fast, requests = nk.compile(function), [VALUES[: np.prod(s)].reshape(s) for s in GRAPHS[function]]
    np.testing.assert_allclose(fast(requests[0]), function(requests[0]), atol=1e-4)
    time_stream(benchmark, fast, requests)


def test_njit_stream(benchmark):
    @njit
    def turn(rotations, points):
        for n in range(2, 102):
            turned = nk.matmul(rotations[: 2 + n % 30], points[: 2 + n % 30])
        return turned

    rotations, points = VALUES[:288].reshape(32, 3, 3), VALUES[:96].reshape(32, 3, 1)
    np.testing.assert_allclose(turn(rotations, points), (rotations @ points)[:13], atol=1e-5)
    benchmark(turn, rotations, points)
