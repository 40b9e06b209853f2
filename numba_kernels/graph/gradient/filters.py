"""Gradients of `ndimage`'s filters, as those of padding and then a convolution or a pooling."""

from functools import reduce
from math import prod
from operator import add
from typing import Any

import numpy as np

from numba_kernels.graph.gradient.backward import differentiates, through
from numba_kernels.ops import convolution, pooling
from shapes.borders import CONSTANT, MIRROR, NEAREST, REFLECT, WRAP
from shapes.filter.sweeps import Chain, Sweep

_NUMPY_MODES = {CONSTANT: "constant", NEAREST: "edge", MIRROR: "reflect", REFLECT: "symmetric", WRAP: "wrap"}
_MOST_AXES = 3


def _swept(x: Any, sweep: Sweep, weights: Any, footprints: Any, outside: float) -> Any:
    sizes, axes, kernel = (
        x.shape,
        [reach.axis for reach in sweep.reaches],
        [reach.taps for reach in sweep.reaches],
    )
    for axis, taps, before, border in sweep.reaches:
        pads = [(before, taps - 1 - before) if own == axis else (0, 0) for own in range(x.ndim)]
        x = np.pad(
            x, pads, _NUMPY_MODES[border], **({"constant_values": outside} if border == CONSTANT else {})
        )  # type: ignore[call-overload]
    own = slice(sweep.weights, (sweep.weights or 0) + sweep.taps)
    if sweep.operation != "sum" and sweep.weights is not None:
        spans = (
            {axis: slice(i, i + sizes[axis]) for axis, i in zip(axes, tap, strict=True)}
            for tap in np.argwhere(footprints[own].reshape(kernel)).tolist()
        )
        met = np.stack([x[tuple(span.get(axis, slice(None)) for axis in range(x.ndim))] for span in spans])
        return getattr(np, sweep.operation)(met, 0)
    if not axes:
        return x * weights[own].reshape(())
    if len(axes) > _MOST_AXES:
        raise TypeError(
            f"grad: a filter's kernel of {len(axes)} axes has no gradient; the most is {_MOST_AXES}."
        )
    last = range(-len(axes), 0)
    moved = np.moveaxis(x, axes, last)
    images = moved.reshape(prod(moved.shape[: last.start]), 1, *moved.shape[last.start :])
    if sweep.operation == "sum":
        line = np.full(sweep.taps, 1 / sweep.divisor, x.dtype) if sweep.weights is None else weights[own]
        result = getattr(convolution, f"conv{len(axes)}d")(images, line.reshape(1, 1, *kernel))
    else:
        sign = 1 if sweep.operation == "max" else -1
        result = pooling.max_pool1d(images * sign, kernel, stride=1) * sign
    return np.moveaxis(result.reshape(moved.shape[: last.start] + result.shape[2:]), last, axes)


@differentiates("filter")
def _of_filter(
    g: Any,
    y: Any,
    x: Any,
    weights: Any = None,
    *,
    chains: tuple[Chain, ...],
    outside: float,
    joining: str,
    **options: Any,
) -> Any:
    constant = weights is not None and weights.value.constant

    def plainly(x: Any, weights: Any) -> Any:
        own = weights if weights is None else weights.astype(y.dtype)
        results = [
            reduce(
                lambda x, sweep: _swept(x, sweep, own, constant and constant.array, outside),
                chain,
                x.astype(y.dtype),
            )
            for chain in chains
        ]
        return np.linalg.norm(np.stack(results), axis=0) if joining == "norm" else reduce(add, results)

    return through(plainly, g, x, weights) if x.size else ()
