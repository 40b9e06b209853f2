"""Convolution and pooling."""

from typing import Any, TypedDict, Unpack, overload

import numpy as np
from numpy import ndarray
from numpy.typing import ArrayLike

from numba_kernels.ops import exact_integers, intake, weight_values
from numba_kernels.ops.annotations import (
    ActivationOption,
    BlockedOut,
    ConvAlgorithm,
    Layout1d,
    Layout2d,
    Out,
    Padding,
    PerAxis,
)
from numba_kernels.ops.blocked import Blocked
from numba_kernels.ops.dispatch import Deferred, Operator
from numba_kernels.ops.intake import arrays
from numba_kernels.ops.layer import Layer, Shown
from numba_kernels.ops.out import clean_out
from numba_kernels.ops.traits import Trait
from numba_kernels.ops.user_activation import traced_activation
from numba_kernels.ops.weighted import WeightedOperator
from numba_kernels.ops.weights import Weights
from shapes import dtypes
from shapes.conv.rules import check_algorithm, may_choose_winograd, plan_conv, plan_pool, read_settings
from shapes.conv.wide import conv_dtype
from shapes.conv.winograd import FEWEST_CHANNELS
from shapes.elementwise.activation import as_option
from shapes.lazy import lazy


def _take_in(op: str, x: Any, weight: Any, bias: Any, residual: Any) -> tuple[Any, ...]:
    x, weak = intake.as_operand(op, "x", x), intake.is_weak_weight(weight)
    weight, x_type = intake.as_operand(op, "weight", weight), intake.dtype_of(x)
    weight_type = dtypes.floating(x_type) if weak else intake.dtype_of(weight)
    if x_type not in dtypes.FLOATS:
        weight_type = exact_integers.weight_type(x_type, weight, weight_type)
    dtype = conv_dtype(x_type, weight_type)
    return (
        x,
        intake.as_side_operand(op, "weight", weight, weight_type),
        intake.as_side_operand(op, "bias", bias, dtype),
        intake.as_side_operand(op, "residual", residual, dtype),
    )


_WINDOW = Trait.WINDOW | Trait.BFLOAT16
_CONV2D = WeightedOperator("conv2d", plan_conv, _take_in, traits=_WINDOW | Trait.EPILOGUE)
_CONV1D = WeightedOperator("conv1d", plan_conv, _take_in, {"axes": 1}, traits=_WINDOW | Trait.EPILOGUE)
_MAX_POOL = Operator("max_pool2d", plan_pool, arrays, {"pooling": "max"}, traits=_WINDOW)
_AVG_POOL = Operator("avg_pool2d", plan_pool, arrays, {"pooling": "sum"}, traits=_WINDOW)


def _is_fractional(weight: Any) -> bool:
    """Whether that is plain at a glance."""
    if type(weight) is Weights:
        return weight.whole_gain is None
    return (
        type(weight) is ndarray and weight.dtype.kind == "f" and weight_values.starts_with_a_fraction(weight)
    )


def _convolve(operator: Operator, operands: tuple[Any, ...], out: Any, options: dict[str, Any]) -> Any:
    """A cached call skips the intake, so it is no use where the type depends on the weight's values."""
    x = operands[0]
    kind = type(x)
    if (kind is ndarray or kind is Blocked) and (x.dtype.kind not in "biu" or _is_fractional(operands[1])):
        return operator(operands, out, options)
    if any(isinstance(operand, Deferred) for operand in operands):
        return operator(operands, out, options)
    name = operator.name
    x, weight, *_ = clean = _take_in(name, *operands)
    if x.dtype.kind in "biu" and exact_integers.may_pass_float64(x, weight, operands[1]):
        plan = operator.plan(clean, clean_out(name, out), options)
        if plan.result.dtype == "float64":
            exact_integers.check_sums(name, x, weight)
            exact_integers.check_result(name, result := operator(clean, None, options))
            if out is None:
                return result
    return operator(clean, out, options)


def _needs_exact_zeros(weight: Any, stride: Any, groups: Any) -> bool:
    """Looks at the values only if "auto" might take Winograd."""
    if type(weight) is not ndarray:
        if isinstance(weight, Deferred) or (isinstance(weight, list) and len(weight) < FEWEST_CHANNELS):
            return False
        weight = intake.as_ndarray("conv2d", "weight", weight)
    if not may_choose_winograd(weight.shape, stride, groups):
        return False
    if weight.dtype not in intake.TYPE_NAMES:
        intake.type_name("conv2d", "weight", weight.dtype)
    return weight_values.counts_or_averages(weight)


class _WindowOptions(TypedDict, total=False):
    padding: Padding
    layout: Layout2d


class _ConvOptions(_WindowOptions, total=False):
    stride: PerAxis
    dilation: PerAxis
    groups: int
    residual: ArrayLike | None
    activation: ActivationOption
    algorithm: ConvAlgorithm


class _PoolOptions(_WindowOptions, total=False):
    stride: PerAxis | None
    ceil_mode: bool


