"""Convolution and pooling."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from numba_kernels.ops import intake
from numba_kernels.ops.dispatch import Operator, Trait, arrays
from numba_kernels.ops.layer import Layer
from shapes import dtypes
from shapes.conv.rules import check_algorithm, conv_dtype, plan_conv, plan_pool, read_settings

PerAxis = int | Sequence[int]
Padding = int | str | Sequence[int] | Sequence[Sequence[int]]


def _take_in(op: str, x: Any, weight: Any, bias: Any, residual: Any) -> tuple[Any, ...]:
    x = intake.as_operand(op, "x", x)
    if intake.is_weak_weight(weight):
        dtype = dtypes.floating(intake.dtype_of(x))
        weight = intake.as_side_operand(op, "weight", weight, dtype)
        if conv_dtype(intake.dtype_of(x), dtype) != dtype:
            x = intake.as_side_operand(op, "x", x, dtype)
    else:
        weight = intake.as_operand(op, "weight", weight)
        dtype = conv_dtype(intake.dtype_of(x), intake.dtype_of(weight))
    return (
        x,
        weight,
        intake.as_side_operand(op, "bias", bias, dtype),
        intake.as_side_operand(op, "residual", residual, dtype),
    )


_WINDOW = Trait.WINDOW | Trait.BFLOAT16
_CONV2D = Operator("conv2d", plan_conv, _take_in, traits=_WINDOW | Trait.EPILOGUE)
_CONV1D = Operator("conv1d", plan_conv, _take_in, {"axes": 1}, traits=_WINDOW | Trait.EPILOGUE)
_MAX_POOL = Operator("max_pool2d", plan_pool, arrays, {"pooling": "max"}, traits=_WINDOW)
_AVG_POOL = Operator("avg_pool2d", plan_pool, arrays, {"pooling": "sum"}, traits=_WINDOW)


def conv2d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    residual: ArrayLike | None = None,
    activation: Any = None,
    layout: str = "NCHW",
    algorithm: str = "auto",
    out: Any = None,
) -> Any:
    """activation(cross-correlation of x with weight + bias + residual), in the form that x came in.

    `x` is (N, C, H, W), (C, H, W), their channel-last forms with layout="NHWC", or a Blocked. `weight` is
    (filters, C / groups, kh, kw). `padding` is an int, (h, w), ((top, bottom), (left, right)), "valid" or
    "same". To use one weight many times, make a `Conv2d`, which packs it once.
    """
    options = dict(stride=stride, padding=padding, dilation=dilation, groups=groups)
    options.update(activation=activation, layout=layout, algorithm=algorithm)
    return _CONV2D((x, weight, bias, residual), out, options)


def conv1d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    residual: ArrayLike | None = None,
    activation: Any = None,
    layout: str = "NCL",
    algorithm: str = "auto",
    out: np.ndarray | None = None,
) -> np.ndarray:
    """`conv2d` along one axis, for layout "NCL" or "NLC". Uneven padding is ((start, end),)."""
    options = dict(stride=stride, padding=padding, dilation=dilation, groups=groups)
    options.update(activation=activation, layout=layout, algorithm=algorithm)
    return _CONV1D((x, weight, bias, residual), out, options)


class Conv2d(Layer):
    """`conv2d` with a fixed weight and bias, which are copied, and packed once."""

    __module__ = "numba_kernels"
    _operator = _CONV2D

    def __init__(
        self,
        weight: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        activation: Any = None,
        layout: str = "NCHW",
        algorithm: str = "auto",
    ) -> None:
        shape, bias_shape = self._hold(weight, bias)
        options = dict(stride=stride, padding=padding, dilation=dilation, groups=groups)
        options.update(activation=activation, layout=layout, algorithm=algorithm)
        settings = read_settings("Conv2d", 2, shape, bias_shape, **options)
        least_dtype = "float32" if self._weight.weak else conv_dtype("float32", intake.dtype_of(self._weight))
        check_algorithm("Conv2d", shape, settings, least_dtype)
        self._options = {**vars(settings), "activation": settings.activation.as_option()}


def max_pool2d(
    x: ArrayLike,
    kernel_size: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    layout: str = "NCHW",
    out: Any = None,
) -> Any:
    """The largest element, or NaN, of each window. Padding never wins; `stride` defaults to `kernel_size`."""
    options = dict(
        kernel_size=kernel_size, stride=stride, padding=padding, ceil_mode=ceil_mode, layout=layout
    )
    return _MAX_POOL((x,), out, {**options, "dilation": dilation})


def avg_pool2d(
    x: ArrayLike,
    kernel_size: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    layout: str = "NCHW",
    out: Any = None,
) -> Any:
    """The mean of each window. What `ceil_mode` lets a window overhang is not padding, and never counts."""
    options = dict(
        kernel_size=kernel_size, stride=stride, padding=padding, ceil_mode=ceil_mode, layout=layout
    )
    return _AVG_POOL((x,), out, {**options, "count_include_pad": count_include_pad})
