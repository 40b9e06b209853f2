"""Convolution, forward and transposed."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from numba_kernels.ops import exact_integers, intake, weight_values
from numba_kernels.ops.annotations import (
    ActivationOption,
    AnyOut,
    ConvAlgorithm,
    Image,
    Layout1d,
    Layout2d,
    Layout3d,
    Padding,
    PaddingMode,
    PerAxis,
    keeps_form,
)
from numba_kernels.ops.blocked import Blocked
from numba_kernels.ops.dispatch import Deferred, Operator
from numba_kernels.ops.out import clean_out
from numba_kernels.ops.traits import Trait
from numba_kernels.ops.weighted import WeightedOperator
from numba_kernels.ops.weights import Weights
from shapes import dtypes
from shapes.conv.rules import may_choose_winograd, plan_conv
from shapes.conv.wide import conv_dtype
from shapes.conv.winograd import FEWEST_CHANNELS


def _by_filter(op: str, weight: Any) -> Any:
    """With the filters first, for a bound on their sums. Those of several groups may be joined."""
    if "transpose" not in op or len(weight.shape) < 2:
        return weight
    if type(weight) is Weights:
        return weight.derived("by filter", lambda array: array.swapaxes(0, 1))
    return np.swapaxes(weight, 0, 1)


def _take_in(op: str, x: Any, weight: Any, bias: Any, residual: Any) -> tuple[Any, ...]:
    x, weak = intake.as_operand(op, "x", x), intake.is_weak_weight(weight)
    weight, x_type = intake.as_operand(op, "weight", weight), intake.dtype_of(x)
    weight_type = dtypes.floating(x_type) if weak else intake.dtype_of(weight)
    if x_type not in dtypes.FLOATS:
        weight_type = exact_integers.weight_type(x_type, _by_filter(op, weight), weight_type)
    dtype = conv_dtype(x_type, weight_type)
    return (
        x,
        intake.as_side_operand(op, "weight", weight, weight_type),
        intake.as_side_operand(op, "bias", bias, dtype),
        intake.as_side_operand(op, "residual", residual, dtype),
    )


def _operators(name: str, traits: Trait, **fixed: Any) -> dict[int, Operator]:
    traits |= Trait.WINDOW | Trait.BFLOAT16 | Trait.EPILOGUE
    return {
        axes: WeightedOperator(f"{name}{axes}d", plan_conv, _take_in, {"axes": axes, **fixed}, traits=traits)
        for axes in (1, 2, 3)
    }


FORWARD = _operators("conv", Trait.NONE)
TRANSPOSED = _operators("conv_transpose", Trait.TRANSPOSED, transposed=True)
"""Each by its number of axes."""


def _is_fractional(weight: Any) -> bool:
    """Whether that is plain at a glance."""
    if type(weight) is Weights:
        return weight.whole_gain is None
    return (
        type(weight) is ndarray and weight.dtype.kind == "f" and weight_values.starts_with_a_fraction(weight)
    )


def convolve(operator: Operator, operands: tuple[Any, ...], out: Any, options: dict[str, Any]) -> Any:
    """A cached call skips the intake, so it is no use where the type depends on the weight's values."""
    x = operands[0]
    kind = type(x)
    if (kind is ndarray or kind is Blocked) and (x.dtype.kind not in "biu" or _is_fractional(operands[1])):
        return operator(operands, out, options)
    if any(isinstance(operand, Deferred) for operand in operands):
        return operator(operands, out, options)
    name = operator.name
    x, weight, *_ = clean = _take_in(name, *operands)
    weight = _by_filter(name, weight)
    if x.dtype.kind in "biu" and exact_integers.may_pass_float64(x, weight, operands[1]):
        plan = operator.plan(clean, clean_out(name, out), options)
        if plan.result.dtype == "float64":
            exact_integers.check_sums(name, x, weight)
            exact_integers.check_result(name, result := operator(clean, None, options))
            if out is None:
                return result
    return operator(clean, out, options)


def _needs_exact_zeros(op: str, weight: Any, stride: Any, groups: Any) -> bool:
    """Looks at the values only if "auto" might take Winograd."""
    if type(weight) is not ndarray:
        if isinstance(weight, Deferred) or (isinstance(weight, list) and len(weight) < FEWEST_CHANNELS):
            return False
        weight = intake.as_ndarray(op, "weight", weight)
    if not may_choose_winograd(weight.shape, stride, groups):
        return False
    if weight.dtype not in intake.TYPE_NAMES:
        intake.type_name(op, "weight", weight.dtype)
    return weight_values.counts_or_averages(weight)


def _forward(axes: int, operands: tuple[Any, ...], out: Any, **options: Any) -> Any:
    operator, algorithm = FORWARD[axes], options["algorithm"]
    is_free = axes > 1 and isinstance(algorithm, str) and algorithm == "auto"
    if is_free and _needs_exact_zeros(operator.name, operands[1], options["stride"], options["groups"]):
        options["counts_or_averages"] = True
    return convolve(operator, operands, out, options)


def _transposed(axes: int, operands: tuple[Any, ...], out: Any, **options: Any) -> Any:
    return convolve(TRANSPOSED[axes], operands, out, {**options, "algorithm": "direct"})


