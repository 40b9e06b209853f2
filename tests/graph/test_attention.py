"""Attention that is spelled out becomes one node, and keeps its results."""

import numpy as np
import pytest

import numba_kernels as nk
from numba_kernels.onnx.values import apply
from tests.support import data
from tests.support.checks import assert_close

RNG = np.random.default_rng(0)
X, MASK = data.normal(RNG, (2, 260, 48)), data.normal(RNG, (2, 1, 260, 260))
MASK[0, 0, 3], MASK[1, 0, :, 7] = -np.inf, -np.inf
WEIGHTS = data.normal(RNG, (3, 48, 48)) / 7


def heads(x, weight, axes=(0, 2, 1, 3)):
    return nk.transpose(nk.reshape(x @ weight, (2, -1, 3, 16)), axes)


def block(middle):
    def function(x, mask):
        q, v, k_transposed = heads(x, WEIGHTS[0]), heads(x, WEIGHTS[2]), heads(x, WEIGHTS[1], (0, 2, 3, 1))
        return nk.reshape(nk.transpose(middle(q, k_transposed, v, mask), (0, 2, 1, 3)), x.shape)

    return function


def kernels(function, *arguments):
    fast = nk.compile(function)
    assert_close(fast(*arguments), function(*arguments), 1e-5)
    return [row.kernel.partition(".")[0] for row in fast.profile(*arguments)]


@pytest.mark.parametrize(
    "middle",
    [
        lambda q, k, v, mask: nk.softmax(q @ k) @ v,
        lambda q, k, v, mask: nk.softmax(q @ k / 4 + mask) @ v,
        lambda q, k, v, mask: nk.softmax(mask + (q * 0.5) @ (k * 0.5)) @ v,
        lambda q, k, v, mask: nk.softmax(nk.matmul(k, q, transpose_a=True, transpose_b=True)) @ v,
        lambda q, k, v, mask: nk.matmul(nk.softmax(nk.matmul(q, v, transpose_b=True)), k, transpose_b=True),
        lambda q, k, v, mask: nk.attention(q, nk.transpose(k, (0, 1, 3, 2)), v, mask=mask, causal=True),
    ],
)
def test_it_is_one_kernel_with_no_copy_around_it(middle):
    assert kernels(block(middle), X, MASK) == ["matmul"] * 3 + ["attention"]


@pytest.mark.parametrize(
    "middle",
    [
        lambda q, k, v, mask: nk.softmax(q @ k, 2) @ v,
        lambda q, k, v, mask: nk.log_softmax(q @ k) @ v,
        lambda q, k, v, mask: nk.softmax(nk.tanh(q @ k)) @ v,
        lambda q, k, v, mask: nk.softmax(q @ k) @ v * 2,
        lambda q, k, v, mask: nk.softmax(q @ k) @ v + q,
        lambda q, k, v, mask: nk.softmax(q[0] @ k[0]) @ v,
        lambda q, k, v, mask: nk.softmax(q @ k + mask + mask[0]) @ v,
        lambda q, k, v, mask: nk.matmul(nk.softmax(q @ k), v, transpose_a=True),
        lambda q, k, v, mask: (weights := guarded(q @ k)) @ v * weights[..., :16],
        lambda q, k, v, mask: (
            apply("where", apply("is_nan", p := nk.softmax(q @ k + mask)), np.float32(1), p) @ v
        ),
        lambda q, k, v, mask: (weights := nk.softmax(q @ k)) @ v * weights[..., :16],
    ],
)
def test_near_misses_keep_their_products(middle):
    assert "attention" not in kernels(block(middle), X, MASK)


def guarded(scores):
    weights = nk.softmax(scores)
    return apply("where", apply("is_nan", weights), np.float32([0]), weights)


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("queries", [2, 70])
@pytest.mark.parametrize("softmax", [nk.softmax, guarded])
@pytest.mark.parametrize("spoilt", [(), (0,), (1,), (2,), (3,), (0, 2)])
def test_nans_and_infinities_go_where_they_went(queries, softmax, spoilt):
    rng = np.random.default_rng(1)
    operands = [data.normal(rng, (4, *shape)) for shape in ((queries, 8), (8, 300), (300, 8), (queries, 300))]
    operands[3][:, 1] = -np.inf
    for position in spoilt:
        operands[position] = data.sprinkle(rng, operands[position])
    assert kernels(lambda q, k, v, mask: softmax(q @ k + mask) @ v, *operands) == ["attention"]


def test_a_short_sequence_is_fused_unless_each_query_has_its_own_mask():
    function = block(lambda q, k, v, mask: nk.softmax(q @ k + mask) @ v)
    assert "attention" in kernels(function, X[:, :40], MASK[..., :1, :40])
    assert "attention" not in kernels(function, X[:, :40], MASK[..., :40, :40])


def test_matrices_and_vectors():
    assert kernels(lambda x: nk.softmax(x @ x.T) @ x, X[0]) == ["attention"]
    assert "attention" not in kernels(lambda x: nk.softmax(x[0] @ x.T) @ x, X[0])


def repeated(heads):
    return nk.reshape(nk.expand(heads[:, :, None], (2, 2, 3, 9, 8)), (2, 6, 9, 8))


def test_repeated_heads_are_shared_rather_than_copied():
    def function(q, k, v):
        return nk.softmax(q @ nk.transpose(repeated(k), (0, 1, 3, 2))) @ repeated(v)

    arrays = (data.normal(RNG, (2, heads, 9, 8)) for heads in (6, 2, 2))
    fast = nk.compile(function)
    assert_close(fast(*(arrays := list(arrays))), function(*arrays), 1e-5)
    assert "expand" not in repr(fast.graph(*arrays)) and "attention" in repr(fast.graph(*arrays))


@pytest.mark.parametrize("hides", [False, True])
def test_a_mask_that_chooses_minus_infinity(hides):
    def middle(q, k, v, mask):
        choices = q @ k / 4, np.float32(-np.inf)
        return nk.softmax(apply("where", mask, *choices[:: -1 if hides else 1])) @ v

    assert "softmax" not in kernels(block(middle), X, (MASK > -1) != hides)
