"""Gradients of matrix products, and of attention."""

from functools import partial
from math import prod
from typing import Any

import numpy as np

from numba_kernels.graph.gradient.backward import differentiates, through
from numba_kernels.graph.numpy.operands import applied, positions
from numba_kernels.ops.matmul import matmul, matmul_grad
from numba_kernels.ops.reductions import softmax


def _of_factors(g: Any, a: Any, b: Any, *, transpose_a: bool, transpose_b: bool, alpha: float) -> Any:
    """As plain products where no batch axis is summed, since the passes fuse and absorb around those."""
    if a.ndim > 2 == b.ndim and not transpose_a:
        rows, flat = (own.reshape(prod(own.shape[:-1]), own.shape[-1]) for own in (a, g))
        of_a, of_b = _of_factors(flat, rows, b, transpose_a=False, transpose_b=transpose_b, alpha=alpha)
        return of_a.reshape(a.shape), of_b
    if min(a.ndim, b.ndim) < 2 or a.shape[:-2] != b.shape[:-2]:
        return matmul_grad(a, b, g, transpose_a=transpose_a, transpose_b=transpose_b, alpha=alpha)

    def product(left: Any, right: Any, flips_left: bool, flips_right: bool, is_flipped: bool) -> Any:
        if is_flipped:
            left, right, flips_left, flips_right = right, left, not flips_right, not flips_left
        return matmul(left, right, transpose_a=flips_left, transpose_b=flips_right, alpha=alpha)

    return product(g, b, False, not transpose_b, transpose_a), product(
        a, g, not transpose_a, False, transpose_b
    )


@differentiates("matmul")
def _of_matmul(g: Any, y: Any, a: Any, b: Any, *addends: Any, activation: Any, **options: Any) -> Any:
    return *_of_factors(g, a, b, **options), g, g


@differentiates("matmul_grad of a")
def _of_grad_of_a(g: Any, y: Any, a: Any, b: Any, grad: Any, **options: Any) -> Any:
    return None, _of_factors(grad, g, b, **options)[1], matmul(g, b, **options)


@differentiates("matmul_grad of b")
def _of_grad_of_b(g: Any, y: Any, a: Any, b: Any, grad: Any, **options: Any) -> Any:
    return _of_factors(grad, a, g, **options)[0], None, matmul(a, g, **options)


def _attend(q: Any, k: Any, v: Any, mask: Any = None, *, heads: int, causal: bool, scale: float) -> Any:
    k, v = (
        np.repeat(own, heads // own.shape[-3], -3) if own.ndim > 2 and 1 < own.shape[-3] < heads else own
        for own in (k, v)
    )
    scores, (queries, keys) = matmul(q, k, transpose_b=True, alpha=scale), (q.shape[-2], k.shape[-2])
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    if causal:
        scores = np.where(positions(keys) <= positions(queries)[:, None] + (keys - queries), scores, -np.inf)
    if not keys or (mask is None and not (causal and queries > keys)):
        return softmax(scores) @ v
    is_blind = applied("max", scores, axis=-1, keepdims=True) == -np.inf
    return np.where(is_blind, 0, softmax(np.where(is_blind, 0, scores)) @ v)


@differentiates("attention")
def _of_attention(g: Any, y: Any, *operands: Any, causal: bool, scale: float) -> Any:
    """The scores are computed again, so they are held for only one layer at a time."""
    heads = y.shape[-3] if y.ndim > 2 else 1
    return through(partial(_attend, heads=heads, causal=causal, scale=scale), g, *operands)
