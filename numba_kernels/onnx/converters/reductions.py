"""Reductions and normalisations."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any, Literal

import numpy as np

from numba_kernels.onnx.converters.annotations import Flag
from numba_kernels.onnx.converters.constants import filled
from numba_kernels.onnx.converters.movement import distinct_axes, flatten
from numba_kernels.onnx.registry import converts
from numba_kernels.onnx.values import Tensor, along, apply, cast, elementwise, integers, like
from numba_kernels.ops import movement, reductions
from numba_kernels.ops.intake import TYPE_NAMES
from shapes import dtypes
from shapes.options import axis_index


def _extreme_of_nothing(op: str, x: Tensor) -> np.ndarray:
    low, high = dtypes.extremes(TYPE_NAMES[x.dtype])
    return np.array(low if op == "max" else high, x.dtype)


def _reduce(
    op: str,
    x: Tensor,
    axes_input: Tensor = None,
    /,
    *,
    axes: Any = None,
    keepdims: Flag = 1,
    noop_with_empty_axes: Flag = 0,
) -> Tensor:
    chosen = integers(axes if axes_input is None else axes_input)
    if not chosen and noop_with_empty_axes:
        return x
    reduced = distinct_axes(op, chosen or list(range(x.ndim)), x)
    if op in ("max", "min") and not prod(x.shape[axis] for axis in reduced):
        x = filled(_extreme_of_nothing(op, x), tuple(1 if i in reduced else n for i, n in enumerate(x.shape)))
    return cast(apply(op, x, axis=reduced, keepdims=bool(keepdims)), x.dtype)


def _reduce_by(
    formula: Callable[..., Tensor],
    x: Tensor,
    axes_input: Tensor = None,
    /,
    *,
    axes: Any = None,
    keepdims: Flag = 1,
    noop_with_empty_axes: Flag = 0,
) -> Tensor:
    """The formula is given x, and a function that reduces with the axes kept."""
    chosen = integers(axes if axes_input is None else axes_input)
    reduced = distinct_axes("Reduce", chosen or list(range(x.ndim * (not noop_with_empty_axes))), x)
    kept = formula(x, lambda op, own: _reduce(op, own, axes=reduced, noop_with_empty_axes=1))
    return cast(kept if keepdims else movement.squeeze(kept, reduced), x.dtype)


def _log_sum_exp(x: Tensor, over: Callable[..., Tensor]) -> Tensor:
    peak = over("max", x := cast(x, np.float64) if x.dtype.kind != "f" else x)
    peak = np.where(np.isfinite(peak), peak, 0)
    return elementwise("log", over("sum", elementwise("exp", x - peak))) + peak


_FORMULAS: dict[str, Callable[..., Tensor]] = {
    "L1": lambda x, over: over("sum", abs(x)),
    "L2": lambda x, over: np.sqrt(over("sum", x * x)),
    "SumSquare": lambda x, over: over("sum", x * x),
    "LogSum": lambda x, over: elementwise("log", over("sum", x)),
    "LogSumExp": _log_sum_exp,
}
for _name, _formula in _FORMULAS.items():
    converts(f"Reduce{_name}", fixed=(1,))(partial(_reduce_by, _formula))


def _accumulate(op: str, x: Tensor, axis: Tensor, /, *, exclusive: Flag = 0, reverse: Flag = 0) -> Tensor:
    (given,) = integers(axis)
    before = (slice(None),) * (own := axis_index(op, given, x.shape))
    x = x[(*before, slice(None, None, -1))] if reverse else x
    if exclusive and x.shape[own]:
        pads = tuple((int(i == own), 0) for i in range(x.ndim))
        x = apply("pad", x[(*before, slice(-1))], like(x, op == "cumprod"), pads=pads)
    totals = apply(op, x, axis=own)
    return totals[(*before, slice(None, None, -1))] if reverse else totals


converts("CumSum", fixed=(1,))(partial(_accumulate, "cumsum"))
converts("CumProd", fixed=(1,))(partial(_accumulate, "cumprod"))


@converts("Hardmax", since=13)
def hardmax(x: Tensor, /, *, axis: int = -1) -> Tensor:
    axis = axis_index("Hardmax", axis, x.shape)
    return cast(apply("argmax", x, axis=axis, keepdims=True) == along(x.shape[axis], axis, x.ndim), x.dtype)


@converts("Hardmax")
def hardmax_of_flattened(x: Tensor, /, *, axis: int = 1) -> Tensor:
    return movement.reshape(hardmax(flatten(x, axis=axis)), x.shape)


@converts("GlobalLpPool")
def global_lp_pool(x: Tensor, /, *, p: int = 2) -> Tensor:
    return _pool_globally("sum", abs(x) ** p) ** (1 / p)


@converts("LpNormalization")
def lp_normalization(x: Tensor, /, *, axis: int = -1, p: Literal[1, 2] = 2) -> Tensor:
    norm = _reduce_by(_FORMULAS[f"L{p}"], x, axes=[axis])
    return x / np.where(norm == 0, 1, norm)


@converts("InstanceNormalization")
def instance_normalization(x: Tensor, scale: Tensor, bias: Tensor, /, *, epsilon: float = 1e-5) -> Tensor:
    scale, bias = (movement.reshape(own, (-1, *[1] * (x.ndim - 2))) for own in (scale, bias))
    return reductions.layer_norm(x, axis=2, eps=epsilon) * scale + bias


# ONNX's own functions for these two take the variance as a difference of squares, which a large mean ruins.
@converts("GroupNormalization")
def group_normalization(
    x: Tensor, scale: Tensor, bias: Tensor, /, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    """Before opset 21, the scale and the bias are one for each group."""
    if num_groups < 1 or x.shape[1] % num_groups:
        raise ValueError(f"x of shape {x.shape} has no {num_groups} groups.")
    grouped = x.reshape(x.shape[0], num_groups, x.shape[1] // num_groups, prod(x.shape[2:]))
    scale, bias = (own.reshape(num_groups, -1, 1) for own in (scale, bias))
    return (reductions.layer_norm(grouped, axis=2, eps=epsilon) * scale + bias).reshape(x.shape)


@converts("MeanVarianceNormalization")
def mean_variance_normalization(x: Tensor, /, *, axes: Any = (0, 2, 3)) -> Tensor:
    centred = x - _reduce("mean", x, axes=axes)
    return centred / (np.sqrt(_reduce("mean", centred * centred, axes=axes)) + 1e-9)


@converts("LRN")
def local_response(
    x: Tensor, /, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    squares = movement.reshape(x * x, (x.shape[0], 1, x.shape[1], prod(x.shape[2:])))
    window = {"kernel_size": (size, 1), "stride": 1, "padding": (((size - 1) // 2, size // 2), (0, 0))}
    means = apply("avg_pool2d", squares, **window, count_include_pad=True)
    return x * (movement.reshape(means, x.shape) * alpha + bias) ** -beta


def _pool_globally(op: str, x: Tensor, /) -> Tensor:
    return apply(op, x, axis=tuple(range(2, x.ndim)), keepdims=True)


def _position_of(
    op: str, x: Tensor, /, *, axis: int = 0, keepdims: Flag = 1, select_last_index: Flag = 0
) -> Tensor:
    return apply(f"arg{op}", x, axis=axis, keepdims=keepdims, last=select_last_index)


def _softmax(op: str, x: Tensor, /, *, axis: int = -1) -> Tensor:
    return apply(op, x, axis=axis)


def _softmax_of_flattened(op: str, x: Tensor, /, *, axis: int = 1) -> Tensor:
    if axis in (-1, x.ndim - 1):
        return apply(op, x, axis=-1)
    return movement.reshape(apply(op, flatten(x, axis=axis), axis=-1), x.shape)


for _op in ("sum", "mean", "max", "min", "prod"):
    converts(f"Reduce{_op.title()}", fixed=(1,))(partial(_reduce, _op))
for _op in ("max", "min"):
    converts(f"Arg{_op.title()}")(partial(_position_of, _op))
for _op_type, _op in (("GlobalAveragePool", "mean"), ("GlobalMaxPool", "max")):
    converts(_op_type)(partial(_pool_globally, _op))
for _op_type, _op in (("Softmax", "softmax"), ("LogSoftmax", "log_softmax")):
    converts(_op_type)(partial(_softmax_of_flattened, _op))
    converts(_op_type, since=13)(partial(_softmax, _op))


def _inverse_deviation(variance: Tensor, epsilon: float) -> Tensor:
    root = elementwise("sqrt", elementwise("add", variance, like(variance, epsilon)))
    return elementwise("divide", like(root, 1), root)


@converts("LayerNormalization", outputs=3)
def layer_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor = None,
    /,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
    outputs: int,
) -> Any:
    axis = axis_index("LayerNormalization", axis, x.shape)
    if all(side is None or side.ndim <= x.ndim - axis for side in (scale, bias)):
        y = reductions.layer_norm(x, scale, bias, axis=axis, eps=epsilon)
    else:
        y = elementwise("multiply", reductions.layer_norm(x, axis=axis, eps=epsilon), scale)
        y = y if bias is None else elementwise("add", y, bias)
    if outputs == 1:
        return y
    average = partial(reductions.mean, axis=tuple(range(axis, x.ndim)), keepdims=True)
    mean = average(wide := cast(x, np.float32))
    deviation = elementwise("subtract", wide, mean)
    return y, mean, _inverse_deviation(average(elementwise("multiply", deviation, deviation)), epsilon)


@converts("RMSNormalization")
def rms_normalization(
    x: Tensor, scale: Tensor, /, *, axis: int = -1, epsilon: float = 1e-5, stash_type: Literal[1] = 1
) -> Tensor:
    """The result has the type of the scale, which a graph fuses into the kernel where it can."""
    normalised = apply("rms_norm", x, axis=axis, eps=epsilon)
    return elementwise("multiply", cast(normalised, scale.dtype), scale)


@converts("BatchNormalization")
def batch_normalization(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    /,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: Flag = 1,
    training_mode: Literal[0] = 0,
) -> Tensor:
    """As a scale and a shift for each channel, which fuse into a convolution. `momentum` is for training.

    With spatial=0, which opsets before 9 have, they are for each element of a sample.
    """
    scale, bias, mean, variance = (cast(v, np.float64) for v in (scale, bias, mean, variance))
    gain = elementwise("multiply", scale, _inverse_deviation(variance, epsilon))
    shift = elementwise("subtract", bias, elementwise("multiply", mean, gain))
    shape = (-1, *[1] * (x.ndim - 2)) if spatial or prod(gain.shape) != prod(x.shape[1:]) else x.shape[1:]
    gain, shift = (movement.reshape(cast(v, x.dtype), shape) for v in (gain, shift))
    return elementwise("add", elementwise("multiply", x, gain), shift)
