"""Gradients of reductions and normalisations."""

from math import prod
from typing import Any

import numpy as np

from numba_kernels.graph.gradient.backward import differentiates
from numba_kernels.graph.numpy.operands import lifted
from shapes.dtypes import working
from shapes.view import Shape


def _kept(y: Any, x: Any, axes: Shape) -> Any:
    return y.reshape([1 if axis in axes else size for axis, size in enumerate(x.shape)])


def _widened(*arrays: Any) -> list[Any]:
    return [lifted("grad", own, working(own.value.type_name)) for own in arrays]


differentiates("sum_to_shape")(lambda g, y, x, shape: np.broadcast_to(g, x.shape))
differentiates("sum")(lambda g, y, x, axis, keepdims: np.broadcast_to(_kept(g, x, axis), x.shape))
differentiates("cumsum")(
    lambda g, y, x, axis: np.flip(np.cumsum(np.flip(g, axis), axis), axis) if x.ndim else g
)


@differentiates("mean")
def _of_mean(g: Any, y: Any, x: Any, *, axis: Shape, keepdims: bool) -> Any:
    share = _kept(_widened(g)[0], x, axis) / prod(x.shape[own] for own in axis)
    return np.broadcast_to(share.astype(x.dtype), x.shape)


@differentiates("max", "min")
def _of_extreme(g: Any, y: Any, x: Any, *, axis: Shape, keepdims: bool) -> Any:
    """Ties share it."""
    ties = x == _kept(y, x, axis)
    count = ties.astype(working(g.value.type_name)).sum(axis, keepdims=True)
    return np.where(ties, _kept(g, x, axis) / count, np.where(count == 0, np.nan, 0).astype(count.dtype))


@differentiates("prod")
def _of_product(g: Any, y: Any, x: Any, *, axis: Shape, keepdims: bool) -> Any:
    """Zeros are kept out of the division. A single other one stays a factor, for the next derivative."""
    is_zero = x == 0
    factors, zeros = np.where(is_zero, 1, x), np.where(is_zero, x, 0)
    others = is_zero.sum(axis, keepdims=True) - is_zero
    of_zeros = np.where(others == 0, 1, np.where(others == 1, zeros.sum(axis, keepdims=True) - zeros, 0))
    return _kept(g, x, axis) * (factors.prod(axis, keepdims=True) / factors) * of_zeros


@differentiates("softmax")
def _of_softmax(g: Any, y: Any, x: Any, *, axis: int) -> Any:
    return y * (g - (g * y).sum(axis, keepdims=True))


@differentiates("log_softmax")
def _of_log_softmax(g: Any, y: Any, x: Any, *, axis: int) -> Any:
    return g - np.exp(y) * g.sum(axis, keepdims=True)


def _of_norm(is_centred: bool) -> Any:
    def rule(g: Any, y: Any, x: Any, weight: Any = None, bias: Any = None, *, axis: int, eps: float) -> Any:
        g, x = _widened(g, x.astype(y.dtype, copy=False))

        def mean(values: Any) -> Any:
            return values.mean(tuple(range(axis, x.ndim)), keepdims=True)

        centred = x - mean(x) if is_centred else x
        scale = 1 / np.sqrt(mean(centred * centred) + eps)
        normal, weighted = centred * scale, g if weight is None else g * weight
        rest = weighted - normal * mean(weighted * normal)
        return (rest - mean(weighted) if is_centred else rest) * scale, g * normal, g

    return rule


differentiates("layer_norm")(_of_norm(True))
differentiates("rms_norm")(_of_norm(False))
