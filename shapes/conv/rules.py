"""Shapes, types and options of convolution."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from shapes import dtypes, options
from shapes.borders import PADDING_MODES
from shapes.conv import wide, winograd
from shapes.conv.advice import channel_advice
from shapes.conv.choose import emit_convolution
from shapes.conv.geometry import Padding, Window, make_windows, padding_of, per_axis, read_padding
from shapes.conv.problem import Form, Problem, read_layout, result_shape
from shapes.conv.transposed import MOST_SPACING, spaced_windows
from shapes.conv.wide import result_dtype, sums_dtype
from shapes.elementwise.activation import read_activation
from shapes.elementwise.expression import Expression
from shapes.elementwise.map import emit_zeros
from shapes.errors import ShapeError
from shapes.layout.reorder import LAYOUTS, plain
from shapes.plan import Draft
from shapes.symbolic.size import fixed
from shapes.tile.epilogue import Epilogue
from shapes.view import Shape, View


@dataclass(frozen=True)
class Settings:
    """The options of a convolution, checked against its weight and bias."""

    stride: Shape
    padding: Padding | str
    dilation: Shape
    groups: int
    activation: Expression
    layout: str
    algorithm: str
    padding_mode: str
    output_padding: Shape | None
    """Only a transposed convolution has one."""

    def windows(self, op: str, sizes: Shape, kernel: Shape) -> tuple[Window, ...]:
        window: dict[str, Any] = {"stride": self.stride, "dilation": self.dilation, "padding": self.padding}
        if self.output_padding is None:
            return make_windows(op, sizes, kernel, **window, border=PADDING_MODES[self.padding_mode])
        return spaced_windows(op, sizes, kernel, **window, extra=self.output_padding)


def _read_output_padding(op: str, settings: Settings, given: object) -> Shape:
    if settings.padding == "same":
        raise ValueError(f'{op}: padding is cut from the result, so it must be in pixels, not "same".')
    if max(settings.stride) > MOST_SPACING:
        raise ShapeError(f"{op}: stride {settings.stride} is past the limit of {MOST_SPACING}.")
    extra = per_axis(op, "output_padding", given, len(settings.stride), least=0)
    if any(
        own >= max(others) for own, *others in zip(extra, settings.stride, settings.dilation, strict=True)
    ):
        raise ShapeError(
            f"{op}: output_padding {extra} must be smaller than the stride {settings.stride} "
            f"or the dilation {settings.dilation}."
        )
    return extra


def read_settings(
    op: str,
    axes: int,
    weight: Shape,
    bias: Shape | None,
    *,
    stride: object = 1,
    padding: object = 0,
    dilation: object = 1,
    groups: object = 1,
    activation: object = None,
    layout: object = "NCHW",
    algorithm: object = "auto",
    padding_mode: object = "zeros",
    output_padding: object = None,
    transposed: bool = False,
) -> Settings:
    outer, inner = ("channels", "filters") if transposed else ("filters", "channels")
    if len(weight) != axes + 2:
        form = f"({outer}, {inner} / groups, {('k', 'kh, kw', 'kd, kh, kw')[axes - 1]})"
        mend = " For a bare kernel, pass weight[None, None]." if len(weight) == axes else ""
        raise ShapeError(f"{op}: weight must be {form}, but has shape {weight}.{mend}")
    if 0 in weight[2:]:
        raise ShapeError(f"{op}: weight {weight} has an empty kernel, along axis {weight.index(0, 2)}.")
    groups = fixed(options.integer(op, "groups", groups))
    if groups < 1 or weight[0] % groups:
        raise ShapeError(
            f"{op}: groups is {groups}, but must be a positive divisor of the {weight[0]} {outer} "
            f"(weight {weight}, axis 0)."
        )
    filters = (weight[1] * groups,) if transposed else weight[:1]
    if bias not in (None, (), (1,), filters):
        raise ShapeError(f"{op}: bias has shape {bias}, but weight {weight} needs {filters}: one a filter.")
    settings = Settings(
        stride=per_axis(op, "stride", stride, axes),
        padding=read_padding(op, padding, axes),
        dilation=per_axis(op, "dilation", dilation, axes),
        groups=groups,
        activation=read_activation(op, activation),
        layout=read_layout(op, layout, axes),
        algorithm=options.choice(op, "algorithm", algorithm, ("auto", "direct", "winograd")),
        padding_mode=options.choice(op, "padding_mode", padding_mode, tuple(PADDING_MODES)),
        output_padding=None,
    )
    return (
        replace(settings, output_padding=_read_output_padding(op, settings, output_padding))
        if transposed
        else settings
    )


def check_algorithm(op: str, weight: Shape, settings: Settings, dtype: str) -> None:
    reason = winograd.obstacle(weight[2:], settings.stride, settings.dilation, settings.groups, dtype)
    if settings.algorithm == "winograd" and reason:
        raise ValueError(f'{op}: algorithm="winograd" needs {reason}. Use "auto" or "direct".')


def may_choose_winograd(weight: Shape, stride: object, groups: object) -> bool:
    """A quick test of unchecked options, which is false only if "auto" is sure to stay direct."""
    if (
        weight[2:][-2:] not in winograd.SIDES
        or weight[0] < winograd.FEWEST_CHANNELS
        or weight[1] < winograd.FEWEST_CHANNELS
    ):
        return False
    first = stride[0] if type(stride) is tuple and stride else stride
    return not ((type(first) is int and first > 1) or (type(groups) is int and groups > 1))


def check_channels(
    op: str, x: View, form: Form, *, weight: Shape, bias: View | None, settings: Settings
) -> None:
    transposed = settings.output_padding is not None
    axis, needed = form.channel_axis, weight[0] if transposed else weight[1] * settings.groups
    if x.shape[axis] == needed:
        return
    if transposed:
        raise ShapeError(
            f"{op}: x has {x.shape[axis]} channels (shape {x.shape}, axis {axis}) but weight {weight}, "
            f"which is (channels, filters / groups, ...), takes {needed}."
        )

    def fits(image: Shape) -> bool:
        try:
            settings.windows(op, image, weight[2:])
        except ShapeError:
            return False
        return True

    mend = channel_advice(
        x.shape,
        weight,
        LAYOUTS[x.rank - 2][0] if x.blocked else settings.layout,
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
    """The result has the layout of x, unless a graph says whether it is `blocked`.

    `counts_or_averages` says that the weights are all of one sign or all whole, so that zeros must be exact.
    """
    op, weight = draft.op, weight.fixed()
    settings = read_settings(op, axes, weight.shape, bias.shape if bias else None, **given)
    form = Form.of(op, x, settings.layout)
    check_channels(op, x, form, weight=weight.shape, bias=bias, settings=settings)
    summed = wide.conv_dtype(x.dtype, weight.dtype)
    dtype = result_dtype(draft, x, summed, settings.algorithm)
    check_algorithm(op, weight.shape, settings, dtype)
    x, weight = form.to_standard(x), plain(draft, weight)
    kernel = weight.shape[2:]
    windows = settings.windows(op, x.shape[-axes:], kernel)
    # "same" lets an empty image through, which the padding that it stands for would not.
    transposed = settings.output_padding is not None
    padding = settings.padding if transposed or 0 in x.shape[2:] else padding_of(windows)
    draft.normalise(**{**vars(settings), "padding": padding}, counts_or_averages=counts_or_averages)
    if axes == 1:
        windows, weight = (Window(1), *windows), weight.with_axis(2)
    blocked = x.blocked if blocked is None else blocked
    filters = weight.shape[1] * settings.groups if transposed else weight.shape[0]
    out = form.result(draft, result_shape(x, filters, windows), dtype, blocked=blocked)
    residual = residual and form.addend(draft, "residual", residual, out).broadcast_to(out.shape)
    if not draft.needs_kernel:
        return
    bias = bias and bias.with_axis(bias.rank, len(windows)).broadcast_to(out.shape)
    epilogue = Epilogue.of(bias, residual, activation=settings.activation)
    sums = sums_dtype(draft, summed, dtype)
    problem = Problem(x, out, windows, sums, settings.groups, weight, epilogue, is_transposed=transposed)
    algorithm = settings.algorithm
    must_be_exact = counts_or_averages or not {x.dtype, weight.dtype} <= set(dtypes.FLOATS)
    if not x.size:
        problem, algorithm = _with_one_zero_channel(draft, problem), "direct"
    elif problem.is_spaced or winograd.obstacle(
        kernel, settings.stride, settings.dilation, settings.groups, summed
    ):
        algorithm = "direct"
    elif algorithm == "auto" and must_be_exact and min(weight.shape[:2]) >= winograd.FEWEST_CHANNELS:
        algorithm = "direct"
        draft.note('"auto" stays direct: integers, and weights of one sign or all whole, need exact sums')
    emit = partial(emit_convolution, algorithm=algorithm)
    if problem.x.dtype in ("int64", "uint64") and weight.dtype not in dtypes.FLOATS:
        return wide.emit_in_halves(draft, problem, emit)
    emit(draft, problem)


def _with_one_zero_channel(draft: Draft, problem: Problem) -> Problem:
    """An empty input sums to zero, and so does this, which no kernel has to know about."""
    zero = draft.temporary((1,), problem.out.dtype)
    emit_zeros(draft, zero)
    pixels = problem.out.shape[2:]
    x, weight = (
        zero.restrided(shape, (0,) * len(shape))
        for shape in ((problem.images, 1, *pixels), (problem.filters, 1, *[1] * len(pixels)))
    )
    return replace(
        problem, x=x, weight=weight, windows=tuple(map(Window, pixels)), groups=1, is_transposed=False
    )
