"""Shapes and types of the elementwise functions."""

from collections.abc import Sequence
from typing import Any

from shapes import dtypes, options
from shapes.activation import IDENTITY, Activation, read_activation
from shapes.broadcast import broadcast, trailing_axes
from shapes.elementwise.emit import emit_map, emit_zeros
from shapes.errors import ShapeError
from shapes.plan import Draft
from shapes.reorder import LAYOUTS, blocked_copy, plain
from shapes.target import BLOCK
from shapes.view import View, storage_shape

FORMULA_KINDS = {
    **dict.fromkeys(("abs", "negative", "leaky", "power", "quotient", "remainder", "modulo", "where"), "any"),
    **dict.fromkeys(("sqrt", "log", "floor", "ceil"), "float"),
    **dict.fromkeys(("equal", "greater", "greater_equal", "less", "less_equal", "is_nan", "not"), "test"),
}
"""The formulas that have no rule of their own, by the type of their result."""


def binary_dtype(formula: str, promoted: str) -> str:
    if formula == "subtract" and promoted == "bool":
        raise TypeError("subtract: bool minus bool is not defined; convert an operand to an integer type.")
    return "float64" if formula == "divide" and promoted not in dtypes.FLOATS else promoted


def _over_blocks(draft: Draft, view: View, channels: int) -> View:
    """`view` on the five axes that store a blocked result."""
    view = view.with_rank(4)
    images, own_channels, height, width = view.shape
    image_step, channel_step, row_step, column_step = view.strides
    if view.blocked and own_channels == channels:
        return view.storage()
    if own_channels == 1 or channel_step == 0:
        return view.restrided((images, 1, height, width, 1), (*view.strides, 0))
    if channels % BLOCK:
        return blocked_copy(draft, view.without_repeats(), view.dtype).storage()
    strides = image_step, BLOCK * channel_step, row_step, column_step, channel_step
    return view.restrided(storage_shape(view.shape), strides)


def emit_clear_spare_lanes(draft: Draft, out: View) -> None:
    images, channels, height, width = out.shape
    if used := channels % BLOCK:
        strides = out.strides[0], *out.strides[2:], 1
        start = channels // BLOCK * out.strides[1] + used
        emit_zeros(draft, out.restrided((images, height, width, BLOCK - used), strides, start))


def plan_map(
    draft: Draft, formula: str, sources: Sequence[View], dtype: str, activation: Activation, stored: str = ""
) -> None:
    """Any elementwise function, once its operands are aligned and its type is known."""
    shape = broadcast(draft.op, *(view.shape for view in sources))
    blocked = len(shape) == 4 and any(view.blocked for view in sources)
    out = draft.result(shape, stored or activation.result_dtype(dtype), blocked=blocked)
    if not draft.needs_kernel:
        return
    sources = [_over_blocks(draft, view, shape[1]) if blocked else plain(draft, view) for view in sources]
    walk = emit_map(draft, formula, sources, out.storage(), dtype, activation)
    assert walk is not None
    if blocked:
        emit_clear_spare_lanes(draft, out)
    draft.in_place = True
    draft.choose(f"elementwise.{walk.kernel}", walk.reason)


def plan_binary(
    draft: Draft, x: View, y: View, *, formula: str, axis: Any = None, activation: Any = None
) -> None:
    if trailing := trailing_axes(draft.op, x.shape, y.shape, axis):
        rank = min(x.rank, y.rank)
        x, y = (
            plain(draft, view).with_axis(rank, trailing) if view.rank == rank else view for view in (x, y)
        )
    dtype = binary_dtype(formula, dtypes.promote(x.dtype, y.dtype))
    plan_map(draft, formula, [x, y], dtype, read_activation(draft.op, activation))


def plan_unary(draft: Draft, x: View, *, activation: Any) -> None:
    plan_map(draft, "identity", [x], x.dtype, read_activation(draft.op, activation))


def plan_formula(draft: Draft, *sources: View, formula: str) -> None:
    kind, dtype = FORMULA_KINDS[formula], dtypes.promote(*(view.dtype for view in sources))
    dtype = dtypes.floating(dtype) if kind == "float" else dtype
    plan_map(draft, formula, sources, dtype, IDENTITY, "bool" if kind == "test" else dtype)


def plan_quantize(draft: Draft, x: View) -> None:
    plan_map(draft, "fit_bfloat16", [x], "float32", IDENTITY, "bfloat16")


def plan_clip(draft: Draft, x: View, low: View, high: View) -> None:
    plan_map(draft, "clip", [x, low, high], dtypes.promote(x.dtype, low.dtype, high.dtype), IDENTITY)


def _aligned_slopes(op: str, x: View, alpha: View, layout: str) -> View:
    if alpha.size == 1:
        return alpha.restrided((), ())
    if not x.rank:
        raise ShapeError(f"{op}: x is 0-D, so alpha must have one element, but has shape {alpha.shape}.")
    axis = x.rank - 1 if layout == "NHWC" and not x.blocked else min(x.rank - 1, 1)
    if x.rank > 1 and alpha.shape in (x.shape[1:], (1, *x.shape[1:])):
        return alpha
    if alpha.size == x.shape[axis] and alpha.size in alpha.shape:
        step = alpha.strides[alpha.shape.index(alpha.size)]
        return alpha.restrided((alpha.size,), (step,)).with_axis(1, x.rank - 1 - axis)
    others = f", one per channel ({x.shape[axis]}, axis {axis}), or a sample's shape {x.shape[1:]}"
    raise ShapeError(
        f"{op}: alpha of shape {alpha.shape} does not fit x of shape {x.shape}: "
        f"it must have one element{others}."
    )


def plan_prelu(draft: Draft, x: View, alpha: View, *, layout: Any = "NCHW") -> None:
    layout = options.choice(draft.op, "layout", layout, LAYOUTS)
    slopes = _aligned_slopes(draft.op, x, plain(draft, alpha), layout)
    plan_map(draft, "leaky", [x, slopes], dtypes.floating(x.dtype), IDENTITY)
