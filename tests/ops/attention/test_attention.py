"""Attention against its formula in float64."""

import tracemalloc

import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels.ops.targets import current_target, using
from tests.support import data, reference
from tests.support.checks import assert_close, assert_same, noting, run_into
from tests.support.memory import any_view
from tests.support.targets import every_target, sweeps
from tests.support.tasks import scatter_tasks

LENGTHS = (1, 1, 2, 5, 6, 9, 16, 23, 64, 70, 131)
DEPTHS = (1, 3, 8, 16, 32, 40, 64, 115)
KERNELS = pytest.mark.parametrize("queries", [2, 70], ids=["rows", "tiled"])


def draw(rng, dtype=np.float32, masks=(None, "bool", "float")):
    batch = tuple(rng.integers(1, 3, rng.integers(3)))
    shared, group = data.pick(rng, (1, 2, 3)), data.pick(rng, (1, 1, 2, 5))
    queries, keys = data.pick(rng, LENGTHS), data.pick(rng, (*LENGTHS, 200, 417))
    depth, value_depth = data.pick(rng, DEPTHS), data.pick(rng, DEPTHS)
    q = data.normal(rng, (*batch, shared * group, queries, depth), dtype)
    k = data.normal(rng, (*data.broadcastable(rng, batch), shared, keys, depth), dtype)
    v = data.normal(rng, (*data.broadcastable(rng, batch), shared, keys, value_depth), dtype)
    mask, shape = data.pick(rng, masks), data.broadcastable(rng, (*q.shape[:-1], keys))
    if mask:
        seen = np.asarray(rng.random(shape) < data.pick(rng, (0.1, 0.8)))
        mask = seen if mask == "bool" else np.where(seen, rng.normal(size=shape), -np.inf).astype(dtype)
    return (q, k, v), {"mask": mask, "causal": rng.random() < 0.4, "scale": data.pick(rng, (None, -0.2, 0.3))}


def check(seed, dtype, tolerance, **choices):
    rng = np.random.default_rng(seed)
    operands, options = draw(rng, dtype, **choices)
    with noting(seed=seed, shapes=[x.shape for x in operands], mask=np.shape(options["mask"])):
        expected = reference.attention(*operands, **options).astype(dtype)
        options["mask"] = any_view(rng, options["mask"])
        actual = run_into(rng, expected, nk.attention, *(any_view(rng, x) for x in operands), **options)
        assert_close(actual, expected, tolerance)


@every_target
@sweeps(25, 300)
def test_float32(target, seeds):
    with using(target):
        for seed in seeds:
            check(seed, np.float32, 1e-5)


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float64", 1e-13), ("float16", 2**-10), (data.BFLOAT16, 2**-7)]
)
def test_other_floats(dtype, tolerance):
    for seed in range(12):
        check(seed, np.dtype(dtype), tolerance, masks=("float",))


@pytest.mark.slow
@every_target
def test_float64_on_every_target(target):
    with using(target):
        for seed in range(60):
            check(seed, np.float64, 1e-13)


def test_any_order_of_tasks_gives_the_same_bits(monkeypatch):
    problems = [draw(np.random.default_rng(seed)) for seed in range(15)]
    expected = [nk.attention(*operands, **options) for operands, options in problems]
    scatter_tasks(monkeypatch)
    with using(current_target()):
        for (operands, options), result in zip(problems, expected, strict=True):
            assert_same(nk.attention(*operands, **options), result)


def operands(queries, keys=150, heads=2):
    rng = np.random.default_rng(0)
    return [data.normal(rng, (heads, length, 24)) for length in (queries, keys, keys)]


@KERNELS
@pytest.mark.parametrize("garbage", [np.nan, np.inf])
def test_hidden_keys_may_hold_anything(queries, garbage):
    q, k, v = operands(queries)
    seen = np.arange(150) % 7 > 0
    masked, causal = reference.attention(q, k, v, mask=seen), reference.attention(q, k, v, causal=True)
    k[:, -1] = v[:, -1] = garbage
    assert_close(nk.attention(q, k, v, causal=True)[:, :-1], np.float32(causal[:, :-1]), 1e-5)
    assert not np.isfinite(nk.attention(q, k, v, causal=True)[:, -1]).any()
    q, k, v = operands(queries)
    k[:, ~seen] = v[:, ~seen] = garbage
    assert_close(nk.attention(q, k, v, mask=seen), np.float32(masked), 1e-5)


