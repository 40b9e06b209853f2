"""An eager call gives the same bits whichever shapes came before it, and a new shape plans nothing."""

import gc
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels.ops import dispatch
from numba_kernels.ops.targets import current_target, using
from numba_kernels.runtime import memory
from shapes import plan
from tests.support import data, reference
from tests.support.checks import assert_close, assert_same, noting
from tests.support.memory import blank, cropped, guarded, transposed
from tests.support.targets import sweeps

RNG = np.random.default_rng(0)
FILTERS, DEPTHWISE, MATRIX = (data.normal(RNG, shape) for shape in ((16, 16, 3, 3), (16, 1, 3, 3), (20, 40)))
LAYER, LINEAR = nk.Conv2d(FILTERS, padding=1, activation="relu"), nk.Linear(MATRIX)


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


# The shapes of the operands for three sizes, the function, and the same in NumPy.
CALLS = {
    "rows": (lambda a, b, c: [(a * 9, 3), (3,)], nk.add, np.add),
    "broadcast": (lambda a, b, c: [(a, 1, c), (b, c)], nk.multiply, np.multiply),
    "outer": (lambda a, b, c: [(a, b, 1), (a, 1, c)], nk.subtract, np.subtract),
    "matmul": (lambda a, b, c: [(a, b), (b, c)], nk.matmul, np.matmul),
    "stacks": (lambda a, b, c: [(a % 5, b, c), (a % 5, c, b)], nk.matmul, np.matmul),
    "linear": (lambda a, b, c: [(a % 4, b, 40)], LINEAR, lambda x: x @ MATRIX.T),
    "sum": (lambda a, b, c: [(a, b, c)], lambda x, **out: nk.sum(x, 1, **out), lambda x: x.sum(1)),
    "total": (lambda a, b, c: [(a, b, c)], nk.sum, np.sum),
    "softmax": (lambda a, b, c: [(a, b + 1)], nk.softmax, lambda x: softmax(x, -1)),
    "columns": (
        lambda a, b, c: [(a + 1, b)],
        lambda x, **out: nk.softmax(x, 0, **out),
        lambda x: softmax(x, 0),
    ),
    "norm": (lambda a, b, c: [(a, b + 2), (b + 2,)], nk.layer_norm, reference.layer_norm),
    "attention": (
        lambda a, b, c: [(2, a, 16), (2, b + 1, 16), (2, b + 1, 8)],
        nk.attention,
        lambda q, k, v: softmax(q @ k.mT / 4, -1) @ v,
    ),
    "layer": (
        lambda a, b, c: [(c % 3, 16, a + 1, b + 1)],
        LAYER,
        lambda x: np.maximum(reference.conv2d(x, FILTERS, padding=1), 0),
    ),
    "strided": (
        lambda a, b, c: [(1, c % 5 + 1, a + 3, b + 3), (8, c % 5 + 1, 3, 3)],
        lambda x, w, **out: nk.conv2d(x, w, stride=2, **out),
        lambda x, w: reference.conv2d(x, w, stride=2),
    ),
    "depthwise": (
        lambda a, b, c: [(1, 16, a + 1, b + 1)],
        lambda x, **out: nk.conv2d(x, DEPTHWISE, padding="same", groups=16, **out),
        lambda x: reference.conv2d(x, DEPTHWISE, padding=1, groups=16),
    ),
    "pool": (
        lambda a, b, c: [(1, c + 1, a + 2, b + 2)],
        lambda x, **out: nk.avg_pool2d(x, 3, stride=2, padding=1, ceil_mode=True, **out),
        lambda x: reference.avg_pool2d(x, 3, stride=2, padding=1, ceil_mode=True),
    ),
}


def operands_of(name, rng):
    """Sizes are often 0, 1 or equal."""
    sizes = [data.pick(rng, (0, 1, 2, 16, *rng.integers(3, 70, 6).tolist())) for _ in range(3)]
    sizes[1] = sizes[0] if rng.random() < 0.2 else sizes[1]
    view = data.pick(rng, (guarded, guarded, guarded, cropped, transposed))
    return [view(data.normal(rng, shape)) for shape in CALLS[name][0](*sizes)]


def with_no_history(function, operands):
    with using(current_target()):
        return function(*operands)