@overload
def conv2d(
    x: Blocked,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    out: BlockedOut = None,
    **options: Unpack[_ConvOptions],
) -> Blocked: ...
@overload
def conv2d(
    x: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    out: Out = None,
    **options: Unpack[_ConvOptions],
) -> np.ndarray: ...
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
    activation: ActivationOption = None,
    layout: Layout2d = "NCHW",
    algorithm: ConvAlgorithm = "auto",
    out: Any = None,
) -> Any:
    """activation(cross-correlation of x with weight + bias + residual), in the form that x came in.

    `x` is (N, C, H, W), (C, H, W), their channel-last forms with layout="NHWC", or a Blocked. `weight` is
    (filters, C / groups, kh, kw). `padding` is an int, (h, w), ((top, bottom), (left, right)), "valid" or
    "same". To use one weight many times, make a `Conv2d`, which packs it once.
    """
    options: dict[str, Any] = dict(stride=stride, padding=padding, dilation=dilation, groups=groups)
    options.update(activation=activation, layout=layout, algorithm=algorithm)
    if isinstance(algorithm, str) and algorithm == "auto" and _needs_exact_zeros(weight, stride, groups):
        options["counts_or_averages"] = True
    return _convolve(_CONV2D, (x, weight, bias, residual), out, options)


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
    activation: ActivationOption = None,
    layout: Layout1d = "NCL",
    algorithm: ConvAlgorithm = "auto",
    out: Out = None,
) -> np.ndarray:
    """`conv2d` along one axis, for layout "NCL" or "NLC". Uneven padding is ((start, end),)."""
    options: dict[str, Any] = dict(stride=stride, padding=padding, dilation=dilation, groups=groups)
    options.update(activation=activation, layout=layout, algorithm=algorithm)
    return _convolve(_CONV1D, (x, weight, bias, residual), out, options)


class Conv2d(Layer):
    """`conv2d` with a fixed weight and bias, which are copied, and packed once."""

    __module__ = "numba_kernels"
    stride: Shown[tuple[int, int]] = Shown()
    padding: Shown[Padding] = Shown()
    dilation: Shown[tuple[int, int]] = Shown()
    groups: Shown[int] = Shown()
    layout: Shown[Layout2d] = Shown()
    algorithm: Shown[ConvAlgorithm] = Shown()

    def __init__(
        self,
        weight: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        stride: PerAxis = 1,
        padding: Padding = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        activation: ActivationOption = None,
        layout: Layout2d = "NCHW",
        algorithm: ConvAlgorithm = "auto",
    ) -> None:
        shape, bias_shape = self._hold(weight, bias)
        options: dict[str, Any] = dict(stride=stride, padding=padding, dilation=dilation, groups=groups)
        options.update(activation=traced_activation("Conv2d", activation), layout=layout, algorithm=algorithm)
        settings = read_settings("Conv2d", 2, shape, bias_shape, **options)
        least_dtype = "float32" if self._weight.weak else conv_dtype("float32", intake.dtype_of(self._weight))
        check_algorithm("Conv2d", shape, settings, least_dtype)
        self._options = {**vars(settings), "activation": as_option(settings.activation)}

    @lazy
    def _call_options(self) -> dict[str, Any]:
        options, weight = self._options, self._weight
        free = options["algorithm"] == "auto" and may_choose_winograd(
            weight.shape, options["stride"], options["groups"]
        )
        return {**options, "counts_or_averages": True} if free and weight.counts_or_averages else options

    @overload
    def __call__(
        self, x: Blocked, *, residual: ArrayLike | None = None, out: BlockedOut = None
    ) -> Blocked: ...
    @overload
    def __call__(self, x: ArrayLike, *, residual: ArrayLike | None = None, out: Out = None) -> np.ndarray: ...
    def __call__(self, x: ArrayLike, *, residual: ArrayLike | None = None, out: Any = None) -> Any:
        return _convolve(_CONV2D, (x, self._weight, self._bias, residual), out, self._call_options)


@overload
def max_pool2d(
    x: Blocked,
    kernel_size: PerAxis,
    *,
    dilation: PerAxis = 1,
    out: BlockedOut = None,
    **options: Unpack[_PoolOptions],
) -> Blocked: ...
@overload
def max_pool2d(
    x: ArrayLike,
    kernel_size: PerAxis,
    *,
    dilation: PerAxis = 1,
    out: Out = None,
    **options: Unpack[_PoolOptions],
) -> np.ndarray: ...
def max_pool2d(
    x: ArrayLike,
    kernel_size: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    layout: Layout2d = "NCHW",
    out: Any = None,
) -> Any:
    """The largest element, or NaN, of each window. Padding never wins; `stride` defaults to `kernel_size`."""
    options = dict(
        kernel_size=kernel_size, stride=stride, padding=padding, ceil_mode=ceil_mode, layout=layout
    )
    return _MAX_POOL((x,), out, {**options, "dilation": dilation})


@overload
def avg_pool2d(
    x: Blocked,
    kernel_size: PerAxis,
    *,
    count_include_pad: bool = True,
    out: BlockedOut = None,
    **options: Unpack[_PoolOptions],
) -> Blocked: ...
@overload
def avg_pool2d(
    x: ArrayLike,
    kernel_size: PerAxis,
    *,
    count_include_pad: bool = True,
    out: Out = None,
    **options: Unpack[_PoolOptions],
) -> np.ndarray: ...
def avg_pool2d(
    x: ArrayLike,
    kernel_size: PerAxis,
    *,
    stride: PerAxis | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    layout: Layout2d = "NCHW",
    out: Any = None,
) -> Any:
    """The mean of each window. What `ceil_mode` lets a window overhang is not padding, and never counts."""
    options = dict(
        kernel_size=kernel_size, stride=stride, padding=padding, ceil_mode=ceil_mode, layout=layout
    )
    return _AVG_POOL((x,), out, {**options, "count_include_pad": count_include_pad})
