"""Shapes, types and options of pooling."""

from typing import Any

from shapes import dtypes, options
from shapes.conv.choose import emit_convolution
from shapes.conv.geometry import Window, make_windows, padding_of, per_axis, read_padding
from shapes.conv.problem import Form, Pooling, Problem, read_layout, result_shape
from shapes.conv.wide import result_dtype, sums_dtype
from shapes.errors import ShapeError
from shapes.plan import Draft
from shapes.view import View


def read_pool(
    draft: Draft,
    x: View,
    *,
    axes: int = 2,
    kernel_size: object,
    stride: object = None,
    padding: object = 0,
    dilation: object = 1,
    ceil_mode: object = False,
    count_include_pad: object = False,
    layout: object = "NCHW",
    any_padding: bool = False,
) -> tuple[Form, tuple[Window, ...], bool]:
    """With the windows comes whether their padding counts in an average.

    `any_padding` is for ONNX, which lets a window lie mostly or wholly outside the image.
    """
    op = draft.op
    kernel = per_axis(op, "kernel_size", kernel_size, axes)
    stride = kernel if stride is None else per_axis(op, "stride", stride, axes)
    dilation, padding = per_axis(op, "dilation", dilation, axes), read_padding(op, padding, axes)
    count_padding = options.flag(op, "count_include_pad", count_include_pad)
    form = Form.of(op, x, layout := read_layout(op, layout, axes))
    x = form.to_standard(x)
    if 0 in x.shape[2:]:
        raise ShapeError(f"{op}: x has an empty image {x.shape[-axes:]}, so its windows would hold nothing.")
    ceil_mode = options.flag(op, "ceil_mode", ceil_mode)
    windows = make_windows(
        op, x.shape[-axes:], kernel, stride=stride, dilation=dilation, padding=padding, ceil_mode=ceil_mode
    )
    overhangs = any(max(window.before, window.after) > window.kernel // 2 for window in windows)
    if overhangs and padding != "same" and not any_padding:
        raise ShapeError(f"{op}: padding {padding} must be at most half of kernel_size {kernel}.")
    draft.normalise(kernel_size=kernel, stride=stride, padding=padding_of(windows), dilation=dilation)
    draft.normalise(
        ceil_mode=ceil_mode, count_include_pad=count_padding, layout=layout, any_padding=overhangs
    )
    return form, (Window(1),) * (axes == 1) + windows, count_padding


def plan_pool(draft: Draft, x: View, *, pooling: Pooling, blocked: bool | None = None, **given: Any) -> None:
    form, windows, count_padding = read_pool(draft, x, **given)
    x = form.to_standard(x)
    summed = x.dtype if pooling == "max" else dtypes.holding_float(x.dtype)
    dtype, blocked = result_dtype(draft, x, summed), x.blocked if blocked is None else blocked
    out = form.result(draft, result_shape(x, x.shape[1], windows), dtype, blocked=blocked)
    if draft.needs_kernel:
        sums = sums_dtype(draft, summed, dtype)
        emit_convolution(
            draft,
            Problem(
                x, out, windows, sums=sums, groups=x.shape[1], pooling=pooling, count_padding=count_padding
            ),
        )
