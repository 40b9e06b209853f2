"""Shapes, types and options of convolution and pooling."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from shapes import dtypes, options
from shapes.activation import Activation, read_activation
from shapes.broadcast import check_broadcasts_to
from shapes.conv import wide, winograd
from shapes.conv.advice import channel_advice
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


def may_choose_winograd(weight: Shape, stride: Any, groups: Any) -> bool:
    """A quick test of unchecked options, which is false only if "auto" is sure to stay direct."""
    if weight[2:] != (3, 3) or weight[0] < winograd.FEWEST_CHANNELS or weight[1] < winograd.FEWEST_CHANNELS:
        return False
    step = stride[0] if type(stride) is tuple and stride else stride
    return not ((type(step) is int and step > 1) or (type(groups) is int and groups > 1))


def _check_channels(
    op: str, x: View, form: Form, weight: Shape, bias: View | None, settings: Settings
) -> None:
    axis, needed = form.channel_axis, weight[1] * settings.groups
    if x.shape[axis] == needed:
        return

    def fits(image: Shape) -> bool:
        try:
            make_windows(op, image, weight[2:], settings.stride, settings.dilation, settings.padding)
        except ShapeError:
            return False
        return True

    mend = channel_advice(
        x.shape,
        weight,
        "NCHW" if x.blocked and len(weight) == 4 else settings.layout,
        settings.groups,
        fits=fits,
        may_change_layout=not x.blocked,
        may_group=settings.algorithm != "winograd",
        may_add_filters=not bias or bias.size == 1,
    )
    grouped = f" in {settings.groups} groups" if settings.groups > 1 else ""
    raise ShapeError(
        f"{op}: x has {x.shape[axis]} channels (shape {x.shape}, axis {axis}) "
        f"but weight {weight} takes {needed}{grouped}.{mend}"
    )


def _result_dtype(draft: Draft, x: View, summed: str, algorithm: str = "auto") -> str:
    """Integers that are summed in float64 still give float32, rounded once, to a call that asks for it."""
    asks = algorithm == "winograd" or (draft.out is not None and draft.out.dtype == "float32")
    return "float32" if asks and summed == "float64" and x.dtype not in dtypes.FLOATS else summed


def plan_conv(
    draft: Draft,
    x: View,
    weight: View,
    bias: View | None = None,
    residual: View | None = None,
    *,
    axes: int = 2,
    blocked: bool | None = None,
    counts_or_averages: bool = False,
    **given: Any,
) -> None:
    """`bias` and `residual` must have the type of the sums.

    `counts_or_averages` says that the weights are all of one sign or all whole, so that zeros must be exact.
    """
    op = draft.op
    settings = read_settings(op, axes, weight.shape, bias.shape if bias else None, **given)
    form = Form.of(op, x, settings.layout)
    _check_channels(op, x, form, weight.shape, bias, settings)
    summed = wide.conv_dtype(x.dtype, weight.dtype)
    dtype = _result_dtype(draft, x, summed, settings.algorithm)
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
    algorithm = settings.algorithm
    must_be_exact = counts_or_averages or not {x.dtype, weight.dtype} <= set(dtypes.FLOATS)
    if not x.size:
        problem, algorithm = _with_one_zero_channel(draft, problem), "direct"
    elif winograd.obstacle(kernel, settings.stride, settings.dilation, settings.groups, summed):
        algorithm = "direct"
    elif algorithm == "auto" and must_be_exact and min(weight.shape[:2]) >= winograd.FEWEST_CHANNELS:
        algorithm = "direct"
        draft.note('"auto" stays direct: integers, and weights of one sign or all whole, need exact sums')
    emit: wide.Emit = partial(emit_convolution, algorithm=algorithm)
    if problem.x.dtype in ("int64", "uint64") and weight.dtype not in dtypes.FLOATS:
        emit = partial(wide.emit_in_halves, emit=emit)
    _emit_summed_in(draft, problem, summed, emit)


def _emit_summed_in(draft: Draft, problem: Problem, summed: str, emit: wide.Emit) -> None:
    if summed == problem.out.dtype:
        return emit(draft, problem)
    wide.emit_in_float64(draft, problem, emit)
    draft.note("float32 would lose digits of these integers, so they are summed directly, in float64")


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
    summed = x.dtype if pooling == "max" else wide.floating(x.dtype)
    out = result_of(draft, form, x, x.shape[1], windows, _result_dtype(draft, x, summed), blocked)
    if draft.needs_kernel:
        height, width = windows
        problem = Problem(x, out, height, width, x.shape[1], pooling=pooling, count_padding=count_padding)
        _emit_summed_in(draft, problem, summed, emit_convolution)
