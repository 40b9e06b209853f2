"""Shapes, types and options of convolution and pooling."""

from dataclasses import dataclass, replace
from typing import Any

from shapes import dtypes, options
from shapes.activation import Activation, read_activation
from shapes.broadcast import check_broadcasts_to
from shapes.conv import winograd
from shapes.conv.choose import emit_convolution
from shapes.conv.geometry import Padding, Window, make_windows, per_axis, read_padding
from shapes.conv.problem import Form, Problem, read_layout, result_of
from shapes.elementwise.emit import emit_zeros
from shapes.errors import ShapeError
from shapes.plan import Draft
from shapes.reorder import plain
from shapes.view import Shape, View


@dataclass(frozen=True)
class Settings:
    """The options of a convolution, checked against its weight and bias."""

    stride: Shape
    padding: Padding | str
    dilation: Shape
    groups: int
    activation: Activation
    layout: str
    algorithm: str


def read_settings(
    op: str,
    axes: int,
    weight: Shape,
    bias: Shape | None,
    *,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
    activation: Any = None,
    layout: Any = "NCHW",
    algorithm: Any = "auto",
) -> Settings:
    if len(weight) != axes + 2:
        form = f"(filters, channels / groups, {'kh, kw' if axes == 2 else 'k'})"
        mend = " For a bare kernel, pass weight[None, None]." if len(weight) == axes else ""
        raise ShapeError(f"{op}: weight must be {form}, but has shape {weight}.{mend}")
    if 0 in weight[2:]:
        raise ShapeError(f"{op}: weight {weight} has an empty kernel, along axis {weight.index(0, 2)}.")
    groups = options.integer(op, "groups", groups)
    if groups < 1 or weight[0] % groups:
        raise ShapeError(
            f"{op}: groups is {groups}, but must be a positive divisor of the {weight[0]} filters "
            f"(weight {weight}, axis 0)."
        )
    if bias not in (None, (), (1,), weight[:1]):
        raise ShapeError(
            f"{op}: bias has shape {bias}, but weight {weight} needs {weight[:1]}: one a filter."
        )
    return Settings(
        per_axis(op, "stride", stride, axes),
        read_padding(op, padding, axes),
        per_axis(op, "dilation", dilation, axes),
        groups,
        read_activation(op, activation),
        read_layout(op, layout, axes),
        options.choice(op, "algorithm", algorithm, ("auto", "direct", "winograd")),
    )


def check_algorithm(op: str, weight: Shape, settings: Settings, dtype: str) -> None:
    reason = winograd.obstacle(weight[2:], settings.stride, settings.dilation, settings.groups, dtype)
    if settings.algorithm == "winograd" and reason:
        raise ValueError(f'{op}: algorithm="winograd" needs {reason}. Use "auto" or "direct".')


def _check_channels(op: str, x: View, form: Form, weight: Shape, settings: Settings) -> None:
    axis, needed = form.channel_axis, weight[1] * settings.groups
    if x.shape[axis] == needed:
        return
    mend = ""
    last = axis == x.rank - 1
    if not x.blocked and x.shape[1 - len(weight) if last else -1] == needed:
        other = {"NCHW": "NHWC", "NHWC": "NCHW", "NCL": "NLC", "NLC": "NCL"}[settings.layout]
        mend = f' x looks like {other}: pass layout="{other}".'
    elif weight[1] and x.shape[axis] % weight[1] == 0 and x.shape[axis]:
        mend = f" For a grouped convolution, pass groups={x.shape[axis] // weight[1]}."
    grouped = f" in {settings.groups} groups" if settings.groups > 1 else ""
    raise ShapeError(
        f"{op}: x has {x.shape[axis]} channels (shape {x.shape}, axis {axis}) "
        f"but weight {weight} takes {needed}{grouped}.{mend}"
    )


def conv_dtype(x: str, weight: str) -> str:
    return dtypes.floating(dtypes.promote(x, weight))


