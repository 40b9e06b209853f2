"""A compiled function gives its memory back at once, and survives a fork."""

import copy
import gc
import os
import pickle
import signal
import threading
import tracemalloc
import weakref

import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels.graph.traced import Traced
from numba_kernels.graph.tracer import current_tracer
from tests.support.checks import assert_same

X = np.ones((8, 512), np.float32)


class Network:
    def __init__(self, seed=0):
        self.weight = np.random.default_rng(seed).integers(3, size=(512, 512)).astype(np.float32)

    @nk.compile
    def forward(self, x):
        y = x @ self.weight
        y += 1
        return nk.relu(y)[:, 1:]


def bytes_left_and_at_peak(action):
    """With the cycle collector off, and all code already compiled."""
    action()
    gc.collect()
    gc.disable()
    tracemalloc.start()
    try:
        kept = action()  # noqa: F841  It counts as left.
        return tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
        gc.enable()


@pytest.mark.parametrize(
    "use",
    [
        lambda: Network().forward(X),
        lambda: nk.compile(nk.Linear(Network().weight))(X),
        lambda: nk.compile(lambda x: Network().forward(x) * 2)(X),
        lambda: nk.bind(nk.Linear(Network().weight), X).out_shape,
    ],
)
def test_weights_and_graphs_go_with_their_function(use):
    left, peak = bytes_left_and_at_peak(use)
    assert left < 2**18 and peak > 2**20


def test_folding_a_chain_keeps_no_intermediate():
    constant = np.ones(2**18, np.float32)

    def chain(x):
        value = Traced(current_tracer(), current_tracer().value_of("a constant", constant))
        for _ in range(40):
            value = value + 1
        return x * value

    left, peak = bytes_left_and_at_peak(lambda: nk.compile(chain).graph(X[0, :1]))
    assert left < 1.5 * constant.nbytes and peak < 4.5 * constant.nbytes
    assert_same(nk.compile(chain)(X[0, :1]), 41 * constant)


def test_a_method_keeps_its_instance_and_its_traces():
    network = Network()
    assert network.forward._traces is network.forward._traces
    assert network.forward == network.forward != Network().forward
    method, alive = network.forward, weakref.ref(network)
    del network
    assert_same(method(X[:2]), (X[:2] @ alive().weight + 1)[:, 1:])


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, lambda v: pickle.loads(pickle.dumps(v))])
def test_a_copy_of_an_instance_has_its_own_traces(duplicate):
    (network := Network()).forward(X)
    twin = duplicate(network)
    twin.weight = Network(1).weight
    assert_same(twin.forward(X), (X @ twin.weight + 1)[:, 1:])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_while_another_thread_traces():
    tracing, forked = threading.Event(), threading.Event()

    @nk.compile
    def doubled(x):
        if len(x) == 2:
            tracing.set()
            forked.wait()
        return x + x

    doubled(X)
    thread = threading.Thread(target=doubled, args=(X[:2],))
    thread.start()
    tracing.wait()
    if not (child := os.fork()):
        status = 1
        try:
            signal.alarm(120)
            status = int(not np.array_equal(doubled(X[:3]), 2 * X[:3]))
        finally:
            os._exit(status)
    forked.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0
