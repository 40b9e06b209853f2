"""Shapes and types of the elementwise functions."""

from collections.abc import Sequence
from math import prod

from shapes import dtypes, options
from shapes.broadcast import broadcast, trailing_axes
from shapes.elementwise.activation import activated_dtype, read_activation
from shapes.elementwise.expression import Expression, Source, X, Y, call
from shapes.elementwise.map import contiguous, emit_map, emit_zeros
from shapes.elementwise.primitives import PRIMITIVES
from shapes.elementwise.walks import Walk
from shapes.errors import ShapeError
from shapes.layout.reorder import LAYOUTS, blocked_copy, plain
from shapes.plan import Draft
from shapes.target import BLOCK
from shapes.view import Shape, View, storage_shape

_LEAST_REUSE = 8


def computed_dtype(primitive: str, promoted: str) -> str:
    if primitive == "subtract" and promoted == "bool":
        raise TypeError("subtract: bool minus bool is not defined; convert an operand to an integer type.")
    return PRIMITIVES[primitive].dtype_for(promoted)


def _over_blocks(draft: Draft, view: View, shape: Shape) -> View:
    """`view` on the axes that store a blocked result of this shape."""
    view, channels = (view if view.rank == len(shape) else plain(draft, view)).with_rank(len(shape)), shape[1]
    (images, own_channels, *pixels), (image_stride, channel_stride, *pixel_strides) = view.shape, view.strides
    if view.blocked and own_channels == channels:
        return view.storage()
    if own_channels == 1 or channel_stride == 0:
        return view.restrided((images, 1, *pixels, 1), (*view.strides, 0))
    if channels % BLOCK:
        return blocked_copy(draft, view.without_repeats(), view.dtype).storage()
    strides = image_stride, BLOCK * channel_stride, *pixel_strides, channel_stride
    return view.restrided(storage_shape(view.shape), strides)


def emit_clear_spare_lanes(draft: Draft, out: View) -> None:
    images, channels, *pixels = out.shape
    if used := channels % BLOCK:
        strides = out.strides[0], *out.strides[2:], 1
        start = channels // BLOCK * out.strides[1] + used
        emit_zeros(draft, out.restrided((images, *pixels, BLOCK - used), strides, start))


def emit_over_any_layout(
    draft: Draft, expression: Expression, sources: Sequence[View], out: View
) -> Walk | None:
    views = [_over_blocks(draft, view, out.shape) if out.blocked else plain(draft, view) for view in sources]
    walk = emit_map(draft, expression, views, out.storage())
    if out.blocked:
        emit_clear_spare_lanes(draft, out)
    return walk


def plan_map(draft: Draft, *sources: View, expression: Expression, dtype: str, shape: Shape = ()) -> None:
    """Any expression, once its operands are aligned and the result's type is known."""
    shape = broadcast(draft.op, *(view.shape for view in sources), *[shape] * bool(shape))
    blocked = any(view.blocked and view.rank == len(shape) for view in sources)
    out, draft.formula = draft.result(shape, dtype, blocked=blocked), expression.typed(dtype)
    if not draft.needs_kernel:
        return
    draft.allow_overwriting(*sources)
    walk = emit_over_any_layout(draft, expression, sources, out)
    assert walk is not None
    draft.choose(f"elementwise.{walk.kernel}", walk.reason)


def plan_fused(draft: Draft, *sources: View, expression: Expression, shape: Shape, dtype: str) -> None:
    """Several nodes of a graph. A small operand that would be staged again and again is copied once."""

    def prepared(view: View) -> View:
        is_scattered = (
            not view.blocked and view.rank > 0 and view.shape[-1] > 1 and view.strides[-1] not in (0, 1)
        )
        copies = not draft.only_result and is_scattered and view.size * _LEAST_REUSE <= prod(shape)
        return contiguous(draft, view, view.dtype) if copies else view

    plan_map(draft, *map(prepared, sources), expression=expression, dtype=dtype, shape=shape)


def plan_assign(draft: Draft, base: View, *sources: View, to: object, expression: Expression) -> None:
    """`base`, but for the view of it that `to` gives. A schedule makes a copy and a map of this."""
    assert draft.only_result
    draft.result(base.shape, base.dtype)


def plan_binary(
    draft: Draft, x: View, y: View, *, primitive: str, axis: object = None, activation: object = None
) -> None:
    if trailing := trailing_axes(draft.op, x.shape, y.shape, axis):
        rank = min(x.rank, y.rank)
        x, y = (
            plain(draft, view).with_axis(rank, trailing) if view.rank == rank else view for view in (x, y)
        )
    dtype = computed_dtype(primitive, dtypes.promote(x.dtype, y.dtype))
    activation = read_activation(draft.op, activation)
    draft.normalise(activation=activation)
    expression = activation.substituted(X, call(primitive, X, Y).typed(dtype))
    plan_map(draft, x, y, expression=expression, dtype=activated_dtype(activation, dtype))


def plan_activation(draft: Draft, x: View, *, activation: object) -> None:
    activation = read_activation(draft.op, activation)
    draft.normalise(activation=activation)
    plan_map(draft, x, expression=activation, dtype=activated_dtype(activation, x.dtype))


def plan_primitive(draft: Draft, *sources: View, primitive: str) -> None:
    dtype = computed_dtype(primitive, dtypes.promote(*(view.dtype for view in sources)))
    expression = call(primitive, *map(Source, range(len(sources)))).typed(dtype)
    stored = "bool" if PRIMITIVES[primitive].result == "bool" else dtype
    plan_map(draft, *sources, expression=expression, dtype=stored)


def plan_quantize(draft: Draft, x: View) -> None:
    plan_map(draft, x, expression=call("fit_bfloat16", X), dtype="bfloat16")


def aligned_slopes(op: str, x: View, alpha: View, layout: str) -> View:
    if alpha.size == 1:
        return alpha.restrided((), ())
    if not x.rank:
        raise ShapeError(f"{op}: x is 0-D, so alpha must have one element, but has shape {alpha.shape}.")
    axis = x.rank - 1 if layout == "NHWC" and not x.blocked else min(x.rank - 1, 1)
    if x.rank > 1 and alpha.shape in (x.shape[1:], (1, *x.shape[1:])):
        return alpha
    if alpha.size == x.shape[axis] and alpha.size in alpha.shape:
        stride = alpha.strides[alpha.shape.index(alpha.size)]
        return alpha.restrided((alpha.size,), (stride,)).with_axis(1, x.rank - 1 - axis)
    others = f", one per channel ({x.shape[axis]}, axis {axis}), or a sample's shape {x.shape[1:]}"
    raise ShapeError(
        f"{op}: alpha of shape {alpha.shape} does not fit x of shape {x.shape}: "
        f"it must have one element{others}."
    )


def plan_prelu(draft: Draft, x: View, alpha: View, *, layout: object = "NCHW") -> None:
    layout = options.choice(draft.op, "layout", layout, LAYOUTS[2])
    slopes = aligned_slopes(draft.op, x, plain(draft, alpha), layout)
    draft.normalise(layout=layout)
    plan_map(draft, x, slopes, expression=call("leaky", X, Y), dtype=dtypes.floating(x.dtype))
    # The slopes have been aligned, so it is no formula of the inputs as they broadcast.
    draft.formula = None