def plan_conv(
    draft: Draft,
    x: View,
    weight: View,
    bias: View | None = None,
    residual: View | None = None,
    *,
    axes: int = 2,
    blocked: bool | None = None,
    **given: Any,
) -> None:
    """`bias` and `residual` must have the result's type."""
    op = draft.op
    settings = read_settings(op, axes, weight.shape, bias.shape if bias else None, **given)
    form = Form.of(op, x, settings.layout)
    _check_channels(op, x, form, weight.shape, settings)
    dtype = conv_dtype(x.dtype, weight.dtype)
    check_algorithm(op, weight.shape, settings, dtype)
    x, weight = form.to_nchw(x), plain(draft, weight)
    kernel = weight.shape[2:]
    windows = make_windows(op, x.shape[-axes:], kernel, settings.stride, settings.dilation, settings.padding)
    if axes == 1:
        windows, weight = [Window(1), *windows], weight.with_axis(2)
    out = result_of(draft, form, x, weight.shape[0], windows, dtype, blocked)
    if residual:
        ordered = Form("NCHW") if residual.blocked and len(form.letters) == 4 else form
        check_broadcasts_to(op, "residual", residual.shape, ordered.from_nchw(out.shape))
        residual = ordered.to_nchw(residual).broadcast_to(out.shape)
    if not draft.needs_kernel:
        return
    bias = bias and bias.with_axis(bias.rank, 2).broadcast_to(out.shape)
    height, width = windows
    problem = Problem(x, out, height, width, settings.groups, weight, bias, residual, settings.activation)
    if not x.size:
        return emit_convolution(draft, _with_one_zero_channel(draft, problem))
    can_winograd = not winograd.obstacle(kernel, settings.stride, settings.dilation, settings.groups, dtype)
    emit_convolution(draft, problem, settings.algorithm if can_winograd else "direct")


def _with_one_zero_channel(draft: Draft, problem: Problem) -> Problem:
    """An empty input sums to zero, and so does this, which no kernel has to know about."""
    zero = draft.temporary((1,), problem.out.dtype)
    emit_zeros(draft, zero)
    x, weight = (
        zero.restrided(shape, (0,) * 4)
        for shape in ((problem.images, 1, *problem.out.shape[2:]), (problem.filters, 1, 1, 1))
    )
    height, width = (Window(size) for size in problem.out.shape[2:])
    return replace(problem, x=x, weight=weight, height=height, width=width, groups=1)


def plan_pool(
    draft: Draft,
    x: View,
    *,
    pooling: str,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: Any = False,
    count_include_pad: Any = False,
    layout: Any = "NCHW",
    blocked: bool | None = None,
    any_padding: bool = False,
) -> None:
    """`any_padding` is for ONNX, which lets a window lie mostly or wholly outside the image."""
    op = draft.op
    kernel = per_axis(op, "kernel_size", kernel_size, 2)
    stride = kernel if stride is None else per_axis(op, "stride", stride, 2)
    dilation, padding = per_axis(op, "dilation", dilation, 2), read_padding(op, padding, 2)
    count_padding = options.flag(op, "count_include_pad", count_include_pad)
    form = Form.of(op, x, read_layout(op, layout, 2))
    x = form.to_nchw(x)
    if 0 in x.shape[2:]:
        raise ShapeError(f"{op}: x has an empty image {x.shape[2:]}, so its windows would hold nothing.")
    windows = make_windows(
        op, x.shape[2:], kernel, stride, dilation, padding, options.flag(op, "ceil_mode", ceil_mode)
    )
    if padding != "same" and not any_padding and any(max(w.before, w.after) > w.kernel // 2 for w in windows):
        raise ShapeError(f"{op}: padding {padding} must be at most half of kernel_size {kernel}.")
    out = result_of(
        draft,
        form,
        x,
        x.shape[1],
        windows,
        x.dtype if pooling == "max" else dtypes.floating(x.dtype),
        blocked,
    )
    if draft.needs_kernel:
        height, width = windows
        emit_convolution(
            draft, Problem(x, out, height, width, x.shape[1], pooling=pooling, count_padding=count_padding)
        )
