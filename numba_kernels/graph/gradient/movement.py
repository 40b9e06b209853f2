"""Gradients of the nodes that only move elements."""

from typing import Any

import numpy as np

from numba_kernels.graph.gradient.backward import differentiates
from numba_kernels.graph.ir import Move
from numba_kernels.graph.numpy.operands import applied, lifted
from numba_kernels.graph.traced import Traced
from numba_kernels.ops import movement
from shapes.axes import Span
from shapes.elementwise.expression import X

differentiates("reshape")(lambda g, y, x, to: g.reshape(x.shape))
differentiates("transpose")(lambda g, y, x, to: g.transpose([to.index(axis) for axis in range(len(to))]))
differentiates("expand")(lambda g, y, x, to: g)


def _moved(x: Traced, moves: tuple[Move, ...]) -> Traced:
    for name, to in moves:
        x = x.take_over_move(name, [x], None, {"to": to})
    return x


@differentiates("slice")
def _of_slice(g: Traced, y: Traced, x: Traced, *, to: tuple[Span, ...]) -> Any:
    if g.size and all(span.step == 1 for span in to):
        pads = tuple((span.start, size - span.stop) for span, size in zip(to, x.shape, strict=True))
        return applied("pad", g, lifted("grad", 0, g.dtype), pads=pads)
    return applied("assign", np.zeros_like(x), g, to=(("slice", to),), expression=X)


@differentiates("assign")
def _of_assign(
    g: Traced, y: Traced, base: Traced, value: Traced, *, to: tuple[Move, ...], expression: Any
) -> Any:
    return applied("assign", g, lifted("grad", 0, g.dtype), to=to, expression=X), _moved(g, to)


@differentiates("split")
def _of_split(gradients: list[Any], pieces: list[Traced], x: Traced, *, axis: int, sizes: Any) -> Any:
    pairs = zip(gradients, pieces, strict=True)
    return np.concatenate([np.zeros_like(piece) if g is None else g for g, piece in pairs], axis)


@differentiates("concatenate")
def _of_concatenate(g: Any, y: Traced, *parts: Traced, axis: int) -> Any:
    return movement.split(g, axis=axis, sizes=[part.shape[axis] for part in parts])


@differentiates("pad")
def _of_pad(g: Any, y: Traced, x: Traced, filler: Traced, *, pads: Any) -> Any:
    inside = (("slice", tuple(Span(before, size) for (before, _), size in zip(pads, x.shape, strict=True))),)
    of_filler, of_x = _of_assign(g, y, y, x, to=inside, expression=X)
    return of_x, of_filler


@differentiates("gather")
def _of_gather(g: Traced, y: Traced, x: Traced, indices: Traced, *, axis: int, **options: Any) -> Any:
    return applied("scatter_add", g, indices, axis=axis, size=x.shape[axis], **options)


@differentiates("scatter_add")
def _of_scatter(g: Traced, y: Traced, x: Traced, indices: Traced, *, size: int, **options: Any) -> Any:
    return applied("gather", g, indices, **options)