@sweeps(1, 12)
@pytest.mark.parametrize("name", CALLS)
def test_a_stream_of_shapes_beside_guard_pages(seeds, name, monkeypatch):
    _, function, in_numpy = CALLS[name]
    monkeypatch.setattr(memory, "borrow_scratch", lambda count: guarded(np.empty(count, np.uint8)))
    monkeypatch.setattr(memory, "give_back", lambda scratch: None)
    for seed in seeds:
        rng = np.random.default_rng(seed)
        stream = [operands_of(name, rng) for _ in range(60)]
        alone = [with_no_history(function, operands) for operands in stream]
        for operands, expected in zip(stream, alone, strict=True):
            with noting(seed=seed, shapes=[own.shape for own in operands]):
                assert_same(function(*operands, out=blank(expected)), expected)
                wide = np.asarray(in_numpy(*(own.astype(np.float64) for own in operands)))
                assert_close(expected, wide.astype(np.float32), 1e-3 if wide.size < 9 else 1e-4)


@pytest.mark.parametrize("name", ["broadcast", "matmul", "layer"])
def test_threads_share_templates(name):
    function, rng = CALLS[name][1], np.random.default_rng(0)
    stream = [operands_of(name, rng) for _ in range(80)]
    alone = [with_no_history(function, operands) for operands in stream]
    with ThreadPoolExecutor(4) as pool:
        for found, expected in zip(pool.map(lambda own: function(*own), stream * 2), alone * 2, strict=True):
            assert_same(found, expected)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: nk.add(x[:, :3], x[0, :3]),
        lambda x: nk.matmul(x, x[:64]),
        nk.softmax,
        lambda x: LAYER(x.reshape(1, 16, 4, -1)),
    ],
)
def test_new_sizes_seldom_run_a_planner(call, monkeypatch):
    x, plans = np.ones((1400, 64), np.float32), []
    monkeypatch.setattr(dispatch, "make_plan", lambda *a, **k: plans.append(a) or plan.make_plan(*a, **k))
    with using(current_target()):
        for rows in range(400, 1400):
            call(x[:rows])
    assert 0 < len(plans) < 25


@pytest.mark.parametrize(("rows", "call_that_plans"), [(50, 32), (4000, 2)])
def test_a_shape_that_keeps_coming_gets_its_own_plan(rows, call_that_plans, monkeypatch):
    plans, alone = [], dispatch.prepared_alone
    monkeypatch.setattr(dispatch, "prepared_alone", lambda *given: plans.append(given) or alone(*given))
    with using(current_target()):
        for more in range(4):
            x, y = data.ones(rows + more, 1, 4), data.ones(rows + more, 71 + more, 1)
            plans.clear()
            nk.add(x, y)
        counts = [len(plans)]
        for _ in range(40):
            assert (nk.add(x, y) == 2).all()
            counts.append(len(plans))
    assert (counts.index(1) + 1, counts[-1]) == (call_that_plans, 1)


def test_an_error_names_the_present_sizes():
    for rows in range(2, 9):
        nk.matmul(data.ones(rows, rows + 1), data.ones(rows + 1, 3))
    with pytest.raises(nk.ShapeError, match=r"\(4, 11\).*\(12, 3\)"):
        nk.matmul(data.ones(4, 11), data.ones(12, 3))


def test_memory_is_flat_over_ten_thousand_shapes():
    x, fast = np.ones(12_000, np.float32), nk.compile(lambda x: nk.relu(x * 2) + nk.sum(x))

    def held_after(sizes):
        for size in sizes:
            nk.softmax(x[:size]), fast(x[:size])
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    held_after([2, 3, 4, 9000, 12_000])
    tracemalloc.start()
    try:
        early = held_after(range(2, 12_000, 4))
        assert held_after(size for size in range(2, 12_000) if size % 4 != 2) - early < 2**20
    finally:
        tracemalloc.stop()


def test_a_result_keeps_its_memory_while_any_view_of_it_lives():
    x = np.ones(50_000, np.float32)
    kept = [nk.add(x, 1.0)[7:], memoryview(nk.add(x, 1.0)), nk.add(x, 1.0).reshape(2, -1).T]
    addresses = {nk.add(x[:size], 5.0).ctypes.data for size in range(40_000, 50_000, 100)}
    assert all((np.asarray(view) == 2).all() for view in kept)
    assert len(addresses) <= 2
