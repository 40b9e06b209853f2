"""Weights that need care: masks and counts, very deep filters, and subnormals."""

import pickle

import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels.ops.weight_values import counts_or_averages, without_subnormals
from tests.support import data, reference
from tests.support.checks import assert_close, assert_same
from tests.support.data import normal, ones

SHAPE = 32, 32, 3, 3


@pytest.mark.parametrize(
    "weight",
    [ones(*SHAPE), ones(*SHAPE) / -9, data.integers(np.random.default_rng(0), SHAPE)],
    ids=["mask", "box", "whole"],
)
def test_auto_keeps_the_zeros_of_a_hole(weight):
    mask = ones(1, 32, 28, 28)
    mask[:, :, 9:19, 9:19] = 0
    trained = normal(np.random.default_rng(0), SHAPE)
    assert "winograd" in nk.explain(nk.Conv2d(trained, padding=1), mask).kernel
    nk.conv2d(mask, trained, padding=1)
    layer = pickle.loads(pickle.dumps(nk.Conv2d(weight, padding=1)))
    for result in (
        layer(mask),
        nk.conv2d(mask, weight, padding=1),
        nk.conv2d(mask, weight.tolist(), padding=1),
    ):
        assert not result[:, :, 10:18, 10:18].any()
    for plan in (nk.explain(layer, mask), nk.explain(nk.conv2d, mask, weight, padding=1)):
        assert plan.kernel == "conv.direct" and "one sign" in repr(plan)
    assert layer.algorithm == layer.__getstate__()["options"]["algorithm"] == "auto"
    assert "winograd" in nk.explain(nk.Conv2d(weight, algorithm="winograd"), mask).kernel


@pytest.mark.parametrize("dtype", ["f2", "f4", data.BFLOAT16], ids=str)
@pytest.mark.parametrize(("fill", "last"), [(0.5, -0.5), (1, -0.5), (-0.5, 1), (1, np.nan)])
def test_the_last_weight_counts_too(fill, last, dtype):
    weight = np.full(SHAPE, fill, dtype)
    assert counts_or_averages(weight)
    weight[-1, -1, -1, -1] = last
    assert not counts_or_averages(weight)


@pytest.mark.parametrize(
    ("x", "weight", "groups", "wrap"),
    [
        ((1, 1, 514, 526), (1, 1, 511, 511), 1, np.asarray),
        ((1, 2, 513, 513), (2, 1, 511, 511), 2, nk.to_blocked),
        ((1, 3, 302, 302), (8, 3, 301, 301), 1, nk.to_blocked),
        ((1, 16, 130, 130), (8, 16, 129, 129), 1, np.asarray),
        ((1, 1, 1, 300_020), (1, 1, 1, 300_000), 1, np.asarray),
        ((1, 1, 100_020, 3), (1, 1, 100_000, 3), 1, np.asarray),
        ((1, 300_000, 2, 2), (8, 300_000, 1, 1), 1, np.asarray),
        ((1, 30_000, 4, 4), (16, 30_000, 3, 3), 1, nk.to_blocked),
    ],
)
def test_very_deep_sums(x, weight, groups, wrap):
    rng = np.random.default_rng(0)
    x, weight = normal(rng, x), normal(rng, weight)
    actual = np.asarray(nk.conv2d(wrap(x), weight, 0.5, groups=groups))
    filters = weight.astype("f8").reshape(groups, len(weight) // groups, -1)
    expected, (height, width) = np.empty(actual.shape), weight.shape[2:]
    for i, j in np.ndindex(actual.shape[2:]):
        window = x[0, :, i : i + height, j : j + width].astype("f8").reshape(groups, 1, -1)
        expected[0, :, i, j] = (filters * window).sum(-1).ravel() + 0.5
    assert_close(actual, expected.astype("f4"), 5e-6)


@pytest.mark.parametrize("tiny", [1e-40, 1e-37])
@pytest.mark.parametrize("compiled", [False, True], ids=["layer", "graph"])
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        (SHAPE, dict(algorithm="direct")),
        (SHAPE, dict(algorithm="winograd")),
        ((32, 32, 1, 1), {}),
        ((32, 1, 3, 3), dict(groups=32)),
        ((2, 1, 5, 5), {}),
    ],
)
def test_negligible_filters_are_cleared_on_every_path(shape, options, compiled, tiny):
    rng = np.random.default_rng(0)
    x, weight = normal(rng, (1, shape[1] * options.get("groups", 1), 16, 16)), normal(rng, shape)
    weight[::10] *= tiny
    layer = nk.Conv2d(weight, **options)
    actual = (nk.compile(lambda v: nk.conv2d(v, weight, **options)) if compiled else layer)(x)
    assert not actual[:, ::10].any()
    assert_close(actual, reference.conv2d(x, weight, groups=options.get("groups", 1)).astype("f4"), 5e-5)
    assert_same(pickle.loads(pickle.dumps(layer)).weight, weight)


@pytest.mark.parametrize("rows", [1, 20])
def test_negligible_weights_of_a_product_are_cleared(rows):
    rng = np.random.default_rng(0)
    x, weight = normal(rng, (rows, 64)), normal(rng, (40, 64))
    weight[::10] *= 1e-40
    on_the_left = nk.compile(lambda v: nk.matmul(weight, v, transpose_b=True))(x).T
    for actual in (nk.Linear(weight)(x), nk.compile(lambda v: nk.matmul(v, weight.T))(x), on_the_left):
        assert not actual[:, ::10].any()
        assert_close(actual, (x.astype("f8") @ weight.T).astype("f4"), 1e-5)


def test_negligible_weights_of_a_model_are_cleared():
    pytest.importorskip("onnx")
    from tests.onnx.models import load, node

    rng = np.random.default_rng(0)
    x, weight = normal(rng, (1, 32, 8, 8)), normal(rng, SHAPE)
    weight[::10] *= 1e-40
    (actual,) = load([node("Conv", "x,w")], x.shape, w=weight).run(None, {"x": x})
    assert not actual[:, ::10].any()
    assert_close(actual, reference.conv2d(x, weight).astype("f4"), 5e-5)


def test_weights_that_are_all_tiny_are_kept():
    rng = np.random.default_rng(0)
    x, weight = normal(rng, (1, 4, 6, 6)) * 1e20, normal(rng, (4, 4, 3, 3)) * 1e-40
    assert_close(nk.Conv2d(weight)(x), reference.conv2d(x, weight).astype("f4"), 1e-5)


@pytest.mark.parametrize(("dtype", "tiny"), [("f4", 1e-40), ("f8", 1e-310), (data.BFLOAT16, 1e-39)], ids=str)
def test_clearing_copies_only_what_it_changes(dtype, tiny):
    weight = np.array([0, -0.0, 1e-30, -2, np.inf, np.nan], dtype)
    assert without_subnormals(weight) is weight
    assert_same(
        without_subnormals(np.array([-tiny, -2, tiny, np.inf], dtype)), np.array([0, -2, 0, np.inf], dtype)
    )
    assert without_subnormals(np.array([tiny, np.inf], dtype))[0] > 0