@keeps_form
def conv2d(
    x: Image,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    padding_mode: PaddingMode = "zeros",
    residual: Image | None = None,
    activation: ActivationOption = None,
    layout: Layout2d = "NCHW",
    algorithm: ConvAlgorithm = "auto",
    out: AnyOut = None,
) -> Any:
    """activation(cross-correlation of x with weight + bias + residual), in the form that x came in.

    `x` is (N, C, H, W), (C, H, W), their channel-last forms with layout="NHWC", or a Blocked. `weight` is
    (filters, C / groups, kh, kw). `padding` is an int, (h, w), ((top, bottom), (left, right)), "valid" or
    "same". To use one weight many times, make a `Conv2d`, which packs it once.

    >>> nk.conv2d(np.ones((1, 3, 8, 8)), np.ones((16, 3, 3, 3)), padding="same", activation="relu").shape
    (1, 16, 8, 8)
    """
    window = dict(stride=stride, padding=padding, dilation=dilation, groups=groups, padding_mode=padding_mode)
    operands = x, weight, bias, residual
    return _forward(2, operands, out, **window, activation=activation, layout=layout, algorithm=algorithm)


@keeps_form
def conv1d(
    x: Image,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    padding_mode: PaddingMode = "zeros",
    residual: Image | None = None,
    activation: ActivationOption = None,
    layout: Layout1d = "NCL",
    algorithm: ConvAlgorithm = "auto",
    out: AnyOut = None,
) -> Any:
    """`conv2d` along one axis, for layout "NCL" or "NLC". Uneven padding is ((start, end),).

    >>> nk.conv1d([[1.0, 2, 4, 8]], [[[-1.0, 1]]])
    array([[1., 2., 4.]])
    """
    window = dict(stride=stride, padding=padding, dilation=dilation, groups=groups, padding_mode=padding_mode)
    operands = x, weight, bias, residual
    return _forward(1, operands, out, **window, activation=activation, layout=layout, algorithm=algorithm)


@keeps_form
def conv3d(
    x: Image,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    padding_mode: PaddingMode = "zeros",
    residual: Image | None = None,
    activation: ActivationOption = None,
    layout: Layout3d = "NCDHW",
    algorithm: ConvAlgorithm = "auto",
    out: AnyOut = None,
) -> Any:
    """`conv2d` along three axes, for layout "NCDHW" or "NDHWC".

    >>> nk.conv3d(np.ones((1, 3, 8, 8, 8)), np.ones((4, 3, 3, 3, 3))).shape
    (1, 4, 6, 6, 6)
    """
    window = dict(stride=stride, padding=padding, dilation=dilation, groups=groups, padding_mode=padding_mode)
    operands = x, weight, bias, residual
    return _forward(3, operands, out, **window, activation=activation, layout=layout, algorithm=algorithm)


@keeps_form
def conv_transpose2d(
    x: Image,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    residual: Image | None = None,
    activation: ActivationOption = None,
    layout: Layout2d = "NCHW",
    out: AnyOut = None,
) -> Any:
    """The transpose of `conv2d`: each pixel of x adds the kernel, times its value, to the result.

    `weight` is (C, filters / groups, kh, kw). Pixels land `stride` apart, `padding` is cut from the result's
    edges, and `output_padding` is added at its end. The rest is as in `conv2d`.

    >>> nk.conv_transpose2d(np.ones((1, 3, 8, 8)), np.ones((3, 4, 2, 2)), stride=2).shape
    (1, 4, 16, 16)
    """
    window = dict(stride=stride, padding=padding, output_padding=output_padding, dilation=dilation)
    operands = x, weight, bias, residual
    return _transposed(2, operands, out, **window, groups=groups, activation=activation, layout=layout)


@keeps_form
def conv_transpose1d(
    x: Image,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    residual: Image | None = None,
    activation: ActivationOption = None,
    layout: Layout1d = "NCL",
    out: AnyOut = None,
) -> Any:
    """`conv_transpose2d` along one axis.

    >>> nk.conv_transpose1d([[1.0, 2]], [[[1.0, 10]]], stride=2)
    array([[ 1., 10.,  2., 20.]])
    """
    window = dict(stride=stride, padding=padding, output_padding=output_padding, dilation=dilation)
    operands = x, weight, bias, residual
    return _transposed(1, operands, out, **window, groups=groups, activation=activation, layout=layout)


@keeps_form
def conv_transpose3d(
    x: Image,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    residual: Image | None = None,
    activation: ActivationOption = None,
    layout: Layout3d = "NCDHW",
    out: AnyOut = None,
) -> Any:
    """`conv_transpose2d` along three axes.

    >>> nk.conv_transpose3d(np.ones((1, 3, 8, 8, 8)), np.ones((3, 4, 2, 2, 2)), stride=2).shape
    (1, 4, 16, 16, 16)
    """
    window = dict(stride=stride, padding=padding, output_padding=output_padding, dilation=dilation)
    operands = x, weight, bias, residual
    return _transposed(3, operands, out, **window, groups=groups, activation=activation, layout=layout)