@KERNELS
def test_a_nan_reaches_only_what_depends_on_it(queries):
    q, k, v = operands(queries, heads=3)
    q[0, 1, 5] = k[1, 140, 0] = v[2, 3, 7] = np.nan
    expected = np.zeros(q.shape, bool)
    expected[0, 1] = expected[1] = expected[2, :, 7] = True
    assert_same(np.isnan(nk.attention(q, k, v)), expected)


@KERNELS
def test_a_query_that_sees_no_key_gives_zeros(queries):
    q, k, v = operands(queries)
    for mask in (False, -np.inf):
        assert_same(nk.attention(q, k, v, mask=mask), 0 * abs(q))
    assert_same(nk.attention(q, k[:, :0], v[:, :0]), 0 * abs(q))
    one_key = nk.attention(q, k[:, :1], v[:, :1], causal=True)
    assert not one_key[:, :-1].any() and (one_key[:, -1] == v[:, 0]).all()


@KERNELS
def test_scores_far_from_zero(queries):
    q, k, v = operands(queries)
    ramp = np.arange(150, dtype=np.float32) * 300 - 20_000
    assert_close(nk.attention(q, k, v, mask=ramp), np.broadcast_to(v[:, -1:], q.shape), 1e-6)
    assert_close(nk.attention(q, k, v, mask=-ramp), np.broadcast_to(v[:, :1], q.shape), 1e-6)
    mean = np.broadcast_to(v.mean(1, keepdims=True), q.shape)
    assert_close(nk.attention(q, k, v, mask=np.finfo(np.float32).min), mean, 1e-5)
    assert_close(nk.attention(q[..., :0], k[..., :0], v), mean, 1e-5)


@KERNELS
def test_a_long_sequence_keeps_its_digits(queries):
    q, k, v = operands(queries, keys=100_000, heads=1)
    assert_close(nk.attention(q, k, v + 1), np.float32(reference.attention(q, k, v + 1)), 1e-5)


def test_matrices_and_one_head_of_queries_for_several_of_keys():
    q, k, v = operands(9)
    expected = np.float32(reference.attention(q[[0, 0]], k, v))
    assert_close(nk.attention(q[0], k, v), expected, 1e-5)
    assert_close(nk.attention(q[0], k[0], v[0]), expected[0], 1e-5)


def test_a_bound_step_takes_the_operands_that_were_named():
    (q, k, v), seen = operands(9), np.arange(150) < 100
    step, out = nk.bind(nk.attention, q, k=k, v=v, mask=seen), np.empty_like(q)
    step(q, v, k, ~seen, out)
    assert_close(out, np.float32(reference.attention(q, v, k, mask=~seen)), 1e-5)


def test_memory_grows_with_the_length_and_not_its_square():
    q, k, v = operands(6000, 6000, heads=1)
    nk.attention(q[:, :100], k[:, :100], v[:, :100], causal=True)
    tracemalloc.start()
    nk.attention(q, k, v, causal=True)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 6000**2 * 4 / 10


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (((4,), (3, 4), (3, 4)), "must each be"),
        (((2, 4), (3, 5), (3, 4)), "depth of 4"),
        (((2, 4), (3, 4), (5, 4)), "length of 3"),
        (((5, 2, 4), (2, 3, 4), (2, 3, 4)), "5 heads cannot be shared out among 2"),
        (((2, 2, 4), (4, 3, 4), (4, 3, 4)), "2 heads cannot be shared out among 4"),
        (((6, 2, 4), (2, 3, 4), (3, 3, 4)), "heads"),
        (((2, 1, 2, 4), (3, 1, 3, 4), (3, 1, 3, 4)), "batch axes"),
    ],
)
def test_shapes_that_do_not_fit(shapes, message):
    with pytest.raises(nk.ShapeError, match=message):
        nk.attention(*(data.ones(*shape) for shape in shapes))


def test_masks_that_do_not_fit():
    q, k, v = operands(2)
    with pytest.raises(nk.ShapeError, match="the scores"):
        nk.attention(q, k, v, mask=np.ones((150, 2), bool))
    with pytest.raises(TypeError, match="ambiguous"):
        nk.attention(q, k, v, mask=np.ones(150, int))


@pytest.mark.peer
@KERNELS
def test_pytorch_agrees(queries):
    torch = pytest.importorskip("torch", reason="needs PyTorch")
    (q, *_), (_, k, v) = operands(queries, heads=6), operands(queries)
    seen = np.random.default_rng(0).random((queries, 150)) < 0.5
    theirs = torch.nn.functional.scaled_dot_product_attention(
        *map(torch.from_numpy, (q, k, v, seen)), enable_gqa=True
    )
    assert_close(nk.attention(q, k, v, mask=seen), theirs.numpy(), 1e-5)
